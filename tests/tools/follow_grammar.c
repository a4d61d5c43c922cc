/* Reads {"model": FOLDER, "cases": [{"request", "texts", "walks"}...]} from standard input, and prints a line
 * of JSON for each case. The request is a Chat Completions body. An unusable one gives {"error"}. Otherwise:
 *
 *     "texts"   for each text, "whole", "unfinished", or the offset of the first token that was forbidden
 *     "walks"   so many replies of random tokens, each {"text", "end": "whole" | "cut" | "dead end"}
 *
 * With "check_masks", every mask is compared with a trial of each token alone, and "wrong_masks" counts those
 * that differ. "compile_us" and "forbid_us", for each token of the texts, are for people to read. */
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "base/alloc.h"
#include "base/random.h"
#include "base/utf8.h"
#include "text/chat.h"
#include "text/grammar/replies.h"
#include "text/grammar/token_index.h"
#include "text/json_reader.h"

enum { MAX_WALK = 3000 };

struct rig {
    struct tokenizer *tokenizer;
    struct chat_format *format;
    struct token_index *index;
    int32_t end_id;
    float *logits;
    struct random random;
    /* For the case at hand: */
    struct constraint *constraint;
    struct grammar grammar; /* a second copy, if masks are checked */
    int root, n_wrong_masks;
    json_t *times;
};

static bool takes_alone(const struct rig *r, struct matcher *m, int32_t id)
{
    struct position at = m->now, next;
    if (id == r->end_id)
        return at.is_complete;
    if (tokenizer_is_control(r->tokenizer, id))
        return matcher_try(m, &at, CONTROL_SYMBOLS + id, &next);
    size_t length;
    const char *bytes = tokenizer_bytes(r->tokenizer, id, &length);
    for (size_t i = 0; i < length; i++, at = next)
        if (!matcher_try(m, &at, (uint8_t)bytes[i], &next))
            return false;
    return length > 0;
}

static void check_mask(struct rig *r, struct matcher *m, int32_t next_id)
{
    bool same = true;
    for (int32_t id = 0; id < r->index->vocab_size; id++)
        same = same && takes_alone(r, m, id) == (r->logits[id] > -INFINITY);
    r->n_wrong_masks += !same;
    size_t length;
    const char *bytes = tokenizer_bytes(r->tokenizer, next_id, &length);
    if (tokenizer_is_control(r->tokenizer, next_id))
        matcher_accept(m, CONTROL_SYMBOLS + next_id);
    else
        for (size_t i = 0; i < length; i++)
            matcher_accept(m, (uint8_t)bytes[i]);
}

static json_t *follow(struct rig *r, const json_t *text)
{
    struct error err;
    struct id_list ids = {0};
    tokenizer_encode(r->tokenizer, json_string_value(text), json_string_length(text), ENCODE_CONTROL, &ids,
                     &err);
    id_list_add(&ids, r->end_id);
    struct constraint_cursor *cursor = constraint_cursor_new(r->constraint);
    struct matcher m = {0};
    if (r->root)
        matcher_init(&m, &r->grammar, r->root);
    size_t n = 0, offset = 0;
    for (size_t length; n < ids.count; n++, offset += length) {
        memset(r->logits, 0, (size_t)r->index->vocab_size * sizeof *r->logits);
        r->logits[ids.ids[n]] = 1;
        const clock_t start = clock();
        constraint_forbid(cursor, r->logits);
        json_array_append_new(r->times, json_integer(clock() - start));
        if (r->root)
            check_mask(r, &m, ids.ids[n]);
        if (r->logits[ids.ids[n]] != 1)
            break;
        constraint_accept(cursor, ids.ids[n]);
        tokenizer_bytes(r->tokenizer, ids.ids[n], &length);
    }
    json_t *verdict = n + 1 < ids.count ? json_integer((json_int_t)offset)
                                        : json_string(n == ids.count ? "whole" : "unfinished");
    matcher_free(&m);
    constraint_cursor_free(cursor);
    id_list_free(&ids);
    return verdict;
}

