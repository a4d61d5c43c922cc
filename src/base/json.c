#include "base/json.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/buffer.h"
#include "base/file.h"
#include "base/units.h"
#include "base/utf8.h"

bool json_skip_mark(const char **text, size_t *length, const char *what, struct error *err)
{
    const char *start = *text; /* JSON begins with ASCII, so without a mark one of two bytes is zero */
    if (*length >= 2 &&
        (!start[0] != !start[1] || memcmp(start, "\xFF\xFE", 2) == 0 || memcmp(start, "\xFE\xFF", 2) == 0))
        return error_set(err, ERR_INVALID, "%s is not UTF-8, but looks like UTF-16; send it as UTF-8", what);
    const size_t mark_length = utf8_mark_length(start, *length);
    if (mark_length) {
        *text += mark_length;
        *length -= mark_length;
    }
    return true;
}

json_t *json_parse_object(const char *text, size_t length, const char *what, struct error *err)
{
    if (!json_skip_mark(&text, &length, what, err))
        return NULL;
    json_error_t fault;
    json_t *value = json_loadb(text, length, JSON_ALLOW_NUL | JSON_DECODE_ANY, &fault);
    if (json_is_object(value))
        return value;
    if (value)
        error_set(err, ERR_INVALID, "%s must hold a JSON object", what);
    else
        error_set(err, ERR_INVALID, "%s is not valid JSON at line %d, column %d: %s", what, fault.line,
                  fault.column, fault.text);
    json_decref(value);
    return NULL;
}

json_t *json_read_object(const char *path, struct error *err)
{
    struct buffer text = {0};
    json_t *object = NULL;
    if (file_read_text(path, &text, err) && file_refuse_lfs_pointer(path, text.data, text.length, err))
        object = json_parse_object(text.data, text.length, file_display_name(path), err);
    buffer_free(&text);
    return object;
}

json_t *json_member(const json_t *object, const char *key)
{
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

bool json_is_text(const json_t *value, const char *text)
{
    return json_is_string(value) && json_string_length(value) == strlen(text) &&
           strcmp(json_string_value(value), text) == 0;
}

json_t *json_ids(const struct id_list *list)
{
    json_t *array = json_array();
    for (size_t i = 0; i < list->count; i++)
        json_array_append_new(array, json_integer(list->ids[i]));
    return array;
}

json_t *json_text(const struct buffer *text)
{
    return json_stringn(buffer_text(text), text->length);
}

void json_field_fail(const struct json_fields *f, const char *key, const char *format, ...)
{
    if (!*f->ok)
        return;
    char problem[sizeof f->err->message];
    va_list args;
    va_start(args, format);
    vsnprintf(problem, sizeof problem, format, args);
    va_end(args);
    *f->ok = error_set(f->err, f->code, "%s%s %s", f->path, key, problem);
}

bool json_field_require(const struct json_fields *f, const char *key)
{
    const bool present = json_member(f->object, key) != NULL;
    if (!present)
        json_field_fail(f, key, "is missing");
    return present;
}

/* The field's value, or NULL where the fallback applies. */
static const json_t *field(const struct json_fields *f, const char *key)
{
    return *f->ok ? json_member(f->object, key) : NULL;
}

int64_t json_field_int(const struct json_fields *f, const char *key, int64_t fallback, int64_t min,
                       int64_t max)
{
    const json_t *value = field(f, key);
    if (!value)
        return fallback;
    const double real = json_real_value(value);
    if (json_is_integer(value) || (json_is_real(value) && real == floor(real) && fabs(real) < 0x1p53)) {
        const int64_t number = json_is_integer(value) ? json_integer_value(value) : (int64_t)real;
        if (number >= min && number <= max)
            return number;
    }
    json_field_fail(f, key, "must be a whole number from %" PRId64 " to %" PRId64, min, max);
    return fallback;
}

double json_field_number(const struct json_fields *f, const char *key, double fallback, double min,
                         double max)
{
    const json_t *value = field(f, key);
    if (json_is_number(value) && json_number_value(value) >= min && json_number_value(value) <= max)
        return json_number_value(value);
    if (value)
        json_field_fail(f, key, "must be a number from %g to %g", min, max);
    return fallback;
}

bool json_field_bool(const struct json_fields *f, const char *key, bool fallback)
{
    const json_t *value = field(f, key);
    if (json_is_boolean(value))
        return json_is_true(value);
    if (value)
        json_field_fail(f, key, "must be true or false");
    return fallback;
}

static const json_t *field_of_type(const struct json_fields *f, const char *key, json_type type,
                                   const char *name)
{
    const json_t *value = field(f, key);
    if (!value || json_typeof(value) == type)
        return value;
    json_field_fail(f, key, "must be %s", name);
    return NULL;
}

const char *json_field_string(const struct json_fields *f, const char *key, const char *fallback)
{
    const json_t *value = field_of_type(f, key, JSON_STRING, "a string");
    return value ? json_string_value(value) : fallback;
}

const json_t *json_field_array(const struct json_fields *f, const char *key)
{
    return field_of_type(f, key, JSON_ARRAY, "an array");
}

struct json_fields json_field_object(const struct json_fields *f, const char *key)
{
    struct json_fields inner = *f;
    inner.object = field_of_type(f, key, JSON_OBJECT, "an object");
    const size_t used = strlen(inner.path);
    snprintf(inner.path + used, sizeof inner.path - used, "%s.", key);
    return inner;
}

struct json_fields json_field_item(const struct json_fields *f, const char *key, size_t index)
{
    char name[64];
    snprintf(name, sizeof name, "%s[%zu]", key, index);
    struct json_fields inner = *f;
    inner.object = json_array_get(json_field_array(f, key), index);
    if (!json_is_object(inner.object)) {
        json_field_fail(f, name, "must be an object");
        inner.object = NULL;
    }
    const size_t used = strlen(inner.path);
    snprintf(inner.path + used, sizeof inner.path - used, "%s.", name);
    return inner;
}

int json_field_choice(const struct json_fields *f, const char *key, int fallback, const char *const *choices)
{
    const json_t *value = field_of_type(f, key, JSON_STRING, "a string");
    if (!value)
        return fallback;
    for (int i = 0; choices[i]; i++)
        if (json_is_text(value, choices[i]))
            return i;
    struct buffer list = {0};
    for (int i = 0; choices[i]; i++)
        buffer_printf(&list, "%s\"%s\"", i ? ", " : "", choices[i]);
    json_field_fail(f, key, "is \"%.80s\", but cairn knows only %s", json_string_value(value),
                    buffer_text(&list));
    buffer_free(&list);
    return fallback;
}

uint64_t json_field_size(const struct json_fields *f, const char *key, uint64_t fallback)
{
    if (json_is_number(json_member(f->object, key)))
        return (uint64_t)json_field_int(f, key, 0, 1, INT64_MAX);
    const char *text = json_field_string(f, key, NULL);
    uint64_t size_bytes = fallback;
    if (text && (!parse_bytes(text, &size_bytes) || size_bytes == 0))
        json_field_fail(f, key, "is \"%.80s\", but must be a size such as 512M, 6G or 1.5T", text);
    return size_bytes;
}
