/* A file in any encoding, through our reader and writer of JSON. They must agree with Jansson, and what is
 * written must read back. */
#include "base/file.h"
#include "invariants.h"
#include "text/json_reader.h"
#include "text/json_writer.h"

static void check_writing(const json_t *value, enum json_style style)
{
    struct error err;
    struct buffer first = {0}, second = {0};
    json_add_value(&first, value, style);
    struct json_reader r = {.text = first.data, .length = first.length, .lenient = true};
    json_t *again = json_take_value(&r);
    REQUIRE(json_reader_finish(&r, "text", &err));
    json_add_value(&second, again, style);
    REQUIRE(same_bytes(&first, &second));
    json_decref(again);
    buffer_free(&first);
    buffer_free(&second);
}

static void check_text(const struct buffer *text)
{
    struct error err = {0};
    struct json_reader reader = {.text = buffer_text(text), .length = text->length}, skipper = reader;
    json_t *ours = json_take_value(&reader);
    json_skip_value(&skipper);
    const bool ok = succeeded(json_reader_finish(&reader, "text", &err), &err);
    const bool has_nul_key = !ok && strstr(err.message, "U+0000"); /* which is JSON, but fits in no tree */
    REQUIRE(has_nul_key || json_reader_finish(&skipper, "text", &err) == ok);
    if (ok) {
        json_decref(require_json(text->data, text->length, 0));
        json_t *theirs = json_loadb(text->data, text->length, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
        REQUIRE(!theirs || json_equal(ours, theirs));
        json_decref(theirs);
        check_writing(ours, JSON_STYLE_SPACED);
        check_writing(ours, JSON_STYLE_SORTED_COMPACT);
        fuzz_got_through = true;
    }
    json_decref(ours);
}

void fuzz(const struct input *in)
{
    struct error err = {0};
    struct buffer raw = {0}, text = {0};
    buffer_add(&raw, in->sections[0].data, in->sections[0].length);
    if (succeeded(file_decode_text("file", &raw, &text, &err), &err)) {
        REQUIRE(is_utf8(text.data, text.length));
        check_text(&text);
    }
    buffer_free(&raw);
    buffer_free(&text);
}
