#include "text/json_writer.h"

#include <string.h>

#include "base/alloc.h"
#include "text/json_reader.h"
#include "text/python_number.h"

void json_add_string(struct buffer *out, const char *text, size_t length)
{
    static const char escaped[] = "\"\\\b\f\n\r\t", letters[] = "\"\\bfnrt";
    buffer_add_char(out, '"');
    for (size_t i = 0; i < length; i++) {
        const char *found = memchr(escaped, text[i], sizeof escaped - 1);
        if (found)
            buffer_printf(out, "\\%c", letters[found - escaped]);
        else if ((unsigned char)text[i] < ' ')
            buffer_printf(out, "\\u%04x", (unsigned)text[i]);
        else
            buffer_add_char(out, text[i]);
    }
    buffer_add_char(out, '"');
}

static void add_mark(struct buffer *out, char mark, enum json_style style)
{
    buffer_add_char(out, mark);
    if (style == JSON_STYLE_SPACED)
        buffer_add_char(out, ' ');
}

static void add_array(struct buffer *out, const json_t *array, enum json_style style)
{
    buffer_add_char(out, '[');
    for (size_t i = 0; i < json_array_size(array); i++) {
        if (i > 0)
            add_mark(out, ',', style);
        json_add_value(out, json_array_get(array, i), style);
    }
    buffer_add_char(out, ']');
}

/* Byte order in UTF-8 is code point order, which is Python's. */
static int compare_keys(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static void add_object(struct buffer *out, const json_t *object, enum json_style style)
{
    const char **keys = xcalloc(json_object_size(object), sizeof *keys);
    size_t count = 0;
    const char *key;
    const json_t *member;
    json_object_foreach ((json_t *)object, key, member)
        keys[count++] = key;
    if (style == JSON_STYLE_SORTED_COMPACT)
        qsort(keys, count, sizeof *keys, compare_keys);
    buffer_add_char(out, '{');
    for (size_t i = 0; i < count; i++) {
        if (i > 0)
            add_mark(out, ',', style);
        json_add_string(out, keys[i], strlen(keys[i]));
        add_mark(out, ':', style);
        json_add_value(out, json_object_get(object, keys[i]), style);
    }
    buffer_add_char(out, '}');
    free(keys);
}

static const char *portable_spelling(const char *wide)
{
    return strcmp(wide, "Infinity") == 0 ? "1e999" : strcmp(wide, "-Infinity") == 0 ? "-1e999" : wide;
}

void json_add_value(struct buffer *out, const json_t *value, enum json_style style)
{
    const char *wide = json_wide_number(value);
    if (wide)
        buffer_add_text(out, style == JSON_STYLE_PORTABLE ? portable_spelling(wide) : wide);
    else if (json_is_object(value))
        add_object(out, value, style);
    else if (json_is_array(value))
        add_array(out, value, style);
    else if (json_is_string(value))
        json_add_string(out, json_string_value(value), json_string_length(value));
    else if (json_is_integer(value))
        buffer_printf(out, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    else if (json_is_real(value))
        python_add_float(out, json_real_value(value));
    else if (json_is_boolean(value))
        buffer_add_text(out, json_is_true(value) ? "true" : "false");
    else
        buffer_add_text(out, "null");
}
