#include "plan/hardware/units.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/alloc.h"
#include "base/path.h"
#include "base/units.h"
#include "base/utf8.h"

enum { MOST_TYPED_BYTES = 48 };

static const struct {
    const char *example;
    double least, most;
} kinds[] = {
    [QUANTITY_SIZE] = {"a size such as \"64 GiB\" or \"141 GB\"", 1e6, 1e15},
    [QUANTITY_BANDWIDTH] = {"a rate such as \"1.6 TB/s\" (bytes) or \"400 Gb/s\" (bits)", 1e6, 1e15},
    [QUANTITY_COMPUTE] = {"a rate such as \"353.9 TFLOPS\" or \"752 TOPS\"", 1e6, 1e19},
    [QUANTITY_TIME] = {"a time such as \"0.5 us\" or \"2 ms\"", 0, 0.1},
};

/* Data sheets have several kinds of space, and two letters for "micro". */
static void add_plainly(struct buffer *out, const char *text, size_t length)
{
    for (size_t at = 0; at < length;) {
        const int32_t c = utf8_next(text, length, &at);
        if (c == 0xB5 || c == 0x3BC)
            buffer_add_char(out, 'u');
        else if (c != ' ' && c != '\t' && c != 0xA0 && c != 0x2009 && c != 0x202F)
            buffer_add_char(out, (char)(c > 0 && c < 0x80 ? c : '?'));
    }
}

static bool cut_suffix(struct buffer *text, const char *suffix)
{
    const size_t n = strlen(suffix);
    const bool has = text->length > n && strcasecmp(text->data + text->length - n, suffix) == 0;
    if (has)
        buffer_truncate(text, text->length - n);
    return has;
}

/* Each of these gives NaN for a text that it cannot read. */
static double parse_size(const char *text)
{
    uint64_t size_bytes;
    return parse_bytes(text, &size_bytes) ? (double)size_bytes : NAN;
}

/* "Gb/s" and "gbps" are bits, and "GB/s" is bytes. "gb/s" and "400G" could be either, so they are refused. */
static double parse_bandwidth(struct buffer *text)
{
    const bool is_bps = path_has_suffix(text->data, "bps");
    if (!cut_suffix(text, "/s") && !cut_suffix(text, "/sec"))
        cut_suffix(text, "ps");
    const bool ends_in_b = text->length > 1 && path_has_suffix(text->data, "b");
    const bool has_no_unit = !strpbrk(text->data, "Bb") && strpbrk(text->data, "KMGTPkmgtp");
    if (has_no_unit || (ends_in_b && !is_bps && !strpbrk(text->data, "KMGTP")))
        return NAN;
    if (!(ends_in_b ? cut_suffix(text, "b") : cut_suffix(text, "bit") || cut_suffix(text, "bits")))
        return parse_size(text->data);
    buffer_add_char(text, 'B');
    return parse_size(text->data) / 8;
}

struct unit {
    const char *name;
    double value;
};

static double parse_scaled(const char *text, const struct unit *units)
{
    char *unit;
    const double number = strtod(text, &unit);
    for (; unit != text && units->name; units++)
        if (strcasecmp(unit, units->name) == 0)
            return number * units->value;
    return NAN;
}

static double parse_compute(struct buffer *text)
{
    static const struct unit prefixes[] = {{"", 1}, {"M", 1e6}, {"G", 1e9}, {"T", 1e12}, {"P", 1e15}, {0}};
    static const char *const names[] = {"FLOPS", "FLOP", "OPS", "OP"};
    cut_suffix(text, "/s");
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (cut_suffix(text, names[i]))
            break;
    return parse_scaled(text->data, prefixes);
}

static double parse(enum quantity kind, const char *typed, size_t length)
{
    static const struct unit times[] = {{"", 1}, {"s", 1}, {"ms", 1e-3}, {"us", 1e-6}, {"ns", 1e-9}, {0}};
    struct buffer text = {0};
    add_plainly(&text, typed, length);
    const double value = !text.length                 ? NAN
                         : kind == QUANTITY_SIZE      ? parse_size(text.data)
                         : kind == QUANTITY_BANDWIDTH ? parse_bandwidth(&text)
                         : kind == QUANTITY_COMPUTE   ? parse_compute(&text)
                                                      : parse_scaled(text.data, times);
    buffer_free(&text);
    return value;
}

double quantity_field(const struct json_fields *f, const char *key, enum quantity kind, double fallback)
{
    const json_t *value = json_member(f->object, key);
    if (!value || !*f->ok)
        return fallback;
    const double number = json_is_number(value) ? json_number_value(value)
                          : json_is_string(value)
                              ? parse(kind, json_string_value(value), json_string_length(value))
                              : NAN;
    if (number >= kinds[kind].least && number <= kinds[kind].most)
        return number;
    char *typed = json_dumps(value, JSON_ENCODE_ANY | JSON_COMPACT | JSON_REAL_PRECISION(12));
    json_field_fail(f, key, "is %.*s, but must be %s, from %s to %s",
                    (int)utf8_valid_length(typed, MIN(strlen(typed), MOST_TYPED_BYTES)), typed,
                    kinds[kind].example, quantity_format(kind, kinds[kind].least).text,
                    quantity_format(kind, kinds[kind].most).text);
    free(typed);
    return fallback;
}

/* In the first of the units, which fall in size, of which the value has at least one. */
static struct quantity_text format_in(double value, const struct unit *units)
{
    while (units[1].name && value < units->value)
        units++;
    struct quantity_text out;
    snprintf(out.text, sizeof out.text, "%.6g %s", value / units->value, units->name);
    return out;
}

static struct quantity_text format_size(double size_bytes)
{
    static const struct unit binary[] = {{"GiB", 0x1p30}, {"MiB", 0x1p20}, {0}};
    static const struct unit decimal[] = {{"PB", 1e15}, {"TB", 1e12}, {"GB", 1e9}, {"MB", 1e6}, {0}};
    struct quantity_text out = format_in(size_bytes, decimal);
    if (parse_size(out.text) != size_bytes)
        out = format_in(size_bytes, binary);
    if (parse_size(out.text) != size_bytes)
        snprintf(out.text, sizeof out.text, "%.0f B", size_bytes);
    return out;
}

struct quantity_text quantity_format(enum quantity kind, double value)
{
    static const struct unit units[][5] = {
        [QUANTITY_BANDWIDTH] = {{"PB/s", 1e15}, {"TB/s", 1e12}, {"GB/s", 1e9}, {"MB/s", 1e6}},
        [QUANTITY_COMPUTE] = {{"TFLOPS", 1e12}, {"GFLOPS", 1e9}, {"MFLOPS", 1e6}},
        [QUANTITY_TIME] = {{"ms", 1e-3}, {"us", 1e-6}},
    };
    return kind == QUANTITY_SIZE ? format_size(value) : format_in(value, units[kind]);
}
