#include "text/json_reader.h"

#include <errno.h>
#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "base/decimal.h"
#include "base/file.h"
#include "base/utf8.h"

enum { MAX_DEPTH = 256 };

static const char wide_number_key[] = "\xFF"; /* not UTF-8 */

static bool fail(struct json_reader *r, const char *fault)
{
    if (!r->fault)
        r->fault = r->at < r->length ? fault : "the text ends too soon";
    return false;
}

static char current(const struct json_reader *r)
{
    if (r->fault || r->at == r->length)
        return '\0';
    return r->text[r->at];
}

static bool take_char(struct json_reader *r, char c)
{
    const bool found = current(r) == c;
    r->at += found;
    return found;
}

static bool take_word(struct json_reader *r, const char *word)
{
    const size_t length = strlen(word);
    const bool found = r->length - r->at >= length && memcmp(r->text + r->at, word, length) == 0;
    r->at += found ? length : 0;
    return found;
}

char json_peek(struct json_reader *r)
{
    for (;; r->at++) {
        const char c = current(r);
        if (c != ' ' && c != '\n' && c != '\r' && c != '\t')
            return c;
    }
}

static bool take_mark(struct json_reader *r, char mark)
{
    return json_peek(r) == mark && take_char(r, mark);
}

/* The four hexadecimal digits at `at`, or -1. */
static int32_t hex_unit(const struct json_reader *r, size_t at)
{
    char digits[5] = {0};
    memcpy(digits, r->text + at, MIN(r->length - at, 4));
    return strspn(digits, "0123456789abcdefABCDEF") == 4 ? (int32_t)strtol(digits, NULL, 16) : -1;
}

/* The character for what follows a backslash, or -1. */
static int32_t take_escape(struct json_reader *r)
{
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    for (int i = 0; letters[i]; i++)
        if (take_char(r, letters[i]))
            return meanings[i];
    const int32_t unit = take_char(r, 'u') ? hex_unit(r, r->at) : -1;
    r->at += unit < 0 ? 0 : 4;
    if (unit < 0xD800 || unit >= 0xE000)
        return unit;
    const size_t end = r->at;
    const int32_t low = unit < 0xDC00 && take_word(r, "\\u") ? hex_unit(r, r->at) : -1;
    const bool paired = low >= 0xDC00 && low < 0xE000;
    r->at = paired ? r->at + 4 : end;
    return paired ? 0x10000 + ((unit - 0xD800) << 10) + (low - 0xDC00) : UNICODE_REPLACEMENT;
}

static bool stands_for_itself(const struct json_reader *r, char c)
{
    return c != '"' && c != '\\' && (r->lenient || (unsigned char)c >= ' ');
}

bool json_take_string(struct json_reader *r, struct buffer *out)
{
    if (!take_mark(r, '"'))
        return fail(r, "expected a string");
    if (out)
        buffer_truncate(out, 0);
    for (;;) {
        const size_t start = r->at;
        while (r->at < r->length && stands_for_itself(r, r->text[r->at]))
            r->at++;
        if (out)
            buffer_add(out, r->text + start, r->at - start);
        if (take_char(r, '"'))
            return true;
        if (!take_char(r, '\\'))
            return fail(r, "a control character in a string must be escaped");
        const int32_t c = take_escape(r);
        if (c < 0)
            return fail(r, "unknown escape in a string");
        if (out)
            utf8_add(out, c);
    }
}

static bool next_element(struct json_reader *r, size_t index, const char brackets[2])
{
    if (index == 0 && !take_mark(r, brackets[0]))
        return fail(r, brackets[0] == '{' ? "expected an object" : "expected an array");
    if (index == 0 && ++r->depth > MAX_DEPTH)
        return fail(r, "values are nested too deeply");
    if (take_mark(r, brackets[1])) {
        r->depth--;
        return false;
    }
    return index == 0 || take_mark(r, ',') || fail(r, "expected a comma or a closing bracket");
}

bool json_next_item(struct json_reader *r, size_t index)
{
    return next_element(r, index, "[]");
}

bool json_next_member(struct json_reader *r, size_t index, struct buffer *key)
{
    return next_element(r, index, "{}") && json_take_string(r, key) &&
           (take_mark(r, ':') || fail(r, "expected a colon"));
}

static bool take_digits(struct json_reader *r)
{
    const size_t start = r->at;
    while (current(r) >= '0' && current(r) <= '9')
        r->at++;
    return r->at > start;
}

