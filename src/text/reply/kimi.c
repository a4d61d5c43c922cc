/* Kimi's reply is XTML (text/chat/xtml.h), of which the prompt has written the first tags:
 *
 *     <think>REASONING</think><response>CONTENT</response>
 *     <tools><call tool="NAME"><argument key="KEY" type="TYPE">VALUE</argument></call></tools></message>
 *
 * Tags are told from text by their control ids, so text can be sent on at once. A call's arguments become
 * JSON without spaces, and values keep their spelling: sent back, they render as the model wrote them. */
#include <string.h>

#include "base/alloc.h"
#include "base/utf8.h"
#include "text/chat/xtml.h"
#include "text/json_writer.h"
#include "text/reply/parser.h"

enum { MAX_TAG_BYTES = 1024 }; /* a stray opening mark loses no more of the reply's text than this */

enum state { THINK, BETWEEN, RESPONSE, AFTER, TOOLS, CALL, VALUE, ENDED, ANY_STATE };
enum tag_kind { NO_TAG, OPEN, CLOSE };

/* A tag that is not listed for the state is dropped. */
static const struct transition {
    enum state from;
    enum tag_kind kind;
    const char *name;
    enum state to;
} transitions[] = {
    {THINK, CLOSE, "think", BETWEEN},
    {BETWEEN, OPEN, "think", THINK},
    {BETWEEN, OPEN, "response", RESPONSE},
    {BETWEEN, OPEN, "tools", TOOLS},
    {RESPONSE, CLOSE, "response", AFTER},
    {AFTER, OPEN, "tools", TOOLS},
    {TOOLS, OPEN, "call", CALL},
    {TOOLS, CLOSE, "tools", AFTER},
    {CALL, OPEN, "argument", VALUE},
    {CALL, OPEN, "json", VALUE},
    {CALL, CLOSE, "call", TOOLS},
    {VALUE, CLOSE, "argument", CALL},
    {VALUE, CLOSE, "json", CALL},
    {ANY_STATE, CLOSE, "message", ENDED},
    /* The model sometimes skips a closing tag. */
    {THINK, OPEN, "response", RESPONSE},
    {RESPONSE, OPEN, "tools", TOOLS},
    {CALL, OPEN, "call", CALL},
    {CALL, CLOSE, "tools", AFTER},
    {VALUE, OPEN, "argument", VALUE},
    {VALUE, CLOSE, "call", TOOLS},
    {VALUE, CLOSE, "tools", AFTER},
};

struct kimi_reader {
    struct reply_reader reader;
    struct xtml_marks marks;
    bool may_call;
    struct reply_output *out;
    enum state state;
    enum tag_kind tag_kind; /* of the tag being read */
    struct buffer tag;      /* its name and attributes so far */
    enum { NO_CALL, EMPTY_CALL, CALL_WITH_MEMBERS, CALL_WITH_JSON } call;
    enum { NO_VALUE, STRING_VALUE, OTHER_VALUE, WHOLE_ARGUMENTS } value_kind;
    struct buffer value; /* of the last two kinds */
    struct buffer scratch;
};

static bool starts_with(const char *text, const char *end, const char *word)
{
    return (size_t)(end - text) >= strlen(word) && memcmp(text, word, strlen(word)) == 0;
}

static bool tag_is(const struct kimi_reader *k, const char *name)
{
    const size_t length = strlen(name);
    const char *tag = buffer_text(&k->tag);
    return starts_with(tag, tag + k->tag.length, name) && (k->tag.length == length || tag[length] == ' ');
}

static void unescape(struct buffer *out, const char *text, const char *end)
{
    while (text < end) {
        const bool quote = starts_with(text, end, "&quot;");
        buffer_add(out, quote ? "\"" : text, 1);
        text += quote ? strlen("&quot;") : starts_with(text, end, "&amp;") ? strlen("&amp;") : 1;
    }
}

/* Puts the value of the tag's attribute in `scratch`, or else empties it. `opening` is ` KEY=`. */
static bool read_attribute(struct kimi_reader *k, const char *opening)
{
    const char *at = buffer_text(&k->tag), *end = at + k->tag.length;
    const size_t length = strlen(opening);
    buffer_truncate(&k->scratch, 0);
    for (;;) {
        const char *open = memchr(at, '"', (size_t)(end - at));
        const char *close = open ? memchr(open + 1, '"', (size_t)(end - open - 1)) : NULL;
        if (!close)
            return false;
        if ((size_t)(open - at) >= length && memcmp(open - length, opening, length) == 0) {
            unescape(&k->scratch, open + 1, close);
            return true;
        }
        at = close + 1;
    }
}

static void add_mark(struct kimi_reader *k, const char *mark)
{
    output_add(k->out, PIECE_ARGUMENTS, mark, strlen(mark));
}

static void add_string(struct kimi_reader *k, const char *text, size_t length, bool with_quotes)
{
    struct buffer quoted = {0};
    json_add_string(&quoted, text, length);
    const size_t trim = with_quotes ? 0 : 1;
    output_add(k->out, PIECE_ARGUMENTS, quoted.data + trim, quoted.length - 2 * trim);
    buffer_free(&quoted);
}

static void begin_call(struct kimi_reader *k)
{
    if (k->may_call && read_attribute(k, " tool=") && k->scratch.length > 0) {
        output_begin_call(k->out, &k->scratch);
        k->call = EMPTY_CALL;
    }
}

