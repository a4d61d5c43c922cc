/* Filters on lists and dicts, and the methods of dicts. */
#include <string.h>

#include "text/template/builtins.h"
#include "text/template/operators.h"

enum { SELECT = 0, REJECT = 1, BY_ATTRIBUTE = 2 };

static struct value as_generator(struct value list)
{
    list.kind = VALUE_GENERATOR;
    return list;
}

static struct value items(const struct call *c)
{
    return value_items(c->vm, c->subject);
}

/* Follows a path such as "function.name" or "content.0". A path of none leads to the item itself. */
static struct value follow(struct vm *vm, struct value item, struct value path)
{
    if (path.kind != VALUE_STRING)
        return path.kind == VALUE_NONE ? item : value_item(vm, item, path);
    for (size_t start = 0; start <= path.length && vm_spend(vm, 1);) {
        const char *dot = memchr(string_bytes(path) + start, '.', path.length - start);
        const size_t end = dot ? (size_t)(dot - string_bytes(path)) : path.length;
        const struct value key = value_view(path, start, end);
        int64_t index;
        item = value_item(vm, item, string_to_index(key, &index) ? value_int(index) : key);
        start = end + 1;
    }
    return item;
}

static struct value follow_each(struct vm *vm, struct value list, struct value path)
{
    struct value found = EMPTY(VALUE_LIST);
    for (size_t i = 0; i < list.length; i++)
        list_add(vm, &found, follow(vm, list_at(list, i), path));
    return found;
}

/* What items are compared by. Jinja ignores case unless it is told not to. */
static struct value keys_of(struct vm *vm, struct value list, struct value path, struct value case_sensitive)
{
    struct value keys = EMPTY(VALUE_LIST);
    for (size_t i = 0; i < list.length; i++) {
        const struct value key = follow(vm, list_at(list, i), path);
        const bool fold = key.kind == VALUE_STRING && !value_is_true(case_sensitive);
        list_add(vm, &keys, fold ? string_recased(vm, key, CASE_LOWER) : key);
    }
    return keys;
}

static struct value length(const struct call *c)
{
    const struct value v = c->subject;
    if (v.kind == VALUE_STRING)
        return value_int((int64_t)string_count(c->vm, v));
    if (v.kind == VALUE_DICT)
        return value_int((int64_t)dict_count(v));
    if (value_is_array(v) || v.kind == VALUE_UNDEFINED)
        return value_int((int64_t)items(c).length);
    return value_reject(c->vm, v, "something with a length");
}

static struct value end_item(const struct call *c)
{
    return value_item(c->vm, c->subject.kind == VALUE_STRING ? c->subject : items(c), value_int(c->variant));
}

static struct value reverse(const struct call *c)
{
    if (c->subject.kind == VALUE_STRING)
        return string_reversed(c->vm, c->subject);
    const struct value reversed = list_reversed(c->vm, items(c));
    return c->subject.kind == VALUE_GENERATOR ? reversed : as_generator(reversed);
}

static struct value join(const struct call *c)
{
    const struct value separator = c->given[0] ? value_to_string(c->vm, c->args[0]) : EMPTY(VALUE_STRING);
    return string_join(c->vm, follow_each(c->vm, items(c), c->args[1]), separator);
}

static struct value sum(const struct call *c)
{
    const struct value terms = follow_each(c->vm, items(c), c->args[0]);
    struct value total = c->given[1] ? c->args[1] : value_int(0);
    for (size_t i = 0; i < terms.length; i++)
        total = value_operate(c->vm, OP_ADD, total, list_at(terms, i));
    return total;
}

static struct value extreme(const struct call *c)
{
    const struct value list = items(c), keys = keys_of(c->vm, list, c->args[1], c->args[0]);
    size_t best = 0;
    for (size_t i = 1; i < keys.length; i++)
        if (value_order(c->vm, list_at(keys, i), list_at(keys, best)) == c->variant)
            best = i;
    return list.length ? list_at(list, best) : UNDEFINED;
}

static struct value sort(const struct call *c)
{
    const struct value list = items(c), keys = keys_of(c->vm, list, c->args[2], c->args[1]);
    /* Jinja wraps each key in a list, so keys that are equal, such as two nones, need have no order. */
    struct value wrapped = EMPTY(VALUE_LIST);
    for (size_t i = 0; i < keys.length; i++)
        list_add(c->vm, &wrapped, value_view(keys, i, i + 1));
    return list_sorted(c->vm, list, wrapped, value_is_true(c->args[0]));
}

static struct value unique(const struct call *c)
{
    const struct value list = items(c), keys = keys_of(c->vm, list, c->args[1], c->args[0]);
    const struct value seen = value_new(c->vm, VALUE_DICT);
    struct value kept = EMPTY(VALUE_GENERATOR);
    for (size_t i = 0; i < keys.length; i++) {
        dict_set(c->vm, seen, list_at(keys, i), NONE);
        if (dict_count(seen) > kept.length)
            list_add(c->vm, &kept, list_at(list, i));
    }
    return kept;
}

/* Runs the test or filter that argument `position` names on each item, with the arguments after it. */
static struct value delegate(const struct call *c, struct value list, size_t position, enum role role)
{
    struct value results = EMPTY(VALUE_LIST);
    struct call inner = {
        .vm = c->vm,
        .values = value_view(c->values, position + 1, c->values.length),
        .names = value_view(c->names, position + 1, c->names.length),
    };
    const struct builtin *b = builtin_require(c->vm, list_at(c->values, position), role);
    if (!b || !builtin_check(c->vm, b, inner.names))
        return results;
    for (size_t i = 0; i < list.length; i++) {
        inner.subject = list_at(list, i);
        list_add(c->vm, &results, builtin_call(b, inner));
    }
    return results;
}

