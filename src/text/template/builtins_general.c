/* Global functions, and the filters that convert a value. */
#include <errno.h>
#include <math.h>
#include <string.h>
#include <time.h>

#include "base/alloc.h"
#include "base/decimal.h"
#include "base/utf8.h"
#include "text/template/builtins.h"
#include "text/template/operators.h"

enum {
    MAX_RANGE = 100000, /* as in Jinja's sandbox */
    MAX_MESSAGE_CHARACTERS = 200,
    MAX_DATE_BYTES = 256,
};

static struct value range(const struct call *c)
{
    const int64_t first = value_need_integer(c->vm, c->args[0]);
    const int64_t stop = c->given[1] ? value_need_integer(c->vm, c->args[1]) : first;
    const int64_t step = c->given[2] ? value_need_integer(c->vm, c->args[2]) : 1;
    if (step == 0)
        return value_fail(c->vm, "the step of a range is zero");
    struct value numbers = EMPTY(VALUE_LIST);
    for (int64_t i = c->given[1] ? first : 0; (step > 0 ? i < stop : i > stop) && !c->vm->failed;) {
        if (numbers.length == MAX_RANGE)
            vm_fail_as(c->vm, ERR_NO_ROOM, "a range has more than %d numbers", MAX_RANGE);
        list_add(c->vm, &numbers, value_int(i));
        if (__builtin_add_overflow(i, step, &i))
            break;
    }
    return numbers;
}

static void add_pairs(struct vm *vm, struct value dict, struct value source)
{
    const struct value pairs = source.kind == VALUE_DICT ? dict_pairs(vm, source) : value_items(vm, source);
    for (size_t i = 0; i < pairs.length && !vm->failed; i++) {
        const struct value pair = value_items(vm, list_at(pairs, i));
        if (pair.length == 2)
            dict_set(vm, dict, list_at(pair, 0), list_at(pair, 1));
        else
            vm_fail(vm, "a dict is made of pairs, not of %zu items at a time", pair.length);
    }
}

static struct value make_dict(const struct call *c)
{
    const struct value dict = value_new(c->vm, c->variant);
    for (size_t i = 0; i < c->values.length; i++) {
        if (list_at(c->names, i).kind == VALUE_NONE)
            add_pairs(c->vm, dict, list_at(c->values, i));
        else
            dict_set(c->vm, dict, list_at(c->names, i), list_at(c->values, i));
    }
    return dict;
}

/* The message may quote a client, so it is cut short and made one harmless line. */
static struct value raise_exception(const struct call *c)
{
    const struct value message = value_to_string(c->vm, c->args[0]);
    struct buffer line = {0};
    utf8_add_printable(&line, string_bytes(message), string_offset(c->vm, message, MAX_MESSAGE_CHARACTERS));
    for (size_t i = 0; i < line.length; i++)
        if (line.data[i] == '\n')
            line.data[i] = ' ';
    vm_fail(c->vm, "%s", buffer_text(&line));
    buffer_free(&line);
    return UNDEFINED;
}

static struct value strftime_now(const struct call *c)
{
    const struct value format = value_need_string(c->vm, c->args[0]);
    const time_t seconds = time(NULL);
    struct tm now;
    localtime_r(&seconds, &now);
    char *pattern = xstrndup(string_bytes(format), format.length);
    char date[MAX_DATE_BYTES];
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral" /* no pattern makes strftime read further arguments */
    const size_t length = strftime(date, sizeof date, pattern, &now);
#pragma GCC diagnostic pop
    free(pattern);
    if (length == 0 && format.length > 0)
        return value_fail(c->vm, "the date of 'strftime_now' is longer than %d bytes", MAX_DATE_BYTES - 1);
    return string_from(c->vm, date, length, string_any_foreign(c->vm, format));
}

static struct value or_default(const struct call *c)
{
    const bool lacking =
        c->subject.kind == VALUE_UNDEFINED || (value_is_true(c->args[1]) && !value_is_true(c->subject));
    return !lacking ? c->subject : c->given[0] ? c->args[0] : EMPTY(VALUE_STRING);
}

