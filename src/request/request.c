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

static void read_stop_ids(struct request *r, const struct service *s, const struct json_fields *f)
{
    const json_t *ids = json_field_array(f, "stop_token_ids");
    for (size_t i = 0; i < json_array_size(ids) && *f->ok; i++) {
        const json_t *id = json_array_get(ids, i);
        if (i == MAX_STOP_IDS || !service_is_token_id(s, id))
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
    json_object_foreach ((json_t *)table.object, key, value) {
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

uint64_t request_bytes(const struct request *r)
{
    return r->prompt.capacity * sizeof(int32_t) + r->file_bytes + constraint_bytes(r->constraint) +
           stop_set_bytes(&r->stops) + (uint64_t)r->sampling.n_biases * sizeof *r->sampling.biases;
}

void request_free(struct request *r)
{
    id_list_free(&r->prompt);
    id_list_free(&r->message_ends);
    for (size_t i = 0; i < r->n_pictures; i++)
        picture_source_release(r->pictures[i].source);
    free(r->pictures);
    buffer_free(&r->salt);
    reply_form_free(&r->form);
    constraint_free(r->constraint);
    stop_set_free(&r->stops);
    id_list_free(&r->stop_ids);
    free((void *)r->sampling.biases);
}
