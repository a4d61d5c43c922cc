#include "gateway/verify/judge.h"

#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "base/json_repaired.h"
#include "base/log.h"
#include "gateway/verify/deviation.h"
#include "gateway/verify/transcript.h"

/* A faulty server parts at every token, and one without a prefix cache pays a whole prefill each time. */
enum { MAX_RESUMPTIONS = 8 };

/* A server that rates two tokens this near may pick either. */
static const double TIE = 1e-3;

enum phase { PHASE_PREFILL, PHASE_DECODE, N_PHASES };
static const char *const phase_names[] = {"prefill", "decode"};

/* One probe's. */
struct hearing {
    struct subject *subject;
    struct error_list errors[N_PHASES];
    struct salt salt; /* of its replies, which thus find what the earlier ones left in the cache */
    bool is_salt_used;
    int n_partings;
};

static const json_t *token_at(const json_t *positions, size_t i)
{
    return json_array_get(json_array_get(positions, i), 0);
}

static json_int_t count_in(const json_t *transcript, const char *key)
{
    return json_integer_value(json_member(transcript, key));
}

/* Under a new salt nothing can be cached. A hit would be what some other run, or server, had computed. */
static json_t *ask(struct hearing *h, json_t *request, struct error *err)
{
    const bool scores = asking_of(request) == ASKING_SCORES, is_cold = scores || !h->is_salt_used;
    const struct salt salt = scores ? salt_draw() : h->salt;
    h->is_salt_used |= !scores;
    json_t *reply = subject_ask(h->subject, request, &salt, err);
    if (!reply || !is_cold || count_in(reply, "cached_tokens") <= 0)
        return reply;
    error_set(
        err, ERR_NUMERIC,
        "the server took %lld tokens from a cache in spite of a new cache_salt, which could hide a fault",
        (long long)count_in(reply, "cached_tokens"));
    json_decref(reply);
    return NULL;
}

static bool check_prompt_length(json_int_t recorded, json_int_t judged, struct error *err)
{
    return !recorded || !judged || recorded == judged ||
           error_set(
               err, ERR_NUMERIC,
               "the prompt has %lld tokens here and %lld in the recording: another model, tokenizer or chat "
               "template",
               (long long)judged, (long long)recorded);
}

static bool compare_scores(struct hearing *h, const json_t *recorded, const json_t *judged, struct error *err)
{
    const size_t count = json_array_size(recorded);
    if (!check_prompt_length((json_int_t)count, (json_int_t)json_array_size(judged), err))
        return false;
    for (size_t i = 0; i < count; i++)
        if (!json_equal(token_at(recorded, i), token_at(judged, i)))
            return error_set(err, ERR_NUMERIC,
                             "token %zu of the prompt is not the recorded one: another model or tokenizer",
                             i);
    for (size_t i = 1; i < count; i++)
        error_list_add(&h->errors[PHASE_PREFILL],
                       position_error(json_array_get(recorded, i), json_array_get(judged, i)));
    return true;
}

/* Without these, errors would be measured on one token, or on none where the replies part. */
static bool check_alternatives(const json_t *recorded, const json_t *judged, struct error *err)
{
    return json_array_size(recorded) <= 2 || json_array_size(judged) > 2 ||
           error_set(err, ERR_NUMERIC, "the reply lacks the log-probabilities of the likeliest tokens");
}

/* Compares a reply with the recorded one from *at on, through the first token that differs, and moves *at
 * past that. The first token's odds come from the prompt's last row, and so count as prefill. */
static bool compare_reply(struct hearing *h, const json_t *recorded, const json_t *judged, size_t *at,
                          bool *has_parted, struct error *err)
{
    const size_t n_left = json_array_size(recorded) - *at, count = json_array_size(judged);
    *has_parted = false;
    for (size_t i = 0; i < MIN(count, n_left) && !*has_parted; i++, ++*at) {
        const json_t *want = json_array_get(recorded, *at), *got = json_array_get(judged, i);
        if (!check_alternatives(want, got, err))
            return false;
        error_list_add(&h->errors[i ? PHASE_DECODE : PHASE_PREFILL], position_error(want, got));
        *has_parted = !json_equal(token_at(recorded, *at), token_at(judged, i));
        if (position_logprob(got, token_at(recorded, *at)) > position_logprob(got, token_at(judged, i)) + TIE)
            return error_set(
                err, ERR_NUMERIC,
                "at temperature 0 the server passed over the recorded token for one that it rates lower");
    }
    h->n_partings += *has_parted;
    return *has_parted || count == n_left ||
           error_set(err, ERR_NUMERIC,
                     "the reply has log-probabilities for %zu tokens, and the recorded one for %zu", count,
                     n_left);
}