/* The best of random logits, or -1 if all are forbidden. */
static int32_t draw(struct rig *r, struct constraint_cursor *cursor)
{
    const int n = r->index->vocab_size;
    for (int id = 0; id < n; id++)
        r->logits[id] = -logf(-logf(0.999F * (float)random_unit(&r->random) + 1e-6F));
    constraint_forbid(cursor, r->logits);
    int32_t best = 0;
    for (int id = 1; id < n; id++)
        best = r->logits[id] > r->logits[best] ? id : best;
    return r->logits[best] > -INFINITY ? best : -1;
}

static json_t *walk(struct rig *r)
{
    struct constraint_cursor *cursor = constraint_cursor_new(r->constraint);
    struct buffer bytes = {0}, text = {0};
    int32_t id = 0;
    for (int n = 0; n < MAX_WALK && (id = draw(r, cursor)) >= 0 && id != r->end_id; n++) {
        size_t length;
        const char *token = tokenizer_bytes(r->tokenizer, id, &length);
        buffer_add(&bytes, token, length);
        constraint_accept(cursor, id);
    }
    utf8_add_repaired(&text, buffer_text(&bytes), bytes.length, false);
    json_t *result = json_pack("{s:o, s:b, s:s}", "text", json_text(&text), "is_utf8",
                               utf8_valid_length(bytes.data, bytes.length) == bytes.length, "end",
                               id < 0            ? "dead end"
                               : id == r->end_id ? "whole"
                                                 : "cut");
    buffer_free(&bytes);
    buffer_free(&text);
    constraint_cursor_free(cursor);
    return result;
}

static json_t *run_case(struct rig *r, const json_t *c)
{
    struct error err;
    struct prompt prompt = {0};
    const bool rendered =
        chat_render(r->format, json_member(c, "request"), (struct chat_files){0}, &prompt, &err);
    const clock_t start = clock();
    if (!rendered || !constraint_new(&r->constraint, r->index, &prompt.rules, &err)) {
        prompt_free(&prompt);
        return json_pack("{s:s, s:i}", "error", err.message, "compile_us", (int)(clock() - start));
    }
    json_t *texts = json_array(), *walks = json_array();
    json_t *result =
        json_pack("{s:o, s:o, s:o, s:b, s:i}", "texts", texts, "walks", walks, "forbid_us",
                  r->times = json_array(), "is_free", !r->constraint, "compile_us", (int)(clock() - start));
    grammar_init(&r->grammar);
    r->root =
        json_member(c, "check_masks") ? reply_grammar(&r->grammar, r->tokenizer, &prompt.rules, &err) : 0;
    r->n_wrong_masks = 0;
    for (size_t i = 0; i < json_array_size(json_member(c, "texts")); i++)
        json_array_append_new(texts, follow(r, json_array_get(json_member(c, "texts"), i)));
    for (int i = 0; i < json_integer_value(json_member(c, "walks")); i++)
        json_array_append_new(walks, walk(r));
    json_object_set_new(result, "wrong_masks", json_integer(r->n_wrong_masks));
    grammar_free(&r->grammar);
    constraint_free(r->constraint);
    prompt_free(&prompt);
    return result;
}

int main(void)
{
    struct error err;
    struct rig r = {0};
    json_t *input = json_read_wide("-", &err);
    const char *folder = json_string_value(json_member(input, "model"));
    if (!input || !(r.tokenizer = tokenizer_open(folder, &err)) ||
        !(r.format = chat_format_open(folder, r.tokenizer, &err))) {
        fprintf(stderr, "%s\n", err.message);
        return 1;
    }
    r.end_id = MAX(tokenizer_find_control(r.tokenizer, "<|end_of_msg|>"),
                   tokenizer_find_control(r.tokenizer, "<|im_end|>"));
    r.index = token_index_new(r.tokenizer, &(struct id_list){.ids = &r.end_id, .count = 1},
                              tokenizer_size(r.tokenizer));
    r.logits = xcalloc((size_t)r.index->vocab_size, sizeof *r.logits);
    const json_t *cases = json_member(input, "cases");
    for (size_t i = 0; i < json_array_size(cases); i++) {
        json_t *result = run_case(&r, json_array_get(cases, i));
        json_dumpf(result, stdout, JSON_ENSURE_ASCII);
        putchar('\n');
        json_decref(result);
    }
    free(r.logits);
    token_index_free(r.index);
    chat_format_close(r.format);
    tokenizer_close(r.tokenizer);
    json_decref(input);
    return 0;
}
