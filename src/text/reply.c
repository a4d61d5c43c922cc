#include "text/reply.h"

#include <string.h>

#include "base/alloc.h"
#include "base/utf8.h"
#include "text/chat/format.h"
#include "text/reply/parser.h"

struct reply_parser {
    const struct tokenizer *tokenizer;
    int32_t end_id; /* or -1 */
    struct reply_reader *reader;
    struct reply_output output;
    struct buffer held;  /* the start of a character */
    struct buffer whole; /* what the reader is given */
    bool ended;
};

struct reply_form reply_form_of(const struct reply_rules *rules)
{
    json_t *names = rules->n_tools > 0 && rules->choice != TOOLS_NONE ? json_object() : NULL;
    for (size_t i = 0; names && i < rules->n_tools; i++)
        json_object_set_new(names, rules->tools[i].name, json_null());
    return (struct reply_form){.syntax = rules->syntax,
                               .channel = rules->channel,
                               .may_think = rules->may_think,
                               .json_content = rules->json_content,
                               .must_call = rules->choice == TOOLS_REQUIRED,
                               .tool_names = names};
}

void reply_form_free(struct reply_form *form)
{
    json_decref(form->tool_names);
}

static struct reply_parser *parser_new(const struct tokenizer *tokenizer, int32_t end_id, reply_sink *sink,
                                       void *context)
{
    struct reply_parser *p = xmalloc(sizeof *p);
    *p = (struct reply_parser){
        .tokenizer = tokenizer, .end_id = end_id, .output = {.sink = sink, .context = context}};
    return p;
}

struct reply_parser *reply_parser_new(const struct chat_format *format, const struct reply_form *form,
                                      reply_sink *sink, void *context)
{
    struct reply_parser *p = parser_new(format->tokenizer, format->end_id, sink, context);
    p->reader = format->is_kimi ? kimi_reader_new(&format->marks, form, &p->output)
                                : templated_reader_new(format->tokenizer, form, &p->output);
    return p;
}

struct reply_parser *reply_parser_new_plain(const struct tokenizer *tokenizer, reply_sink *sink,
                                            void *context)
{
    static const struct reply_form only_content = {.syntax = CALLS_TAGGED, .channel = CHANNEL_CONTENT};
    struct reply_parser *p = parser_new(tokenizer, -1, sink, context);
    p->reader = templated_reader_new(tokenizer, &only_content, &p->output);
    return p;
}

void reply_parser_free(struct reply_parser *parser)
{
    if (!parser)
        return;
    parser->reader->release(parser->reader);
    buffer_free(&parser->output.piece);
    buffer_free(&parser->held);
    buffer_free(&parser->whole);
    free(parser);
}

static void pass_held(struct reply_parser *p, bool more_follows)
{
    if (p->held.length == 0)
        return;
    buffer_truncate(&p->whole, 0);
    const size_t used = utf8_add_repaired(&p->whole, p->held.data, p->held.length, more_follows);
    memmove(p->held.data, p->held.data + used, p->held.length - used);
    buffer_truncate(&p->held, p->held.length - used);
    p->reader->take_text(p->reader, buffer_text(&p->whole), p->whole.length);
}

bool reply_parser_feed(struct reply_parser *parser, int32_t id)
{
    if (parser->ended || id == parser->end_id) {
        reply_parser_finish(parser, false);
    } else if (tokenizer_is_control(parser->tokenizer, id)) {
        pass_held(parser, false);
        if (!parser->reader->take_control(parser->reader, id))
            reply_parser_finish(parser, false);
    } else {
        size_t length;
        const char *bytes = tokenizer_bytes(parser->tokenizer, id, &length);
        buffer_add(&parser->held, bytes, length);
        pass_held(parser, true);
    }
    output_flush(&parser->output);
    return !parser->ended;
}

bool reply_parser_is_reasoning(const struct reply_parser *parser)
{
    return !parser->ended && parser->reader->is_reasoning(parser->reader);
}

void reply_parser_finish(struct reply_parser *parser, bool cut_short)
{
    if (parser->ended)
        return;
    parser->ended = true;
    pass_held(parser, false);
    parser->reader->finish(parser->reader, cut_short);
    output_flush(&parser->output);
}
