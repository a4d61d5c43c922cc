/* A template model's reply, in which every part is optional:
 *
 *     <think>\nREASONING\n</think>\n\nCONTENT\n<tool_call>\n{...}\n</tool_call>\n<tool_call>...
 *
 * A marker may be one token or many, so bytes are held for as long as they could begin one. The line feeds
 * around markers are the template's: it writes them again when the reply comes back. */
#include <string.h>

#include "base/alloc.h"
#include "text/reply/json_call.h"

enum state { OPENING, THINK, CONTENT, CALL };

/* Each may have one line feed before it. */
static const struct marker {
    enum state from;
    const char *spelling;
    enum state to;
} markers[] = {
    {OPENING, "<think>", THINK},
    {THINK, "</think>", CONTENT},
    {CONTENT, "<tool_call>", CALL},
    {CONTENT, "</tool_call>", CONTENT},
};

enum { MAX_HELD_BYTES = sizeof "\n</tool_call>" };

struct templated_reader {
    struct reply_reader reader;
    const struct tokenizer *tokenizer;
    const struct reply_form *form;
    struct reply_output *out;
    enum state state;
    char held[MAX_HELD_BYTES];
    size_t n_held;
    bool after_marker, has_content;
    struct json_nesting content; /* a marker inside a string of a JSON reply is text */
    struct json_call call;
};

static bool may_call(const struct templated_reader *t, enum call_syntax syntax)
{
    return t->form->tool_names && t->form->syntax == syntax;
}

static bool expects(const struct templated_reader *t, const struct marker *m)
{
    return m->from == t->state &&
           (t->state != CONTENT || (may_call(t, CALLS_TAGGED) && !t->content.in_string));
}

/* The marker that the held bytes begin, or NULL. */
static const struct marker *find_marker(const struct templated_reader *t, bool *whole)
{
    const size_t start = t->held[0] == '\n', length = t->n_held - start;
    for (const struct marker *m = markers; m < markers + COUNT_OF(markers); m++) {
        if (expects(t, m) && length <= strlen(m->spelling) &&
            memcmp(t->held + start, m->spelling, length) == 0) {
            *whole = length == strlen(m->spelling);
            return m;
        }
    }
    return NULL;
}

static void send_first_held(struct templated_reader *t)
{
    output_add(t->out, t->state == THINK ? PIECE_REASONING : PIECE_CONTENT, t->held, 1);
    t->has_content |= t->state != THINK;
    if (t->state != THINK && t->form->json_content)
        json_nesting_step(&t->content, t->held[0]);
    memmove(t->held, t->held + 1, --t->n_held);
}

static void sort_held(struct templated_reader *t)
{
    while (t->n_held > 0) {
        bool whole = false;
        const struct marker *m = find_marker(t, &whole);
        if (m && whole) {
            t->state = m->to;
            t->after_marker = true;
            t->n_held = 0;
        } else if (m) {
            return;
        } else if (t->state == OPENING) {
            t->state = CONTENT;
        } else {
            send_first_held(t);
        }
    }
}

static void end_call(struct templated_reader *t)
{
    t->after_marker = json_call_end(&t->call);
    t->has_content |= !t->after_marker;
    t->state = CONTENT;
}

/* A space may be the indentation of the content's first line, unless calls or JSON are to come. After a call,
 * small models write a separator or a brace too many. */
static bool is_padding(const struct templated_reader *t, char c)
{
    if (c == ' ' || c == '\t' || c == '\r')
        return t->out->n_calls > 0 || t->form->json_content || t->form->must_call;
    return c == '\n' || ((c == ';' || c == '}') && t->out->n_calls > 0);
}

static void take_byte(struct templated_reader *t, char c)
{
    if (t->state == CALL && json_call_take(&t->call, c))
        return;
    if (t->state == CALL)
        end_call(t);
    if (t->after_marker && is_padding(t, c))
        return;
    t->after_marker = false;
    if (c == '{' && may_call(t, CALLS_BARE) && t->state != THINK && !t->has_content && t->n_held == 0) {
        t->state = CALL;
        json_call_take(&t->call, c);
        return;
    }
    t->held[t->n_held++] = c;
    sort_held(t);
}

static void take_text(struct reply_reader *r, const char *text, size_t length)
{
    for (size_t i = 0; i < length; i++)
        take_byte((struct templated_reader *)r, text[i]);
}

/* Some tokenizers make control tokens of the markers. Like any other, they are dropped if out of place. */
static bool take_control(struct reply_reader *r, int32_t id)
{
    struct templated_reader *t = (struct templated_reader *)r;
    size_t length;
    const char *spelling = tokenizer_bytes(t->tokenizer, id, &length);
    for (const struct marker *m = markers; m < markers + COUNT_OF(markers); m++) {
        if (length != strlen(m->spelling) || memcmp(spelling, m->spelling, length) != 0)
            continue;
        if (m->from == CONTENT && t->state == CALL)
            end_call(t);
        if (m->from == CONTENT && t->state == OPENING)
            t->state = CONTENT;
        if (expects(t, m))
            take_text(r, spelling, length);
    }
    return true;
}

/* What was cut inside a marker, or before a tagged call's arguments, is dropped. */
static void finish(struct reply_reader *r, bool cut_short)
{
    struct templated_reader *t = (struct templated_reader *)r;
    if (t->state == CALL && (!cut_short || may_call(t, CALLS_BARE)))
        end_call(t);
    if (cut_short && (t->n_held > strlen("\n<") || t->out->n_calls > 0))
        return;
    while (t->n_held > 0)
        send_first_held(t);
}

static bool is_reasoning(const struct reply_reader *r)
{
    return ((const struct templated_reader *)r)->state == THINK;
}

static void release(struct reply_reader *r)
{
    json_call_free(&((struct templated_reader *)r)->call);
    free(r);
}

struct reply_reader *templated_reader_new(const struct tokenizer *tokenizer, const struct reply_form *form,
                                          struct reply_output *out)
{
    const bool thinking = form->channel == CHANNEL_REASONING;
    struct templated_reader *t = xmalloc(sizeof *t);
    *t = (struct templated_reader){
        .reader = {take_text, take_control, finish, is_reasoning, release},
        .tokenizer = tokenizer,
        .form = form,
        .out = out,
        .state = thinking          ? THINK
                 : form->may_think ? OPENING
                                   : CONTENT,
        .after_marker = thinking || (form->syntax == CALLS_BARE && form->tool_names),
        .call = {.out = out, .declared = form->syntax == CALLS_BARE ? form->tool_names : NULL}};
    return &t->reader;
}
