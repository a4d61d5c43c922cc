/* A worker's "stream", as the gateway relays it: whole, and in the pieces of "cuts". Both must pass on the
 * same bytes and learn the same. The byte "api" gives the protocol, and whether the HTTP ended properly. */
#include "gateway/reply.h"
#include "invariants.h"

struct relayed {
    struct reply reply;
    struct buffer out;
    bool is_whole;
};

static struct relayed relay(const struct section *stream, const struct section *cuts, uint8_t api)
{
    struct relayed r = {.reply.api = api % 4};
    struct buffer pending = {0};
    for (size_t at = 0, i = 0, length; at < stream->length; at += length) {
        length = section_piece(cuts, i++, stream->length - at);
        buffer_add(&pending, stream->data + at, length);
        reply_sift(&r.reply, &pending, &r.out);
    }
    r.is_whole = reply_end_stream(&r.reply, &pending, &r.out, api & 4);
    buffer_free(&pending);
    return r;
}

static void check_figures(const struct figures *f)
{
    const struct figures_text text = figures_format(f);
    struct figures again;
    REQUIRE(f->prompt_tokens >= 0 && f->cached_tokens >= 0 && f->generated_tokens >= 0);
    REQUIRE(figures_parse(text.text, strlen(text.text), &again));
    REQUIRE(again.status == f->status && again.generated_tokens == f->generated_tokens);
}

void fuzz(const struct input *in)
{
    const struct section *stream = input_find(in, "stream");
    const uint8_t api = section_byte(input_find(in, "api"), 0);
    struct relayed a = relay(stream, NULL, api), b = relay(stream, input_find(in, "cuts"), api);
    REQUIRE(same_bytes(&a.out, &b.out) && a.is_whole == b.is_whole);
    REQUIRE(a.reply.n_deltas == b.reply.n_deltas && a.reply.has_error == b.reply.has_error);
    REQUIRE(strcmp(figures_format(&a.reply.figures).text, figures_format(&b.reply.figures).text) == 0);
    REQUIRE(strcmp(a.reply.response_id, b.reply.response_id) == 0);
    check_figures(&a.reply.figures);
    fuzz_got_through |= a.is_whole && a.reply.n_deltas > 0;

    buffer_truncate(&a.out, 0);
    reply_add_error(&a.reply, &a.out, DIALECT_OPENAI, 502, "the worker has failed", "request");
    require_events(&a.out);

    struct reply unstreamed = {.api = api % 4};
    buffer_truncate(&b.out, 0);
    buffer_add(&b.out, stream->data, stream->length);
    reply_read_body(&unstreamed, &b.out);
    check_figures(&unstreamed.figures);
    buffer_free(&a.out);
    buffer_free(&b.out);
}
