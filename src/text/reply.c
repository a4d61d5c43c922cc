/* Kimi's reply is XTML (text/chat/xtml.h), of which the prompt has written the first tags:
 *
 *     <think>REASONING</think><response>CONTENT</response><tools><call>...</call></tools></message>
 *
 * Tags are told from text by their control ids, so text can be sent on at once. A template model's reply
 * has no tags, and stays in one state. */
#include "text/reply.h"

#include <string.h>

#include "base/alloc.h"
#include "base/utf8.h"
#include "text/chat/format.h"

enum { MAX_TAG_BYTES = 1024 }; /* a stray opening mark loses no more of the reply than this */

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
    {THINK, OPEN, "response", RESPONSE}, /* the model sometimes skips the closing tag */
    {BETWEEN, OPEN, "think", THINK},
    {BETWEEN, OPEN, "response", RESPONSE},
    {BETWEEN, OPEN, "tools", TOOLS},
    {RESPONSE, CLOSE, "response", AFTER},
    {RESPONSE, OPEN, "tools", TOOLS},
    {AFTER, OPEN, "tools", TOOLS},
    {TOOLS, OPEN, "call", CALL},
    {TOOLS, CLOSE, "tools", AFTER},
    {CALL, OPEN, "argument", VALUE},
    {CALL, OPEN, "json", VALUE},
    {CALL, CLOSE, "call", TOOLS},
    {VALUE, CLOSE, "argument", CALL},
    {VALUE, CLOSE, "json", CALL},
    {ANY_STATE, CLOSE, "message", ENDED},
};

struct reply_parser {
    const struct tokenizer *tokenizer;
    const struct chat_format *format; /* NULL for plain text */
    reply_sink *sink;
    void *context;
    enum state state;
    enum tag_kind tag_kind; /* of the tag being read */
    struct buffer tag;      /* its name and attributes so far */
    struct buffer held;     /* the start of a character */
    struct buffer piece;    /* what the sink is given */
};

struct reply_parser *reply_parser_new_plain(const struct tokenizer *tokenizer, reply_sink *sink,
                                            void *context)
{
    struct reply_parser *parser = xmalloc(sizeof *parser);
    *parser =
        (struct reply_parser){.tokenizer = tokenizer, .sink = sink, .context = context, .state = RESPONSE};
    return parser;
}

struct reply_parser *reply_parser_new(const struct chat_format *format, enum reply_channel channel,
                                      reply_sink *sink, void *context)
{
    struct reply_parser *parser = reply_parser_new_plain(format->tokenizer, sink, context);
    parser->format = format;
    parser->state = channel == CHANNEL_REASONING ? THINK : RESPONSE;
    return parser;
}

void reply_parser_free(struct reply_parser *parser)
{
    if (!parser)
        return;
    buffer_free(&parser->tag);
    buffer_free(&parser->held);
    buffer_free(&parser->piece);
    free(parser);
}

static void send_held(struct reply_parser *p, bool more_follows)
{
    if (p->held.length == 0)
        return;
    buffer_truncate(&p->piece, 0);
    const size_t used = utf8_add_repaired(&p->piece, p->held.data, p->held.length, more_follows);
    memmove(p->held.data, p->held.data + used, p->held.length - used);
    buffer_truncate(&p->held, p->held.length - used);
    if (p->piece.length > 0)
        p->sink(p->context, p->state == THINK ? CHANNEL_REASONING : CHANNEL_CONTENT, p->piece.data,
                p->piece.length);
}

static void take_text(struct reply_parser *p, const char *bytes, size_t length)
{
    if (p->tag_kind != NO_TAG) {
        buffer_add(&p->tag, bytes, length);
        if (p->tag.length > MAX_TAG_BYTES)
            p->tag_kind = NO_TAG;
    } else if (p->state == THINK || p->state == BETWEEN || p->state == RESPONSE) {
        buffer_add(&p->held, bytes, length);
        send_held(p, true);
    }
}

static enum state state_after_tag(const struct reply_parser *p)
{
    const char *tag = buffer_text(&p->tag);
    const size_t name_length = strcspn(tag, " ");
    for (size_t i = 0; i < COUNT_OF(transitions); i++) {
        const struct transition *t = &transitions[i];
        if ((t->from == p->state || t->from == ANY_STATE) && t->kind == p->tag_kind &&
            strlen(t->name) == name_length && memcmp(t->name, tag, name_length) == 0)
            return t->to;
    }
    return p->state;
}

static void take_kimi_control(struct reply_parser *p, int32_t id)
{
    const struct xtml_marks *marks = &p->format->marks;
    if (id == marks->open || id == marks->close) {
        send_held(p, false);
        p->tag_kind = id == marks->open ? OPEN : CLOSE;
        buffer_truncate(&p->tag, 0);
    } else if (id == marks->sep) {
        p->state = state_after_tag(p);
        p->tag_kind = NO_TAG;
    }
}

bool reply_parser_feed(struct reply_parser *parser, int32_t id)
{
    const struct chat_format *format = parser->format;
    if (parser->state == ENDED || (format && id == format->end_id)) {
        reply_parser_finish(parser);
    } else if (!tokenizer_is_control(parser->tokenizer, id)) {
        size_t length;
        const char *bytes = tokenizer_bytes(parser->tokenizer, id, &length);
        take_text(parser, bytes, length);
    } else if (format && format->is_kimi) {
        take_kimi_control(parser, id);
    }
    return parser->state != ENDED;
}

void reply_parser_finish(struct reply_parser *parser)
{
    send_held(parser, false);
    parser->state = ENDED;
}
