/* Filters and methods on strings. A filter prints any other subject first. */
#include <string.h>

#include "base/alloc.h"
#include "text/template/builtins.h"

static struct value subject(const struct call *c)
{
    return value_to_string(c->vm, c->subject);
}

static struct value string_or_none(const struct call *c, int i)
{
    return c->args[i].kind == VALUE_NONE ? NONE : value_need_string(c->vm, c->args[i]);
}

/* How often to split or to replace. */
static int64_t limit(const struct call *c, int i)
{
    const int64_t count = c->args[i].kind == VALUE_NONE ? -1 : value_need_integer(c->vm, c->args[i]);
    return count < 0 ? INT64_MAX : count;
}

static struct value recase(const struct call *c)
{
    return string_recased(c->vm, subject(c), c->variant);
}

static struct value strip(const struct call *c)
{
    return string_strip(c->vm, subject(c), string_or_none(c, 0), c->variant);
}

static struct value has_affix(const struct call *c)
{
    const struct value s = c->subject;
    const struct value choices = c->args[0].kind == VALUE_TUPLE ? c->args[0] : c->values;
    for (size_t i = 0; i < choices.length && vm_spend(c->vm, 1); i++) {
        const struct value affix = value_need_string(c->vm, list_at(choices, i));
        const size_t length = MIN(affix.length, s.length);
        const size_t start = c->variant == SIDE_LEFT ? 0 : s.length - length;
        if (value_equal(c->vm, value_view(s, start, start + length), affix))
            return value_bool(true);
    }
    return value_bool(false);
}

static struct value remove_affix(const struct call *c)
{
    const struct value s = c->subject;
    const size_t length = value_need_string(c->vm, c->args[0]).length;
    if (!value_is_true(has_affix(c)))
        return s;
    return c->variant == SIDE_LEFT ? value_view(s, length, s.length) : value_view(s, 0, s.length - length);
}

static struct value split_on_space(struct vm *vm, struct value s, int64_t n_splits)
{
    struct value words = EMPTY(VALUE_LIST);
    for (; !vm->failed; n_splits--) {
        s = string_strip(vm, s, NONE, SIDE_LEFT);
        if (s.length == 0)
            break;
        size_t end = n_splits > 0 ? 0 : s.length;
        for (size_t at = end; at < s.length && !char_is_space(string_next(s, &at));)
            end = at;
        vm_spend_bytes(vm, end);
        list_add(vm, &words, value_view(s, 0, end));
        s = value_view(s, end, s.length);
    }
    return words;
}

/* An empty separator is found before each character and after the last, as `replace` needs it. */
static struct value split_on(struct vm *vm, struct value s, struct value separator, int64_t n_splits)
{
    struct value parts = EMPTY(VALUE_LIST);
    size_t start = 0;
    for (size_t at = 0; n_splits > 0 && string_find(vm, s, separator, &at); n_splits--) {
        list_add(vm, &parts, value_view(s, start, at));
        at += separator.length;
        start = at;
        if (at == s.length)
            break;
        if (separator.length == 0)
            string_next(s, &at);
    }
    list_add(vm, &parts, value_view(s, start, s.length));
    return parts;
}

static struct value split_from_left(const struct call *c, struct value s, struct value separator)
{
    if (separator.kind == VALUE_NONE)
        return split_on_space(c->vm, s, limit(c, 1));
    if (separator.length == 0)
        vm_fail(c->vm, "cannot split on an empty string");
    return split_on(c->vm, s, separator, limit(c, 1));
}

static struct value split(const struct call *c)
{
    return split_from_left(c, c->subject, string_or_none(c, 0));
}