/* The request that goes on after the first `n_given` recorded tokens; NULL unless all are ids. */
static json_t *resumption(json_t *request, const json_t *recorded, size_t n_given)
{
    json_t *prompt = json_member(request, "prompt");
    if (!json_is_array(prompt))
        return NULL;
    json_t *resumed = json_copy(request);
    prompt = json_copy(prompt);
    json_object_update_new(resumed, json_pack("{s:o, s:I}", "prompt", prompt, "max_tokens",
                                              (json_int_t)(json_array_size(recorded) - n_given)));
    for (size_t i = 0; i < n_given; i++) {
        if (!json_is_integer(token_at(recorded, i))) {
            json_decref(resumed);
            return NULL;
        }
        json_array_append_new(prompt, json_integer(json_integer_value(token_at(recorded, i))));
    }
    return resumed;
}

/* Equal tokens must be read as equal calls. */
static bool check_reading(const json_t *recorded, const json_t *judged, struct error *err)
{
    static const char *const keys[] = {"tool_calls", "finish_reason"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        const json_t *want = json_member(recorded, keys[i]), *got = json_member(judged, keys[i]);
        if ((want || got) && !json_equal(want, got))
            return error_set(err, ERR_NUMERIC,
                             "the same tokens gave %s '%.200s', and in the recording '%.200s'", keys[i],
                             got ? json_string_value(got) : "", want ? json_string_value(want) : "");
    }
    return true;
}

static bool follow_reply(struct hearing *h, json_t *request, const json_t *recorded, const json_t *judged,
                         struct error *err)
{
    const json_t *positions = json_member(recorded, "positions");
    size_t at = 0;
    bool has_parted;
    bool ok =
        check_prompt_length(count_in(recorded, "prompt_tokens"), count_in(judged, "prompt_tokens"), err) &&
        compare_reply(h, positions, json_member(judged, "positions"), &at, &has_parted, err) &&
        (has_parted || check_reading(recorded, judged, err));
    for (int i = 0; ok && at < json_array_size(positions) && i < MAX_RESUMPTIONS; i++) {
        json_t *resumed = resumption(request, positions, at);
        if (!resumed)
            break;
        json_t *rest = ask(h, resumed, err);
        ok = rest && compare_reply(h, positions, json_member(rest, "positions"), &at, &has_parted, err);
        json_decref(rest);
        json_decref(resumed);
    }
    return ok;
}

static bool hear_step(struct hearing *h, const json_t *step, struct error *err)
{
    json_t *request = json_member(step, "request"), *judged = ask(h, request, err);
    const json_t *recorded = json_member(step, "reply");
    const bool ok =
        judged && (asking_of(request) == ASKING_SCORES ? compare_scores(h, json_member(recorded, "positions"),
                                                                        json_member(judged, "positions"), err)
                                                       : follow_reply(h, request, recorded, judged, err));
    json_decref(judged);
    return ok;
}

/* Adds the phase's figures to the probe's result, and sets `fault` if they are too large and it is not set.
 */
static void weigh(json_t *result, const struct hearing *h, enum phase phase, double tolerance,
                  struct error *fault)
{
    const struct error_list *list = &h->errors[phase];
    const struct deviation d = deviation_of(list);
    json_object_set_new(result, phase_names[phase],
                        list->count ? json_pack("{s:b, s:I, s:f, s:f, s:f, s:f}", "ok", d.value <= tolerance,
                                                "positions", (json_int_t)list->count, "deviation", d.value,
                                                "median", d.median, "p90", d.p90, "largest", d.largest)
                                    : json_null());
    if (d.value <= tolerance || fault->code != ERR_NONE)
        return;
    if (list->count > STRETCH_POSITIONS)
        error_set(fault, ERR_NUMERIC,
                  "%s deviates by %.3g, most at positions %zu to %zu; the tolerance is %g",
                  phase_names[phase], d.value, d.first + 1, d.end, tolerance);
    else
        error_set(fault, ERR_NUMERIC, "%s deviates by %.3g; the tolerance is %g", phase_names[phase], d.value,
                  tolerance);
}