static struct value absolute(const struct call *c)
{
    if (!value_is_number(c->subject))
        return value_reject(c->vm, c->subject, "a number");
    return value_operate(c->vm, OP_MULTIPLY, c->subject, value_int(signbit(value_real(c->subject)) ? -1 : 1));
}

/* The decimal number that the string spells, or none. */
static struct value parse_number(struct vm *vm, struct value s)
{
    s = string_strip(vm, s, NONE, SIDE_BOTH);
    if (s.length == 0 || !vm_spend_bytes(vm, s.length))
        return NONE;
    char *text = xstrndup(string_bytes(s), s.length), *end;
    errno = 0;
    struct value number = value_int(strtoll(text, &end, 10));
    if (end != text + s.length || errno)
        number = value_float(decimal_read(text, &end));
    if (end != text + s.length || strpbrk(text, "xX("))
        number = NONE;
    free(text);
    return value_marked(number, string_any_foreign(vm, s));
}

static struct value to_number(const struct call *c)
{
    const bool whole = c->variant == VALUE_INT;
    const struct value v = c->subject.kind == VALUE_STRING ? parse_number(c->vm, c->subject) : c->subject;
    if (v.kind == VALUE_UNDEFINED)
        return value_reject(c->vm, v, "a number");
    if (!value_is_number(v) || (whole && isnan(value_real(v))))
        return c->given[0] ? c->args[0] : whole ? value_int(0) : value_float(0);
    if (!whole)
        return value_marked(value_float(value_real(v)), v.foreign);
    if (v.kind == VALUE_FLOAT && fabs(v.real) >= 0x1p63)
        return value_fail(c->vm, "an integer does not fit in 64 bits");
    return value_marked(value_int(v.kind == VALUE_FLOAT ? (int64_t)v.real : v.integer), v.foreign);
}

/* The filter of transformers, which is Python's json.dumps. Jinja's own would escape HTML. */
static struct value tojson(const struct call *c)
{
    struct vm *vm = c->vm;
    const bool one_line = c->args[1].kind == VALUE_NONE;
    struct json_style style = {
        .ascii = value_is_true(c->args[0]),
        .indent = one_line ? NONE : string_indentation(vm, c->args[1]),
        .comma = string_from(vm, ", ", one_line ? 2 : 1, false),
        .colon = string_from(vm, ": ", 2, false),
        .sort_keys = value_is_true(c->args[3]),
    };
    if (c->args[2].kind != VALUE_NONE) {
        const struct value separators = value_items(vm, c->args[2]);
        if (separators.length != 2)
            return value_fail(vm, "'tojson' needs two separators");
        style.comma = value_need_string(vm, list_at(separators, 0));
        style.colon = value_need_string(vm, list_at(separators, 1));
    }
    return value_to_json(vm, c->subject, &style);
}

const struct builtin general_builtins[] = {
    {"abs", absolute, .roles = ROLE_FILTER},
    {"d", or_default, ROLE_FILTER, .parameters = {"default_value", "boolean"}},
    {"default", or_default, ROLE_FILTER, .parameters = {"default_value", "boolean"}},
    {"dict", make_dict, ROLE_FUNCTION, VALUE_DICT, .variadic = true},
    {"float", to_number, ROLE_FILTER, VALUE_FLOAT, .parameters = {"default"}},
    {"int", to_number, ROLE_FILTER, VALUE_INT, .parameters = {"default"}},
    {"namespace", make_dict, ROLE_FUNCTION, VALUE_NAMESPACE, .variadic = true},
    {"raise_exception", raise_exception, ROLE_FUNCTION, .parameters = {"message"}, .n_required = 1},
    {"range", range, ROLE_FUNCTION, .parameters = {"start", "stop", "step"}, .n_required = 1},
    {"strftime_now", strftime_now, ROLE_FUNCTION, .parameters = {"format"}, .n_required = 1},
    {"tojson", tojson, ROLE_FILTER, .parameters = {"ensure_ascii", "indent", "separators", "sort_keys"}},
    {0},
};