/* The mirror image of split. */
static struct value rsplit(const struct call *c)
{
    struct vm *vm = c->vm;
    struct value separator = string_or_none(c, 0);
    if (separator.kind == VALUE_STRING)
        separator = string_reversed(vm, separator);
    const struct value mirrored = split_from_left(c, string_reversed(vm, c->subject), separator);
    struct value parts = EMPTY(VALUE_LIST);
    for (size_t i = mirrored.length; i > 0; i--)
        list_add(vm, &parts, string_reversed(vm, list_at(mirrored, i - 1)));
    return parts;
}

static bool ends_line(int32_t c)
{
    return (c >= '\n' && c <= '\r') || (c >= 0x1C && c <= 0x1E) || c == 0x85 || c == 0x2028 || c == 0x2029;
}

static struct value split_lines(struct vm *vm, struct value s, bool keep_ends)
{
    struct value lines = EMPTY(VALUE_LIST);
    size_t start = 0;
    for (size_t at = 0; at < s.length && vm_spend(vm, 1);) {
        const size_t end = at;
        const int32_t c = string_next(s, &at);
        if (!ends_line(c))
            continue;
        at += c == '\r' && at < s.length && string_bytes(s)[at] == '\n';
        list_add(vm, &lines, value_view(s, start, keep_ends ? at : end));
        start = at;
    }
    if (start < s.length)
        list_add(vm, &lines, value_view(s, start, s.length));
    return lines;
}

static struct value splitlines(const struct call *c)
{
    return split_lines(c->vm, c->subject, value_is_true(c->args[0]));
}

static struct value replace(const struct call *c)
{
    struct vm *vm = c->vm;
    struct value (*convert)(struct vm *, struct value) =
        c->variant == ROLE_FILTER ? value_to_string : value_need_string;
    const struct value parts = split_on(vm, subject(c), convert(vm, c->args[0]), limit(c, 2));
    return string_join(vm, parts, convert(vm, c->args[1]));
}

static struct value count(const struct call *c)
{
    const struct value part = value_need_string(c->vm, c->args[0]);
    return value_int((int64_t)split_on(c->vm, c->subject, part, INT64_MAX).length - 1);
}

static struct value find(const struct call *c)
{
    struct vm *vm = c->vm;
    const bool last = c->variant == SIDE_RIGHT;
    const struct value s = c->subject, part = value_need_string(vm, c->args[0]);
    size_t at = 0;
    if (!string_find(vm, last ? string_reversed(vm, s) : s, last ? string_reversed(vm, part) : part, &at))
        return value_int(-1);
    return value_int((int64_t)string_count(vm, value_view(s, 0, last ? s.length - at - part.length : at)));
}

static struct value join(const struct call *c)
{
    const struct value items = value_items(c->vm, c->args[0]);
    for (size_t i = 0; i < items.length; i++)
        value_need_string(c->vm, list_at(items, i));
    return string_join(c->vm, items, c->subject);
}

static struct value indent(const struct call *c)
{
    struct vm *vm = c->vm;
    const struct value margin = string_indentation(vm, c->given[0] ? c->args[0] : value_int(4));
    struct value text = value_need_string(vm, c->subject), out = EMPTY(VALUE_STRING);
    string_add_text(vm, &text, "\n", false);
    const struct value lines = split_lines(vm, text, false);
    for (size_t i = 0; i < lines.length; i++) {
        const struct value line = list_at(lines, i);
        if (i > 0) /* whatever ended the line before, it becomes a line feed with the same mark */
            string_add_text(vm, &out, "\n", string_foreign_at(text, line.start - text.start - 1));
        if (i == 0 ? value_is_true(c->args[1]) : line.length > 0 || value_is_true(c->args[2]))
            string_add(vm, &out, margin);
        string_add(vm, &out, line);
    }
    return out;
}

