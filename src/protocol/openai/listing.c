#include "protocol/openai/listing.h"

#include <string.h>

#include "base/alloc.h"
#include "base/utf8.h"

/* Moves past a token's bytes, and returns the index of the character in which they begin. */
static size_t advance(struct listing *l, const char *bytes, size_t length)
{
    struct buffer *run = &l->unfinished;
    const size_t start = run->length;
    size_t offset = l->n_characters, done = 0;
    buffer_add(run, bytes, length);
    for (size_t at = 0; at < run->length && utf8_next(run->data, run->length, &at) != UTF8_UNFINISHED;) {
        l->n_characters++;
        offset += at <= start;
        done = at;
    }
    memmove(run->data, run->data + done, run->length - done);
    buffer_truncate(run, run->length - done);
    return offset;
}

static void list_token(struct listing *l, int32_t id, const struct token_report *report, size_t offset)
{
    wire_list_add(&l->names, token_name(l->style, id));
    wire_list_add(&l->scores, report ? logprob_as_json(report->token.value) : json_null());
    wire_list_add(&l->alternatives, report ? token_alternatives(l->style, report) : json_null());
    wire_list_add(&l->offsets, json_integer((json_int_t)offset));
}

/* How many bytes of a written prompt the next token stands for. A tokenizer may have added the token, or a
 * space before it. */
static size_t bytes_covered(const struct tokenizer *t, int32_t id, const char *rest, size_t n_left)
{
    size_t length;
    const char *bytes = token_bytes(t, id, true, &length);
    if (length <= n_left && memcmp(bytes, rest, length) == 0)
        return length;
    return tokenizer_is_control(t, id) ? 0 : MIN(length - (bytes[0] == ' '), n_left);
}

static void list_prompt_token(struct listing *l, const struct token_report *report)
{
    const int32_t id = l->prompt->ids[l->n_prompt_listed++];
    const bool is_last = l->n_prompt_listed == l->prompt->count;
    size_t length;
    const char *bytes = token_bytes(l->style.tokenizer, id, true, &length);
    if (json_is_string(l->written)) {
        const size_t n_left = json_string_length(l->written) - l->n_bytes_listed;
        bytes = json_string_value(l->written) + l->n_bytes_listed;
        length = is_last ? n_left : bytes_covered(l->style.tokenizer, id, bytes, n_left);
        l->n_bytes_listed += length;
    }
    list_token(l, id, report, advance(l, bytes, length));
    if (is_last && l->unfinished.length > 0) { /* the echo ends in U+FFFD */
        l->n_characters++;
        buffer_truncate(&l->unfinished, 0);
    }
}

void listing_echo(struct listing *l, const struct id_list *prompt, const json_t *written)
{
    l->prompt = prompt;
    l->written = written;
    list_prompt_token(l, NULL);
}

void listing_add(struct listing *l, const struct token_report *report)
{
    if (report->in_prompt) {
        list_prompt_token(l, report);
        return;
    }
    size_t length;
    const char *bytes = token_bytes(l->style.tokenizer, report->token.id, false, &length);
    list_token(l, report->token.id, report, advance(l, bytes, length));
}

json_t *listing_take(struct listing *l)
{
    return json_pack("{s:o, s:o, s:o, s:o}", "tokens", wire_list_take(&l->names), "token_logprobs",
                     wire_list_take(&l->scores), "top_logprobs", wire_list_take(&l->alternatives),
                     "text_offset", wire_list_take(&l->offsets));
}

void listing_free(struct listing *l)
{
    wire_list_free(&l->names);
    wire_list_free(&l->scores);
    wire_list_free(&l->alternatives);
    wire_list_free(&l->offsets);
    buffer_free(&l->unfinished);
}