static json_t *new_result(const json_t *probe, const char *verdict, const char *reason)
{
    return json_pack("{s:O, s:s, s:o?}", "name", json_member(probe, "name"), "result", verdict, "reason",
                     reason ? json_repaired(reason) : NULL);
}

/* Leaves the reason for a failure in `fault`, and otherwise ERR_NONE. */
static json_t *judge_probe(struct subject *s, const json_t *probe, double tolerance, struct error *fault)
{
    log_note("judging the probe \"%s\"", json_string_value(json_member(probe, "name")));
    struct hearing h = {.subject = s, .salt = salt_draw()};
    const json_t *steps = json_member(probe, "steps");
    bool is_heard = true;
    for (size_t i = 0; is_heard && i < json_array_size(steps); i++)
        is_heard = hear_step(&h, json_array_get(steps, i), fault);
    if (is_heard)
        fault->code = ERR_NONE;
    json_t *figures = json_pack("{s:i}", "partings", h.n_partings);
    for (enum phase phase = 0; phase < N_PHASES; phase++) {
        weigh(figures, &h, phase, tolerance, fault);
        error_list_free(&h.errors[phase]);
    }
    json_t *result =
        fault->code ? new_result(probe, "failed", fault->message) : new_result(probe, "passed", NULL);
    json_object_update_new(result, figures);
    return result;
}

static json_t *sum_up(const struct subject *s, const json_t *recording, const json_t *results, bool *ok)
{
    size_t n_failed = 0, n_skipped = 0;
    const json_t *first = NULL;
    for (size_t i = 0; i < json_array_size(results); i++) {
        const json_t *result = json_array_get(results, i), *verdict = json_member(result, "result");
        n_skipped += json_is_text(verdict, "skipped");
        if (json_is_text(verdict, "failed") && n_failed++ == 0)
            first = result;
    }
    const size_t n_judged = json_array_size(results) - n_skipped;
    const char *model = json_string_value(json_member(recording, "model"));
    struct buffer text = {0};
    if (first)
        buffer_printf(&text, "%zu of %zu probes failed, first \"%s\": %s", n_failed, n_judged,
                      json_string_value(json_member(first, "name")),
                      json_string_value(json_member(first, "reason")));
    else
        buffer_printf(&text, "%zu of %zu probes passed", n_judged, n_judged);
    if (!first && n_skipped)
        buffer_printf(&text, ", and the recording skipped %zu more", n_skipped);
    if (first && model && s->model && strcmp(model, s->model) != 0)
        buffer_printf(&text, "; the server calls its model \"%.100s\", and the recording is of \"%.100s\"",
                      s->model, model);
    json_t *summary = json_repaired(buffer_text(&text));
    buffer_free(&text);
    *ok = !first;
    return summary;
}

json_t *judge_server(struct subject *s, const json_t *recording, double tolerance, struct error *err)
{
    if (tolerance < 0)
        tolerance = tolerance_for(json_number_value(json_member(recording, "sensitivity")));
    const json_t *probes = json_member(recording, "probes");
    json_t *results = json_array();
    struct error fault = {0};
    for (size_t i = 0; i < json_array_size(probes); i++) {
        const json_t *probe = json_array_get(probes, i);
        const char *skipped = json_string_value(json_member(probe, "skipped"));
        if (skipped)
            json_array_append_new(results, new_result(probe, "skipped", skipped));
        else if (fault.code == ERR_IO) /* each would wait for its timeout */
            json_array_append_new(
                results, new_result(probe, "failed", "not tried, as the server had stopped answering"));
        else
            json_array_append_new(results, judge_probe(s, probe, tolerance, &fault));
        if (fault.code == ERR_INVALID || fault.code == ERR_BUSY) {
            *err = fault;
            json_decref(results);
            return NULL;
        }
    }
    bool ok;
    json_t *summary = sum_up(s, recording, results, &ok);
    return json_pack("{s:b, s:o, s:o?, s:O?, s:f, s:o}", "ok", ok, "summary", summary, "model",
                     s->model ? json_repaired(s->model) : NULL, "recorded_model",
                     json_member(recording, "model"), "tolerance", tolerance, "probes", results);
}
