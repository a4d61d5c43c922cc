#include "request/request.h"

#include <math.h>
#include <sys/random.h>

#include "base/alloc.h"
#include "base/clock.h"

void sampling_read(struct sampling *s, const struct json_fields *f)
{
    s->temperature = (float)json_field_number(f, "temperature", s->temperature, 0, 100);
    s->top_k = (int)json_field_int(f, "top_k", s->top_k, -1, INT32_MAX); /* -1 is vLLM's word for all */
    s->top_p = (float)json_field_number(f, "top_p", s->top_p, 0, 1);
    s->min_p = (float)json_field_number(f, "min_p", s->min_p, 0, 1);
    s->presence_penalty = (float)json_field_number(f, "presence_penalty", s->presence_penalty, -2, 2);
    s->frequency_penalty = (float)json_field_number(f, "frequency_penalty", s->frequency_penalty, -2, 2);
    s->repetition_penalty =
        (float)json_field_number(f, "repetition_penalty", s->repetition_penalty, 0.01, 100);
}

static int64_t fresh_seed(void)
{
    int64_t seed;
    return getrandom(&seed, sizeof seed, GRND_NONBLOCK) == sizeof seed ? seed
                                                                       : (int64_t)(clock_seconds() * 1e9);
}

/* An empty string would stop every reply at once, so clients can only mean none by it. */
static void add_stop(struct request *r, const struct json_fields *f, const json_t *text)
{
    const size_t length = json_string_length(text);
    if (!json_is_string(text))
        json_field_fail(f, "stop", "must be a string or an array of strings");
    else if (length > MAX_STOP_BYTES || r->stops.count == MAX_STOPS)
        json_field_fail(f, "stop", "must have at most %d strings, of at most %d bytes each", MAX_STOPS,
                        MAX_STOP_BYTES);
    else if (length > 0)
        stop_set_add(&r->stops, json_string_value(text), length);
}

static void read_stops(struct request *r, const struct service *s, const struct json_fields *f)
{
    const json_t *stop = json_member(f->object, "stop");
    if (stop && !json_is_array(stop))
        add_stop(r, f, stop);
    for (size_t i = 0; i < json_array_size(stop); i++)
        add_stop(r, f, json_array_get(stop, i));
    if (r->stops.count > 0 && !s->tokenizer)
        json_field_fail(f, "stop", "needs a tokenizer, which this model lacks; use stop_token_ids");
}

static bool is_token_id(const json_t *id, const struct service *s)
{
    return json_is_integer(id) && json_integer_value(id) >= 0 &&
           json_integer_value(id) < s->model->vocab_size;
}

static void read_stop_ids(struct request *r, const struct service *s, const struct json_fields *f)
{
    const json_t *ids = json_field_array(f, "stop_token_ids");
    for (size_t i = 0; i < json_array_size(ids) && *f->ok; i++) {
        const json_t *id = json_array_get(ids, i);
        if (i == MAX_STOP_IDS || !is_token_id(id, s))
            json_field_fail(f, "stop_token_ids", "must be at most %d token ids from 0 to %d", MAX_STOP_IDS,
                            s->model->vocab_size - 1);
        id_list_add(&r->stop_ids, (int32_t)json_integer_value(id));
    }
}

/* Returns -1 unless the key is a number in its one plain spelling, so no id has two biases. */
static int32_t parse_id(const char *key)
{
    const size_t length = strlen(key);
    const bool plain =
        length > 0 && length <= 9 && strspn(key, "0123456789") == length && (key[0] != '0' || length == 1);
    return plain ? (int32_t)strtol(key, NULL, 10) : -1;
}

/* The least bias bans its token, however sure of it the model is. */
static void read_biases(struct request *r, const struct service *s, const struct json_fields *f)
{
    enum { MAX_BIAS = 100 };
    const struct json_fields table = json_field_object(f, "logit_bias");
    if (!table.object)
        return;
    struct scored_token *biases = xcalloc(json_object_size(table.object), sizeof *biases);
    r->sampling.biases = biases;
    const char *key;
    json_t *value;
    int n_banned = 0;
    json_object_foreach((json_t *)table.object, key, value)
    {
        const int32_t id = parse_id(key);
        if (id < 0 || id >= s->model->vocab_size)
            json_field_fail(f, "logit_bias", "has the key \"%.40s\", but a token id is from 0 to %d", key,
                            s->model->vocab_size - 1);
        const double bias = json_field_number(&table, key, 0, -MAX_BIAS, MAX_BIAS);
        n_banned += bias == -MAX_BIAS;
        biases[r->sampling.n_biases++] =
            (struct scored_token){id, bias == -MAX_BIAS ? -INFINITY : (float)bias};
    }
    if (n_banned == s->model->vocab_size)
        json_field_fail(f, "logit_bias", "bans every token");
}

static void read_salt(struct request *r, const struct json_fields *f)
{
    const char *salt = json_field_string(f, "cache_salt", NULL);
    const size_t length = json_string_length(json_member(f->object, "cache_salt"));
    if (length > MAX_SALT_BYTES)
        json_field_fail(f, "cache_salt", "must have at most %d bytes", MAX_SALT_BYTES);
    else if (salt && length > 0)
        buffer_add(&r->salt, salt, length);
}