static bool skip_number(struct json_reader *r)
{
    if (r->lenient && (take_word(r, "NaN") || take_word(r, "Infinity") || take_word(r, "-Infinity")))
        return true;
    take_char(r, '-');
    if (!take_char(r, '0') && !take_digits(r))
        return fail(r, "expected a value");
    if (take_char(r, '.') && !take_digits(r))
        return fail(r, "expected a digit");
    if (!take_char(r, 'e') && !take_char(r, 'E'))
        return true;
    if (!take_char(r, '+'))
        take_char(r, '-');
    return take_digits(r) || fail(r, "expected a digit");
}

bool json_skip_value(struct json_reader *r)
{
    switch (json_peek(r)) {
    case '"':
        return json_take_string(r, NULL);
    case '[':
        for (size_t i = 0; json_next_item(r, i); i++)
            json_skip_value(r);
        return !r->fault;
    case '{':
        for (size_t i = 0; json_next_member(r, i, NULL); i++)
            json_skip_value(r);
        return !r->fault;
    default:
        return !r->fault &&
               (take_word(r, "true") || take_word(r, "false") || take_word(r, "null") || skip_number(r));
    }
}

json_t *json_verbatim(const char *spelling)
{
    json_t *wrapper = json_object();
    json_object_set_new_nocheck(wrapper, wide_number_key, json_string(spelling));
    return wrapper;
}

const char *json_wide_number(const json_t *value)
{
    return json_string_value(json_object_get(value, wide_number_key));
}

static json_t *number_from(const char *spelling)
{
    char *end;
    errno = 0;
    const long long integer = strtoll(spelling, &end, 10);
    if (!*end)
        return errno ? json_verbatim(spelling) : json_integer(integer);
    const double real = decimal_read(spelling, NULL);
    if (isfinite(real))
        return json_real(real);
    if (isnan(real))
        return json_verbatim("NaN");
    return json_verbatim(real < 0 ? "-Infinity" : "Infinity");
}

static json_t *take_scalar(struct json_reader *r)
{
    const char first = json_peek(r);
    const size_t start = r->at;
    if (!json_skip_value(r))
        return NULL;
    if (first == 'n')
        return json_null();
    if (first == 't' || first == 'f')
        return json_boolean(first == 't');
    char *spelling = xstrndup(r->text + start, r->at - start);
    json_t *number = number_from(spelling);
    free(spelling);
    return number;
}

json_t *json_take_value(struct json_reader *r)
{
    struct buffer text = {0};
    json_t *value = NULL;
    switch (json_peek(r)) {
    case '"':
        json_take_string(r, &text);
        value = json_stringn_nocheck(buffer_text(&text), text.length);
        break;
    case '[':
        value = json_array();
        for (size_t i = 0; json_next_item(r, i); i++)
            json_array_append_new(value, json_take_value(r));
        break;
    case '{':
        value = json_object();
        for (size_t i = 0; json_next_member(r, i, &text); i++) {
            if (strlen(buffer_text(&text)) < text.length)
                fail(r, "a key may not hold U+0000");
            json_object_set_new_nocheck(value, buffer_text(&text), json_take_value(r));
        }
        break;
    default:
        value = take_scalar(r);
    }
    buffer_free(&text);
    if (!r->fault)
        return value;
    json_decref(value);
    return NULL;
}

bool json_reader_finish(struct json_reader *r, const char *what, struct error *err)
{
    json_peek(r);
    if (r->at < r->length)
        fail(r, "expected the end of the text");
    if (!r->fault)
        return true;
    size_t line = 1, column = 1;
    for (size_t i = 0; i < r->at; i++) {
        line += r->text[i] == '\n';
        column = r->text[i] == '\n' ? 1 : column + ((r->text[i] & 0xC0) != 0x80);
    }
    return error_set(err, ERR_INVALID, "%s is not valid JSON at line %zu, column %zu: %s", what, line, column,
                     r->fault);
}

json_t *json_parse_wide(const char *text, size_t length, const char *what, struct error *err)
{
    if (!json_skip_mark(&text, &length, what, err))
        return NULL;
    struct json_reader r = {.text = text, .length = length};
    const size_t n_valid = utf8_valid_length(text, length);
    if (n_valid < length) {
        r.at = n_valid;
        fail(&r, "the text is not UTF-8");
    }
    const bool is_object = json_peek(&r) == '{';
    json_t *value = json_take_value(&r);
    if (json_reader_finish(&r, what, err) &&
        (is_object || error_set(err, ERR_INVALID, "%s must hold a JSON object", what)))
        return value;
    json_decref(value);
    return NULL;
}

json_t *json_read_wide(const char *path, struct error *err)
{
    struct buffer text = {0};
    json_t *object = NULL;
    if (file_read_text(path, &text, err) && file_refuse_lfs_pointer(path, text.data, text.length, err))
        object = json_parse_wide(buffer_text(&text), text.length, path, err);
    buffer_free(&text);
    return object;
}