/* The argument that `{}`, `{0}` or `{name}` stands for. */
static struct value format_field(const struct call *c, struct value field, int64_t *n_unnamed)
{
    int64_t position = -1;
    if (field.length == 0)
        position = (*n_unnamed)++;
    else
        string_to_index(field, &position);
    for (size_t i = 0; i < c->values.length && vm_spend(c->vm, 1); i++) {
        const struct value name = list_at(c->names, i);
        if (name.kind == VALUE_NONE ? (int64_t)i == position : value_equal(c->vm, name, field))
            return list_at(c->values, i);
    }
    return value_fail(c->vm, "a field of 'format' is not one of its arguments, as {}, {0} or {name}");
}

static struct value format(const struct call *c)
{
    struct vm *vm = c->vm;
    const struct value s = c->subject;
    struct value out = EMPTY(VALUE_STRING);
    int64_t n_unnamed = 0;
    for (size_t at = 0; at < s.length && !vm->failed; at++) {
        const char *here = string_bytes(s) + at;
        const bool is_brace = *here == '{' || *here == '}';
        if (!is_brace || (at + 1 < s.length && here[1] == *here)) {
            string_add(vm, &out, value_view(s, at, at + 1));
            at += is_brace;
            continue;
        }
        const char *close = memchr(here, '}', s.length - at);
        if (!close || close == here)
            return value_fail(vm, "the text of 'format' has an unmatched brace");
        const size_t end = at + (size_t)(close - here);
        string_add(vm, &out, value_to_string(vm, format_field(c, value_view(s, at + 1, end), &n_unnamed)));
        at = end;
    }
    return out;
}

enum { FILTER = ROLE_FILTER, METHOD = ROLE_STRING_METHOD };

const struct builtin string_builtins[] = {
    {"capitalize", recase, FILTER | METHOD, .variant = CASE_CAPITALIZED},
    {"count", count, METHOD, .parameters = {"sub"}, .n_required = 1},
    {"endswith", has_affix, METHOD, SIDE_RIGHT, .parameters = {"suffix"}, .n_required = 1},
    {"find", find, METHOD, SIDE_LEFT, .parameters = {"sub"}, .n_required = 1},
    {"format", format, METHOD, .variadic = true},
    {"indent", indent, FILTER, .parameters = {"width", "first", "blank"}},
    {"join", join, METHOD, .parameters = {"iterable"}, .n_required = 1},
    {"lower", recase, FILTER | METHOD, .variant = CASE_LOWER},
    {"lstrip", strip, METHOD, SIDE_LEFT, .parameters = {"chars"}},
    {"removeprefix", remove_affix, METHOD, SIDE_LEFT, .parameters = {"prefix"}, .n_required = 1},
    {"removesuffix", remove_affix, METHOD, SIDE_RIGHT, .parameters = {"suffix"}, .n_required = 1},
    {"replace", replace, FILTER, FILTER, .parameters = {"old", "new", "count"}, .n_required = 2},
    {"replace", replace, METHOD, METHOD, .parameters = {"old", "new", "count"}, .n_required = 2},
    {"rfind", find, METHOD, SIDE_RIGHT, .parameters = {"sub"}, .n_required = 1},
    {"rsplit", rsplit, METHOD, .parameters = {"sep", "maxsplit"}},
    {"rstrip", strip, METHOD, SIDE_RIGHT, .parameters = {"chars"}},
    {"safe", subject, .roles = FILTER},
    {"split", split, METHOD, .parameters = {"sep", "maxsplit"}},
    {"splitlines", splitlines, METHOD, .parameters = {"keepends"}},
    {"startswith", has_affix, METHOD, SIDE_LEFT, .parameters = {"prefix"}, .n_required = 1},
    {"string", subject, .roles = FILTER},
    {"strip", strip, METHOD, SIDE_BOTH, .parameters = {"chars"}},
    {"title", recase, FILTER, .variant = CASE_TITLE_FILTER},
    {"title", recase, METHOD, .variant = CASE_TITLE_METHOD},
    {"trim", strip, FILTER, SIDE_BOTH, .parameters = {"chars"}},
    {"upper", recase, FILTER | METHOD, .variant = CASE_UPPER},
    {0},
};
