#include "gateway/verify/recording.h"

#include <stdlib.h>
#include <time.h>

#include "base/json_repaired.h"
#include "base/log.h"
#include "base/path.h"
#include "base/stored_format.h"
#include "gateway/verify/deviation.h"
#include "gateway/verify/probes.h"
#include "gateway/verify/transcript.h"

static const char FORMAT[] = "cairn-verify";

/* The tokens of a scored prompt, or NULL if the server gave names and not ids. */
static json_t *scored_ids(const json_t *transcript)
{
    const json_t *positions = json_member(transcript, "positions");
    json_t *ids = json_array();
    for (size_t i = 0; i < json_array_size(positions); i++) {
        json_t *token = json_array_get(json_array_get(positions, i), 0);
        if (!json_is_integer(token)) {
            json_decref(ids);
            return NULL;
        }
        json_array_append(ids, token);
    }
    return ids;
}

/* What is recorded must be fit to read back. */
static bool check_reply(const json_t *transcript, enum asking asking, struct error *err)
{
    bool ok = true;
    transcript_check(
        &(struct json_fields){
            .object = transcript, .path = "the reply's ", .code = ERR_NUMERIC, .ok = &ok, .err = err},
        asking);
    return ok;
}

static json_t *record_steps(struct subject *s, const json_t *requests, struct error *err)
{
    json_t *steps = json_array(), *ids = NULL;
    const struct salt salt = salt_draw();
    for (size_t i = 0; steps && i < json_array_size(requests); i++) {
        json_t *request = json_array_get(requests, i);
        const enum asking asking = asking_of(request);
        if (ids) /* of the step before, which scored this prompt: with ids, a judge can resume the reply */
            json_object_set_new(request, "prompt", ids);
        json_t *reply = subject_ask(s, request, &salt, err);
        ids = NULL;
        if (reply && check_reply(reply, asking, err)) {
            json_object_del(reply, "cached_tokens");
            json_array_append_new(steps, json_pack("{s:O, s:O}", "request", request, "reply", reply));
            ids = asking == ASKING_SCORES ? scored_ids(reply) : NULL;
        } else {
            json_decref(steps);
            steps = NULL;
        }
        json_decref(reply);
    }
    json_decref(ids);
    return steps;
}

static bool record_probes(json_t *recorded, struct subject *s, const json_t *probes, bool may_skip,
                          struct error *err)
{
    for (size_t i = 0; i < json_array_size(probes); i++) {
        const json_t *probe = json_array_get(probes, i);
        const char *name = json_string_value(json_member(probe, "name"));
        log_note("recording the probe \"%s\"", name);
        json_t *steps = record_steps(s, json_member(probe, "requests"), err);
        if (!steps && !(may_skip && err->code == ERR_UNSUPPORTED))
            return error_prefix(err, "the probe \"%s\"", name);
        json_array_append_new(recorded, json_pack("{s:s, s:o}", "name", name, steps ? "steps" : "skipped",
                                                  steps ? steps : json_repaired(err->message)));
    }
    return true;
}

static bool has_steps(const json_t *probes)
{
    for (size_t i = 0; i < json_array_size(probes); i++)
        if (json_member(json_array_get(probes, i), "steps"))
            return true;
    return false;
}

/* Adds nothing unless the step scored a short text. */
static bool disturb(struct error_list *errors, struct subject *s, const json_t *step, struct error *err)
{
    enum { PLACE = 4, MIN_TOKENS = 64, MAX_TOKENS = 1024 };
    const json_t *reply = json_member(step, "reply"), *before = json_member(reply, "positions");
    const size_t count = json_array_size(before);
    json_t *request = json_member(step, "request");
    const bool is_short_text = asking_of(request) == ASKING_SCORES &&
                               json_is_string(json_member(request, "prompt")) && count >= MIN_TOKENS &&
                               count <= MAX_TOKENS;
    json_t *ids = is_short_text ? scored_ids(reply) : NULL;
    if (!ids)
        return true;
    json_array_insert(ids, PLACE, json_array_get(ids, PLACE + 1));
    json_array_remove(ids, PLACE + 2);
    request = json_copy(request);
    json_object_set_new(request, "prompt", ids);
    const struct salt salt = salt_draw();
    json_t *disturbed = subject_ask(s, request, &salt, err);
    const json_t *after = json_member(disturbed, "positions");
    for (size_t i = count - count / 4; i < count && json_array_size(after) == count; i++)
        error_list_add(errors, position_error(json_array_get(before, i), json_array_get(after, i)));
    const bool ok = disturbed != NULL;
    json_decref(disturbed);
    json_decref(request);
    return ok;
}