/* `map` and `select` take anything false, even none, for an empty list. */
static struct value items_if_true(const struct call *c)
{
    return value_is_true(c->subject) ? items(c) : EMPTY(VALUE_LIST);
}

static struct value select_items(const struct call *c)
{
    const struct value list = items_if_true(c);
    const size_t position = c->variant & BY_ATTRIBUTE ? 1 : 0;
    struct value verdicts = follow_each(c->vm, list, c->args[0]);
    if (c->values.length > position)
        verdicts = delegate(c, verdicts, position, ROLE_TEST);
    struct value kept = EMPTY(VALUE_GENERATOR);
    for (size_t i = 0; i < verdicts.length; i++)
        if (value_is_true(list_at(verdicts, i)) != (c->variant & REJECT))
            list_add(c->vm, &kept, list_at(list, i));
    return kept;
}

static struct value map_attribute(const struct call *c)
{
    const struct value found = follow_each(c->vm, items_if_true(c), c->args[0]);
    struct value mapped = EMPTY(VALUE_GENERATOR);
    for (size_t i = 0; i < found.length; i++) {
        const bool use_default = list_at(found, i).kind == VALUE_UNDEFINED && c->args[1].kind != VALUE_NONE;
        list_add(c->vm, &mapped, use_default ? c->args[1] : list_at(found, i));
    }
    return mapped;
}

static struct value map(const struct call *c)
{
    static const struct builtin by_attribute = {"map", map_attribute, ROLE_FILTER,
                                                .parameters = {"attribute", "default"}, .n_required = 1};
    if (c->names.length > 0 && list_at(c->names, 0).kind == VALUE_NONE)
        return as_generator(delegate(c, items_if_true(c), 0, ROLE_FILTER));
    return builtin_check(c->vm, &by_attribute, c->names) ? builtin_call(&by_attribute, *c) : UNDEFINED;
}

bool builtin_delegates(const struct builtin *b, size_t *position, enum role *role)
{
    *position = b->variant & BY_ATTRIBUTE ? 1 : 0;
    *role = b->run == map ? ROLE_FILTER : ROLE_TEST;
    return b->run == map || b->run == select_items;
}

static struct value pairs(const struct call *c)
{
    if (c->subject.kind == VALUE_DICT)
        return dict_pairs(c->vm, c->subject);
    value_reject(c->vm, c->subject, "a dict");
    return EMPTY(VALUE_LIST);
}

static struct value pairs_if_defined(const struct call *c)
{
    return as_generator(c->subject.kind == VALUE_UNDEFINED ? EMPTY(VALUE_LIST) : pairs(c));
}

static struct value values(const struct call *c)
{
    return follow_each(c->vm, pairs(c), value_int(1));
}

static struct value dictsort(const struct call *c)
{
    const bool by_value = string_is(c->args[1], "value");
    if (c->given[1] && !by_value && !string_is(c->args[1], "key"))
        return value_fail(c->vm, "'dictsort' sorts by \"key\" or by \"value\"");
    const struct value list = pairs(c), keys = keys_of(c->vm, list, value_int(by_value), c->args[0]);
    return list_sorted(c->vm, list, keys, value_is_true(c->args[2]));
}

static struct value get(const struct call *c)
{
    struct value found = c->args[1];
    dict_get(c->vm, c->subject, c->args[0], &found);
    return found;
}

enum { FILTER = ROLE_FILTER, METHOD = ROLE_DICT_METHOD };

const struct builtin sequence_builtins[] = {
    {"count", length, .roles = FILTER},
    {"dictsort", dictsort, FILTER, .parameters = {"case_sensitive", "by", "reverse"}},
    {"first", end_item, FILTER, .variant = 0},
    {"get", get, METHOD, .parameters = {"key", "default"}, .n_required = 1},
    {"items", pairs, .roles = METHOD},
    {"items", pairs_if_defined, .roles = FILTER},
    {"join", join, FILTER, .parameters = {"d", "attribute"}},
    {"keys", items, .roles = METHOD},
    {"last", end_item, FILTER, .variant = -1},
    {"length", length, .roles = FILTER},
    {"list", items, .roles = FILTER},
    {"map", map, FILTER, .variadic = true},
    {"max", extreme, FILTER, ORDER_GREATER, .parameters = {"case_sensitive", "attribute"}},
    {"min", extreme, FILTER, ORDER_LESS, .parameters = {"case_sensitive", "attribute"}},
    {"reject", select_items, FILTER, REJECT, .variadic = true},
    {"rejectattr", select_items, FILTER, REJECT | BY_ATTRIBUTE, {"attribute"}, 1, .variadic = true},
    {"reverse", reverse, .roles = FILTER},
    {"select", select_items, FILTER, SELECT, .variadic = true},
    {"selectattr", select_items, FILTER, SELECT | BY_ATTRIBUTE, {"attribute"}, 1, .variadic = true},
    {"sort", sort, FILTER, .parameters = {"reverse", "case_sensitive", "attribute"}},
    {"sum", sum, FILTER, .parameters = {"attribute", "start"}},
    {"unique", unique, FILTER, .parameters = {"case_sensitive", "attribute"}},
    {"values", values, .roles = METHOD},
    {0},
};
