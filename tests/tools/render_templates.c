/* Reads {"cases": [{"template", "trusted", "untrusted"}...]} from standard input. For each case, prints a
 * line of JSON: {"text", "marks"} with a digit for each byte, or {"error", "compiled"}. */
#include <stdio.h>

#include "text/template.h"

static json_t *run_case(const json_t *c)
{
    const json_t *source = json_member(c, "template");
    struct error err;
    struct rendered out = {0};
    json_t *result;
    struct template *t = template_compile(json_string_value(source), json_string_length(source), &err);
    if (t && template_render(t, json_member(c, "trusted"), json_member(c, "untrusted"), &out, &err)) {
        for (size_t i = 0; i < out.foreign.length; i++)
            out.foreign.data[i] += '0';
        result = json_pack("{s:s%, s:s}", "text", out.text.data, out.text.length, "marks", out.foreign.data);
    } else {
        result = json_pack("{s:s, s:b}", "error", err.message, "compiled", t != NULL);
    }
    rendered_free(&out);
    template_free(t);
    return result;
}

int main(void)
{
    struct error err;
    json_t *input = json_read_object("-", &err);
    if (!input) {
        fprintf(stderr, "%s\n", err.message);
        return 1;
    }
    const json_t *cases = json_member(input, "cases");
    for (size_t i = 0; i < json_array_size(cases); i++) {
        json_t *result = run_case(json_array_get(cases, i));
        json_dumpf(result, stdout, JSON_ENSURE_ASCII);
        putchar('\n');
        json_decref(result);
    }
    json_decref(input);
    return 0;
}
