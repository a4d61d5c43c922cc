/* The section "reply" goes through the reply parser a byte at a time, in the pieces of "cuts", and whole. All
 * must give the same parts. The bits of the byte "form" are the request's rules. */
#include "invariants.h"
#include "models.h"
#include "text/reply.h"
#include "text/tokenizer/parts.h"

struct transcript {
    struct buffer all; /* the pieces, with a heading wherever their kind changes */
    struct buffer arguments;
    int last_kind, n_calls;
};

static void note(void *context, const struct reply_piece *piece)
{
    struct transcript *t = context;
    REQUIRE(is_utf8(piece->text, piece->length));
    if (piece->kind == PIECE_CALL) {
        REQUIRE(piece->length > 0);
        t->n_calls++;
        buffer_truncate(&t->arguments, 0);
    }
    REQUIRE(piece->kind < PIECE_CALL || piece->call == t->n_calls - 1);
    if (piece->kind == PIECE_ARGUMENTS)
        buffer_add(&t->arguments, piece->text, piece->length);
    if (piece->kind == PIECE_CALL_END) {
        json_t *arguments = require_json(buffer_text(&t->arguments), t->arguments.length, 0);
        REQUIRE(!arguments || json_is_object(arguments));
        json_decref(arguments);
        fuzz_got_through = true;
    }
    if ((int)piece->kind != t->last_kind || piece->kind == PIECE_CALL)
        buffer_printf(&t->all, "\xFF%d", piece->kind);
    t->last_kind = (int)piece->kind;
    buffer_add(&t->all, piece->text, piece->length);
}

/* No vocabulary has every piece of text, so one token is given these bytes for a moment. */
static void feed_text(struct reply_parser *parser, struct tokenizer *t, const char *text, size_t length)
{
    struct vocabulary *v = &t->bpe.vocabulary;
    const struct token kept = v->tokens[0];
    vocabulary_set(v, 0, text, length, TOKEN_ORDINARY);
    reply_parser_feed(parser, 0);
    buffer_truncate(&v->bytes, v->bytes.length - length);
    v->tokens[0] = kept;
}

/* Bytes that UTF-8 never has stand for the first control tokens. */
static int32_t control_of(const struct tokenizer *t, char byte)
{
    enum { N_CONTROLS = 256, FIRST_MARK = 0xF8 };
    return (uint8_t)byte < FIRST_MARK ? -1 : tokenizer_size(t) - N_CONTROLS + (uint8_t)byte - FIRST_MARK;
}

/* Without `cuts`, only control tokens end a piece. */
static struct buffer parse(struct service *s, const struct reply_form *form, const struct section *reply,
                           const struct section *cuts, bool cut_short)
{
    struct transcript t = {.last_kind = -1};
    struct reply_parser *parser = reply_parser_new(s->chat, form, note, &t);
    for (size_t at = 0, n_pieces = 0, length; at < reply->length; at += MAX(length, 1)) {
        const size_t most = section_piece(cuts, n_pieces++, reply->length - at);
        for (length = 0; length < most && control_of(s->tokenizer, reply->data[at + length]) < 0;)
            length++;
        if (length)
            feed_text(parser, s->tokenizer, reply->data + at, length);
        else
            reply_parser_feed(parser, control_of(s->tokenizer, reply->data[at]));
    }
    reply_parser_finish(parser, cut_short);
    reply_parser_free(parser);
    buffer_free(&t.arguments);
    return t.all;
}

void fuzz(const struct input *in)
{
    static const struct section single_bytes;
    const struct section *reply = input_find(in, "reply");
    const unsigned bits = section_byte(input_find(in, "form"), 0);
    const enum call_syntax syntax = section_byte(input_find(in, "model"), 0) % (CALLS_BARE + 1);
    struct service *s = fixture_service(syntax == CALLS_KIMI ? FIXTURE_KIMI : FIXTURE_TAGGED);
    struct reply_form form = {.syntax = syntax,
                              .channel = bits & 1 ? CHANNEL_REASONING : CHANNEL_CONTENT,
                              .may_think = bits & 2,
                              .json_content = bits & 4,
                              .must_call = bits & 8,
                              .tool_names = bits & 16 ? NULL : json_pack("{s:n}", "f")};
    struct buffer bytewise = parse(s, &form, reply, &single_bytes, bits & 32);
    struct buffer cut = parse(s, &form, reply, input_find(in, "cuts"), bits & 32);
    struct buffer whole = parse(s, &form, reply, NULL, bits & 32);
    REQUIRE(same_bytes(&bytewise, &cut) && same_bytes(&bytewise, &whole));
    buffer_free(&bytewise);
    buffer_free(&cut);
    buffer_free(&whole);
    reply_form_free(&form);
}