static bool measure_sensitivity(struct subject *s, const json_t *probes, double *sensitivity,
                                struct error *err)
{
    struct error_list errors = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(probes); i++)
        ok = disturb(&errors, s, json_array_get(json_member(json_array_get(probes, i), "steps"), 0), err);
    *sensitivity = deviation_of(&errors).median;
    error_list_free(&errors);
    return ok;
}

json_t *recording_make(struct subject *s, int long_tokens, json_t *own_probes, struct error *err)
{
    json_t *built_in = probes_built_in(s, long_tokens, err), *probes = json_array();
    double sensitivity = 0;
    bool ok = built_in && record_probes(probes, s, built_in, true, err) &&
              measure_sensitivity(s, probes, &sensitivity, err) &&
              record_probes(probes, s, own_probes, false, err);
    json_decref(built_in);
    if (ok && !has_steps(probes))
        ok = error_set(err, ERR_UNSUPPORTED,
                       "%s takes none of the probes; is it a server's base URL? For one, %s", s->url,
                       json_string_value(json_member(json_array_get(probes, 0), "skipped")));
    if (!ok) {
        json_decref(probes);
        return NULL;
    }
    char date[32];
    const time_t now = time(NULL);
    struct tm parts;
    strftime(date, sizeof date, "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&now, &parts));
    return json_pack("{s:s, s:i, s:s, s:s, s:o?, s:f, s:o}", "format", FORMAT, "version", RECORDING_VERSION,
                     "recorded_by", "cairn " CAIRN_VERSION, "recorded_at", date, "model",
                     s->model ? json_repaired(s->model) : NULL, "sensitivity", sensitivity, "probes", probes);
}

bool recording_write(const json_t *recording, const char *path, struct error *err)
{
    /* All 17 digits of a double would double the file, and nine tell any two f32 values apart. */
    char *text = json_dumps(recording, JSON_COMPACT | JSON_REAL_PRECISION(9));
    const bool ok = text ? path_write_text(path, text, err)
                         : error_set(err, ERR_NO_ROOM, "there is no memory to write %s", path);
    free(text);
    return ok;
}

static void check_step(const struct json_fields *step)
{
    json_field_require(step, "request");
    json_field_require(step, "reply");
    const struct json_fields request = json_field_object(step, "request"),
                             reply = json_field_object(step, "reply");
    if (!json_field_array(&request, "messages"))
        json_field_require(&request, "prompt");
    transcript_check(&reply, asking_of(request.object));
}

static void check_probe(const struct json_fields *probe)
{
    json_field_require(probe, "name");
    json_field_string(probe, "name", NULL);
    const size_t n_steps = json_array_size(json_field_array(probe, "steps"));
    if (!json_field_string(probe, "skipped", NULL) == !n_steps)
        json_field_fail(probe, "steps", "must list requests, unless the probe is skipped");
    for (size_t i = 0; i < n_steps; i++) {
        const struct json_fields step = json_field_item(probe, "steps", i);
        check_step(&step);
    }
}

static bool check_content(const json_t *recording, struct error *err)
{
    bool ok = true;
    const struct json_fields f = {.object = recording, .code = ERR_CORRUPT, .ok = &ok, .err = err};
    json_field_require(&f, "version");
    json_field_int(&f, "version", 0, 1, RECORDING_VERSION);
    json_field_string(&f, "model", NULL);
    json_field_number(&f, "sensitivity", 0, 0, 100);
    const json_t *probes = json_field_array(&f, "probes");
    for (size_t i = 0; i < json_array_size(probes); i++) {
        const struct json_fields probe = json_field_item(&f, "probes", i);
        check_probe(&probe);
    }
    if (!has_steps(probes))
        json_field_fail(&f, "probes", "has none to judge by");
    return ok;
}

json_t *recording_read(const char *path, struct error *err)
{
    json_t *recording = json_read_object(path, err);
    if (!recording && err->code != ERR_INVALID)
        return NULL;
    if (recording && !json_is_text(json_member(recording, "format"), FORMAT)) {
        error_set(err, ERR_CORRUPT, "%s is not a recording; make one with `cairn verify URL --record FILE`",
                  path);
    } else if (stored_format_check_json(path, recording, "version", RECORDING_VERSION, err)) {
        if (recording && check_content(recording, err))
            return recording;
        const struct error cause = *err;
        error_set(err, ERR_CORRUPT, "the recording %s is damaged (%.600s); copy it again, or record it anew",
                  path, cause.message);
    }
    json_decref(recording);
    return NULL;
}
