/* Setting a request's prompt: from a chat, a text or ids. */
#include "base/alloc.h"
#include "request/media/attachments.h"
#include "request/media/source.h"
#include "request/request.h"

static bool fit_context(struct request *r, const struct service *s, struct error *err)
{
    const int context = s->budget.context_tokens;
    if (r->n_tokens == 0)
        return error_set(err, ERR_INVALID, "the prompt is empty");
    const int least_reply = r->needs_all_tokens ? r->max_tokens : MIN(r->max_tokens, 1);
    const char *remedy = context < s->model->context_tokens
                             ? "shorten the prompt, or raise --memory or --max-context"
                             : "shorten the prompt";
    if (r->n_tokens > (size_t)context)
        return error_set(err, ERR_TOO_LONG, "the prompt has %zu tokens, but the context holds %d; %s",
                         r->n_tokens, context, remedy);
    if (r->n_tokens + least_reply > (size_t)context)
        return error_set(err, ERR_TOO_LONG,
                         "the prompt has %zu tokens and the reply needs %d, but the context holds %d; %s",
                         r->n_tokens, least_reply, context, remedy);
    r->max_tokens = MIN(r->max_tokens, context - (int)r->n_tokens);
    return true;
}

static bool check_ids(const struct request *r, const struct service *s, struct error *err)
{
    for (size_t i = 0; i < r->prompt.count; i++)
        if (r->prompt.ids[i] >= s->model->vocab_size)
            return error_set(err, ERR_INVALID,
                             "the tokenizer gave id %d, but config.json has a vocab_size of %d; take both "
                             "from the same model",
                             r->prompt.ids[i], s->model->vocab_size);
    return true;
}

/* A prompt with one placeholder for each picture. A few bytes of header can stand for thousands of tokens, so
 * these are counted before they are written. */
struct draft {
    struct attachments attachments;
    struct prompt prompt;
};

static void draft_free(struct draft *d)
{
    prompt_free(&d->prompt);
    attachments_free(&d->attachments);
}

static bool make_draft(struct request *r, const struct service *s, const json_t *body, struct draft *d,
                       struct error *err)
{
    if (!service_has_chat(s, err) || !attachments_read(&d->attachments, s, body, r->meter, err) ||
        !chat_render(s->chat, body, d->attachments.files, &d->prompt, err))
        return false;
    r->is_chat = true;
    r->n_tokens = d->prompt.ids.count;
    for (size_t i = 0; i < d->prompt.placeholders.count; i++)
        r->n_tokens += (size_t)source_tokens_of_view(d->prompt.placeholders.items[i].image) - 1;
    r->n_billed = (int)MIN(r->n_tokens, INT32_MAX) - d->prompt.n_unbilled;
    r->form = reply_form_of(&d->prompt.rules);
    r->file_bytes = d->attachments.usage.kept_bytes;
    return true;
}

/* Adds all but the last of its pads. */
static void add_picture(struct request *r, const struct placeholder *placeholder, int32_t pad)
{
    struct picture *picture = &r->pictures[r->n_pictures++];
    *picture = source_picture(placeholder->image, placeholder->view);
    picture->position = (int)r->prompt.count;
    picture->source->n_owners++;
    for (int i = 1; i < picture->n_tokens; i++)
        id_list_add(&r->prompt, pad);
}

static bool write_out(struct request *r, struct draft *d, struct error *err)
{
    enum { MAX_TOKENS = 1 << 30 };
    const struct prompt *p = &d->prompt;
    d->attachments.usage.text_bytes += r->n_tokens - p->ids.count;
    if (r->n_tokens > MAX_TOKENS)
        return error_set(err, ERR_INVALID, "the prompt has %zu tokens, which are too many to list",
                         r->n_tokens);
    if (!meter_allows(r->meter, &d->attachments.usage, err))
        return false;
    r->pictures = xcalloc(p->placeholders.count, sizeof *r->pictures);
    for (size_t at = 0; at < p->ids.count; at++) {
        if (r->n_pictures < p->placeholders.count && p->placeholders.items[r->n_pictures].position == at)
            add_picture(r, &p->placeholders.items[r->n_pictures], p->ids.ids[at]);
        id_list_add(&r->prompt, p->ids.ids[at]);
        while (r->message_ends.count < p->message_ends.count &&
               (size_t)p->message_ends.ids[r->message_ends.count] == at + 1)
            id_list_add(&r->message_ends, (int32_t)r->prompt.count);
    }
    return true;
}

bool request_count_chat(struct request *r, const struct service *s, const json_t *body, struct error *err)
{
    struct draft d = {0};
    const bool ok = make_draft(r, s, body, &d, err);
    draft_free(&d);
    return ok;
}

bool request_render_chat(struct request *r, const struct service *s, const json_t *body, struct error *err)
{
    struct draft d = {0};
    const bool ok = make_draft(r, s, body, &d, err) && write_out(r, &d, err);
    draft_free(&d);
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
    struct draft d = {0};
    const bool ok = make_draft(r, s, body, &d, err) && fit_context(r, s, err) && write_out(r, &d, err) &&
                    check_ids(r, s, err) && constrain(r, s, &d.prompt, err) &&
                    attachments_check(&d.attachments, s, err);
    draft_free(&d);
    return ok;
}

bool request_accept_ids(struct request *r, const struct service *s, struct error *err)
{
    r->n_tokens = r->prompt.count;
    r->n_billed = (int)r->n_tokens;
    return fit_context(r, s, err) && check_ids(r, s, err);
}

bool request_set_text(struct request *r, const struct service *s, const char *text, size_t length,
                      unsigned encode_flags, struct error *err)
{
    if (s->reads_bytes) {
        for (size_t i = 0; i < length; i++)
            id_list_add(&r->prompt, (unsigned char)text[i] % s->model->vocab_size);
        return request_accept_ids(r, s, err);
    }
    return service_has_tokenizer(s, err) &&
           tokenizer_encode(s->tokenizer, text, length, encode_flags, &r->prompt, err) &&
           request_accept_ids(r, s, err);
}

bool request_set_ids(struct request *r, const struct service *s, const json_t *ids, struct error *err)
{
    for (size_t i = 0; i < json_array_size(ids); i++) {
        const json_t *id = json_array_get(ids, i);
        if (!service_is_token_id(s, id))
            return error_set(err, ERR_INVALID,
                             "prompt[%zu] is not in the vocabulary: a token id is from 0 to %d", i,
                             s->model->vocab_size - 1);
        id_list_add(&r->prompt, (int32_t)json_integer_value(id));
    }
    return request_accept_ids(r, s, err);
}