/* A `json` element is all of the arguments, so it counts only as a call's first child, and is its last. */
static void begin_value(struct kimi_reader *k)
{
    if (k->call == NO_CALL || k->call == CALL_WITH_JSON)
        return;
    buffer_truncate(&k->value, 0);
    if (tag_is(k, "json") && k->call == EMPTY_CALL) {
        k->call = CALL_WITH_JSON;
        k->value_kind = WHOLE_ARGUMENTS;
    } else if (read_attribute(k, " key=")) {
        add_mark(k, k->call == EMPTY_CALL ? "{" : ",");
        add_string(k, buffer_text(&k->scratch), k->scratch.length, true);
        const bool is_string =
            !read_attribute(k, " type=") || strcmp(buffer_text(&k->scratch), "string") == 0;
        add_mark(k, is_string ? ":\"" : ":");
        k->call = CALL_WITH_MEMBERS;
        k->value_kind = is_string ? STRING_VALUE : OTHER_VALUE;
    }
}

static void take_value(struct kimi_reader *k, const char *text, size_t length)
{
    if (k->value_kind == STRING_VALUE)
        add_string(k, text, length, false);
    else if (k->value_kind != NO_VALUE)
        buffer_add(&k->value, text, length);
    if (k->value_kind == WHOLE_ARGUMENTS)
        output_add(k->out, PIECE_ARGUMENTS, text, length);
}

static void end_value(struct kimi_reader *k)
{
    const char *value = buffer_text(&k->value);
    if (k->value_kind == STRING_VALUE)
        add_mark(k, "\"");
    else if (k->value_kind == OTHER_VALUE && is_json_value(value, k->value.length))
        output_add(k->out, PIECE_ARGUMENTS, value, k->value.length);
    else if (k->value_kind == OTHER_VALUE)
        add_string(k, value, k->value.length, true);
    k->value_kind = NO_VALUE;
}

static void end_call(struct kimi_reader *k)
{
    const bool has_own_braces = k->call == CALL_WITH_JSON && k->value.length > 0;
    if (k->call != NO_CALL && !has_own_braces)
        add_mark(k, k->call == CALL_WITH_MEMBERS ? "}" : "{}");
    if (has_own_braces ? is_json_object(k->value.data, k->value.length) : k->call != NO_CALL)
        output_end_call(k->out);
    k->call = NO_CALL;
}

static void take_tag(struct kimi_reader *k)
{
    for (size_t i = 0; i < COUNT_OF(transitions); i++) {
        const struct transition *t = &transitions[i];
        if ((t->from != k->state && t->from != ANY_STATE) || t->kind != k->tag_kind || !tag_is(k, t->name))
            continue;
        const bool opens_call = t->to == CALL && t->kind == OPEN;
        end_value(k);
        if (opens_call || (t->to != CALL && t->to != VALUE))
            end_call(k);
        if (opens_call)
            begin_call(k);
        if (t->to == VALUE)
            begin_value(k);
        k->state = t->to;
        return;
    }
}

/* Returns how much of the text belongs to a tag. One that is too long ends at a character, however the text
 * is cut into tokens. */
static size_t add_to_tag(struct kimi_reader *k, const char *text, size_t length)
{
    size_t end = 0;
    while (end < length && k->tag_kind != NO_TAG) {
        const size_t start = end;
        utf8_next(text, length, &end);
        buffer_add(&k->tag, text + start, end - start);
        if (k->tag.length > MAX_TAG_BYTES && k->state != CALL) /* a key may be long */
            k->tag_kind = NO_TAG;
    }
    return end;
}

static void take_text(struct reply_reader *r, const char *text, size_t length)
{
    struct kimi_reader *k = (struct kimi_reader *)r;
    const size_t n_in_tag = add_to_tag(k, text, length);
    text += n_in_tag;
    length -= n_in_tag;
    if (length == 0)
        return;
    if (k->state == VALUE) {
        take_value(k, text, length);
    } else if (k->state == THINK || k->state == BETWEEN || k->state == RESPONSE) {
        output_add(k->out, k->state == THINK ? PIECE_REASONING : PIECE_CONTENT, text, length);
    }
}

static bool take_control(struct reply_reader *r, int32_t id)
{
    struct kimi_reader *k = (struct kimi_reader *)r;
    if (id == k->marks.open || id == k->marks.close) {
        k->tag_kind = id == k->marks.open ? OPEN : CLOSE;
        buffer_truncate(&k->tag, 0);
    } else if (id == k->marks.sep) {
        take_tag(k);
        k->tag_kind = NO_TAG;
    }
    return k->state != ENDED;
}

/* A value with no closing tag of any kind after it may be half a file, so its call stays incomplete. */
static void finish(struct reply_reader *r, bool cut_short)
{
    struct kimi_reader *k = (struct kimi_reader *)r;
    if (!cut_short && k->state == CALL && k->tag_kind != OPEN)
        end_call(k);
}

static bool is_reasoning(const struct reply_reader *r)
{
    return ((const struct kimi_reader *)r)->state == THINK;
}

static void release(struct reply_reader *r)
{
    struct kimi_reader *k = (struct kimi_reader *)r;
    buffer_free(&k->tag);
    buffer_free(&k->value);
    buffer_free(&k->scratch);
    free(k);
}

struct reply_reader *kimi_reader_new(const struct xtml_marks *marks, const struct reply_form *form,
                                     struct reply_output *out)
{
    struct kimi_reader *k = xmalloc(sizeof *k);
    *k = (struct kimi_reader){.reader = {take_text, take_control, finish, is_reasoning, release},
                              .marks = *marks,
                              .may_call = form->tool_names != NULL,
                              .out = out,
                              .state = form->channel == CHANNEL_REASONING ? THINK : RESPONSE};
    return &k->reader;
}
