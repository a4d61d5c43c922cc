#include "request/request.h"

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
    r->channel = prompt->rules.channel;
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

bool request_set_chat(struct request *r, const struct service *s, const json_t *body, struct error *err)
{
    struct prompt prompt = {0};
    const bool ok = render(r, s, body, &prompt, err) && fit_context(r, s, err);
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
        if (!json_is_integer(id) || json_integer_value(id) < 0 ||
            json_integer_value(id) >= s->model->vocab_size)
            return error_set(err, ERR_INVALID,
                             "prompt[%zu] is not in the vocabulary: a token id is from 0 to %d", i,
                             s->model->vocab_size - 1);
        id_list_add(&r->prompt, (int32_t)json_integer_value(id));
    }
    return accept_plain_prompt(r, s, err);
}
