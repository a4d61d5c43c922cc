/* The section "template", rendered with the object "variables". Who wrote them changes the marks, but never
 * the text. */
#include "invariants.h"
#include "text/json_reader.h"
#include "text/template.h"

static void check_rendering(const struct template *t, const json_t *variables, bool reads_clock)
{
    struct error err = {0};
    struct rendered trusted = {0}, untrusted = {0};
    if (succeeded(template_render(t, variables, NULL, &trusted, &err), &err) &&
        succeeded(template_render(t, NULL, variables, &untrusted, &err), &err)) {
        REQUIRE(is_utf8(trusted.text.data, trusted.text.length));
        REQUIRE(reads_clock || same_bytes(&trusted.text, &untrusted.text));
        REQUIRE(trusted.foreign.length == trusted.text.length);
        REQUIRE(untrusted.foreign.length == untrusted.text.length);
        REQUIRE(!memchr(buffer_text(&trusted.foreign), 1, trusted.foreign.length));
        fuzz_got_through = true;
    }
    REQUIRE(err.code == ERR_NONE || err.code == ERR_INVALID || err.code == ERR_NO_ROOM);
    rendered_free(&trusted);
    rendered_free(&untrusted);
}

void fuzz(const struct input *in)
{
    const struct section *source = input_find(in, "template"), *text = input_find(in, "variables");
    struct error err = {0};
    struct template *t = template_compile(source->data, source->length, &err);
    if (!succeeded(t, &err))
        return;
    json_t *variables = json_parse_wide(text->data, text->length, "variables", &err);
    check_rendering(t, variables, memmem(source->data, source->length, "strftime", strlen("strftime")));
    json_decref(variables);
    template_free(t);
}