void request_init(struct request *r, const struct service *s, const struct json_fields *f)
{
    *r = (struct request){.sampling = s->sampling};
    sampling_read(&r->sampling, f);
    r->sampling.seed = (uint64_t)json_field_int(f, "seed", fresh_seed(), INT64_MIN, INT64_MAX);
    const int64_t older = json_field_int(f, "max_tokens", INT32_MAX, 0, INT64_MAX);
    const int64_t wanted = json_field_int(f, "max_completion_tokens", older, 0, INT64_MAX);
    r->max_tokens = (int)MIN(wanted, INT32_MAX);
    r->ignore_eos = json_field_bool(f, "ignore_eos", false);
    r->n_choices = (int)json_field_int(f, "n", 1, 1, MAX_CHOICES);
    read_stops(r, s, f);
    read_stop_ids(r, s, f);
    read_biases(r, s, f);
    read_salt(r, f);
}

void request_init_score(struct request *r, const struct json_fields *f)
{
    *r = (struct request){.max_tokens = (int)json_field_int(f, "greedy", 0, 0, INT32_MAX),
                          .n_choices = 1,
                          .needs_all_tokens = true,
                          .ignore_eos = true,
                          .sampling = {.top_p = 1, .repetition_penalty = 1},
                          .scores_prompt = true};
}

void request_free(struct request *r)
{
    id_list_free(&r->prompt);
    id_list_free(&r->message_ends);
    buffer_free(&r->salt);
    reply_form_free(&r->form);
    constraint_free(r->constraint);
    stop_set_free(&r->stops);
    id_list_free(&r->stop_ids);
    free((void *)r->sampling.biases);
}

static bool fit_context(struct request *r, const struct service *s, struct error *err)
{
    const int context = s->budget.context_tokens;
    if (r->prompt.count == 0)
        return error_set(err, ERR_INVALID, "the prompt is empty");
    const int least_reply = r->needs_all_tokens ? r->max_tokens : MIN(r->max_tokens, 1);
    const char *remedy = context < s->model->context_tokens
                             ? "shorten the prompt, or raise --memory or --max-context"
                             : "shorten the prompt";
    if (r->prompt.count > (size_t)context)
        return error_set(err, ERR_TOO_LONG, "the prompt has %zu tokens, but the context holds %d; %s",
                         r->prompt.count, context, remedy);
    if (r->prompt.count + least_reply > (size_t)context)
        return error_set(err, ERR_TOO_LONG,
                         "the prompt has %zu tokens and the reply needs %d, but the context holds %d; %s",
                         r->prompt.count, least_reply, context, remedy);
    r->max_tokens = MIN(r->max_tokens, context - (int)r->prompt.count);
    for (size_t i = 0; i < r->prompt.count; i++)
        if (r->prompt.ids[i] >= s->model->vocab_size)
            return error_set(err, ERR_INVALID,
                             "the tokenizer gave id %d, but config.json has a vocab_size of %d; take both "
                             "from the same model",
                             r->prompt.ids[i], s->model->vocab_size);
    return true;
}

/* The caller frees `prompt`, which keeps only its rules. */
static bool render(struct request *r, const struct service *s, const json_t *body, struct prompt *prompt,
                   struct error *err)
{
    if (!service_has_chat(s, err) || !chat_render(s->chat, body, prompt, err))
        return false;
    r->is_chat = true;
    r->prompt = prompt->ids;
    r->message_ends = prompt->message_ends;
    r->n_billed = (int)r->prompt.count - prompt->n_unbilled;
    r->form = reply_form_of(&prompt->rules);
    prompt->ids = prompt->message_ends = (struct id_list){0};
    return true;
}

bool request_render_chat(struct request *r, const struct service *s, const json_t *body, struct error *err)
{
    struct prompt prompt = {0};
    const bool ok = render(r, s, body, &prompt, err);
    prompt_free(&prompt);
    return ok;
}

static bool constrain(struct request *r, const struct service *s, const struct prompt *prompt,
                      struct error *err)
{
    if (prompt->content_begun && prompt->rules.json_content)
        return error_set(err, ERR_UNSUPPORTED,
                         "response_format cannot be enforced on a reply that a partial message has begun; "
                         "leave out one of them");
    return constraint_new(&r->constraint, s->token_index, &prompt->rules, err);
}

bool request_set_chat(struct request *r, const struct service *s, const json_t *body, struct error *err)
{
    struct prompt prompt = {0};
    const bool ok =
        render(r, s, body, &prompt, err) && fit_context(r, s, err) && constrain(r, s, &prompt, err);
    prompt_free(&prompt);
    return ok;
}

static bool accept_plain_prompt(struct request *r, const struct service *s, struct error *err)
{
    r->n_billed = (int)r->prompt.count;
    return fit_context(r, s, err);
}

bool request_set_text(struct request *r, const struct service *s, const char *text, size_t length,
                      unsigned encode_flags, struct error *err)
{
    if (s->reads_bytes) {
        for (size_t i = 0; i < length; i++)
            id_list_add(&r->prompt, (unsigned char)text[i] % s->model->vocab_size);
        return accept_plain_prompt(r, s, err);
    }
    return service_has_tokenizer(s, err) &&
           tokenizer_encode(s->tokenizer, text, length, encode_flags, &r->prompt, err) &&
           accept_plain_prompt(r, s, err);
}

bool request_set_ids(struct request *r, const struct service *s, const json_t *ids, struct error *err)
{
    for (size_t i = 0; i < json_array_size(ids); i++) {
        const json_t *id = json_array_get(ids, i);
        if (!is_token_id(id, s))
            return error_set(err, ERR_INVALID,
                             "prompt[%zu] is not in the vocabulary: a token id is from 0 to %d", i,
                             s->model->vocab_size - 1);
        id_list_add(&r->prompt, (int32_t)json_integer_value(id));
    }
    return accept_plain_prompt(r, s, err);
}
