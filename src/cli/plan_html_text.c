#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/units.h"
#include "base/utf8.h"
#include "cli/plan_html_parts.h"

void html_add_text(struct buffer *out, const char *text)
{
    struct buffer printable = {0};
    utf8_add_printable(&printable, text, strlen(text));
    for (const char *c = buffer_text(&printable); *c; c++) {
        const char *entity = *c == '&'   ? "&amp;"
                             : *c == '<' ? "&lt;"
                             : *c == '>' ? "&gt;"
                             : *c == '"' ? "&quot;"
                                         : NULL;
        buffer_add(out, entity ? entity : c, entity ? strlen(entity) : 1);
    }
    buffer_free(&printable);
}

void html_add_name(struct buffer *out, const char *key)
{
    const size_t start = out->length;
    html_add_text(out, key);
    for (size_t i = start; i < out->length; i++)
        if (out->data[i] == '_')
            out->data[i] = ' ';
}

struct figure as_count(double value)
{
    char digits[24];
    const int n = snprintf(digits, sizeof digits, "%.0f", fmin(fmax(value, 0), 1e18));
    struct figure out = {0};
    for (int from = 0, to = 0; from < n; from++) {
        if (from && (n - from) % 3 == 0)
            out.text[to++] = ',';
        out.text[to++] = digits[from];
    }
    return out;
}

struct figure as_rate(double value)
{
    if (value >= 999.5)
        return as_count(value);
    struct figure out;
    snprintf(out.text, sizeof out.text, "%.3g", value);
    return out;
}

struct figure as_time(double value)
{
    const int unit = value >= 0.9995 ? 0 : value >= 0.0009995 ? 1 : 2;
    struct figure out;
    snprintf(out.text, sizeof out.text, "%.30s %s", as_rate(value * pow(1000, unit)).text,
             (const char *[]){"s", "ms", "µs"}[unit]);
    return out;
}

struct figure as_bytes(double value)
{
    struct figure out;
    snprintf(out.text, sizeof out.text, "%s", format_bytes((uint64_t)fmin(fmax(value, 0), 1e18)).text);
    return out;
}

void html_add_plan_name(struct buffer *out, const json_t *plan)
{
    const json_t *prefill = json_member(plan, "prefill"), *decode = json_member(plan, "decode");
    if (prefill) {
        buffer_printf(out, "prefill on %s, ", as_count(number_of(prefill, "devices")).text);
        html_add_plan_name(out, prefill);
        buffer_printf(out, "; decode on %s, ", as_count(number_of(decode, "devices")).text);
        html_add_plan_name(out, decode);
    } else if (*text_of(plan, "flags")) {
        buffer_add_text(out, "<code>");
        html_add_text(out, text_of(plan, "flags"));
        buffer_add_text(out, "</code>");
    } else {
        buffer_add_text(out, "one rank");
    }
}
