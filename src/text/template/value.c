#include "text/template/value.h"

#include <string.h>

#include "base/alloc.h"
#include "base/decimal.h"
#include "text/json_reader.h"

struct value value_bool(bool truth)
{
    return (struct value){.kind = VALUE_BOOL, .integer = truth};
}

struct value value_int(int64_t integer)
{
    return (struct value){.kind = VALUE_INT, .integer = integer};
}

struct value value_float(double real)
{
    return (struct value){.kind = VALUE_FLOAT, .real = real};
}

struct value value_marked(struct value v, bool foreign)
{
    v.foreign |= foreign;
    return v;
}

struct value value_new(struct vm *vm, enum value_kind kind)
{
    return (struct value){.kind = kind, .block = block_new(vm)};
}

struct value value_view(struct value v, size_t from, size_t to)
{
    v.start += from;
    v.length = to > from ? to - from : 0;
    return v;
}

static struct value list_from_json(struct vm *vm, const json_t *array, bool foreign)
{
    struct value list = EMPTY(VALUE_LIST);
    for (size_t i = 0; i < json_array_size(array); i++)
        list_add(vm, &list, value_from_json(vm, json_array_get(array, i), foreign));
    return list;
}

static struct value dict_from_json(struct vm *vm, const json_t *object, bool foreign)
{
    const struct value dict = value_new(vm, VALUE_DICT);
    const char *key;
    json_t *member;
    json_object_foreach ((json_t *)object, key, member) {
        const struct value name = string_from(vm, key, strlen(key), foreign);
        dict_set(vm, dict, name, value_from_json(vm, member, foreign));
    }
    return dict;
}

/* An integer beyond 64 bits computes as a float, but keeps its digits for printing. */
static struct value wide_number(struct vm *vm, const char *spelling)
{
    struct value v = value_float(decimal_read(spelling, NULL));
    if (spelling[strspn(spelling, "-0123456789")] == '\0')
        v.block = string_from(vm, spelling, strlen(spelling), false).block;
    return v;
}

struct value value_from_json(struct vm *vm, const json_t *json, bool foreign)
{
    struct value v = NONE;
    if (!vm_enter(vm))
        return v;
    if (json_wide_number(json))
        v = wide_number(vm, json_wide_number(json));
    else if (json_is_object(json))
        v = dict_from_json(vm, json, foreign);
    else if (json_is_array(json))
        v = list_from_json(vm, json, foreign);
    else if (json_is_string(json))
        v = string_from(vm, json_string_value(json), json_string_length(json), foreign);
    else if (json_is_integer(json))
        v = value_int(json_integer_value(json));
    else if (json_is_real(json))
        v = value_float(json_real_value(json));
    else if (json_is_boolean(json))
        v = value_bool(json_is_true(json));
    vm_leave(vm);
    return value_marked(v, foreign);
}

bool value_is_integer(struct value v)
{
    return v.kind == VALUE_INT || v.kind == VALUE_BOOL;
}

bool value_is_number(struct value v)
{
    return value_is_integer(v) || v.kind == VALUE_FLOAT;
}

bool value_is_array(struct value v)
{
    return v.kind == VALUE_LIST || v.kind == VALUE_TUPLE;
}

double value_real(struct value number)
{
    return number.kind == VALUE_FLOAT ? number.real : (double)number.integer;
}

bool value_is_true(struct value v)
{
    if (value_is_number(v))
        return value_real(v) != 0;
    if (v.kind == VALUE_STRING || value_is_array(v))
        return v.length > 0;
    if (v.kind == VALUE_DICT)
        return dict_count(v) > 0;
    return v.kind != VALUE_UNDEFINED && v.kind != VALUE_NONE;
}

const char *value_kind_name(struct value v)
{
    static const char *const names[] = {
        [VALUE_UNDEFINED] = "an undefined value",
        [VALUE_NONE] = "none",
        [VALUE_BOOL] = "a boolean",
        [VALUE_INT] = "an integer",
        [VALUE_FLOAT] = "a float",
        [VALUE_STRING] = "a string",
        [VALUE_LIST] = "a list",
        [VALUE_TUPLE] = "a tuple",
        [VALUE_GENERATOR] = "a generator",
        [VALUE_DICT] = "a dict",
        [VALUE_NAMESPACE] = "a namespace",
        [VALUE_LOOP] = "a loop",
        [VALUE_FUNCTION] = "a function",
    };
    return names[v.kind];
}

struct value value_reject(struct vm *vm, struct value v, const char *wanted)
{
    if (v.kind == VALUE_UNDEFINED && v.missing)
        return value_fail(vm, "'%s' is undefined", v.missing);
    return value_fail(vm, "%s is needed, not %s", wanted, value_kind_name(v));
}

struct value value_need_string(struct vm *vm, struct value v)
{
    if (v.kind == VALUE_STRING)
        return v;
    value_reject(vm, v, "a string");
    return EMPTY(VALUE_STRING);
}

int64_t value_need_integer(struct vm *vm, struct value v)
{
    if (value_is_integer(v))
        return v.integer;
    value_reject(vm, v, "an integer");
    return 0;
}

struct value value_items(struct vm *vm, struct value v)
{
    struct value items = EMPTY(VALUE_LIST);
    if (value_is_array(v) || v.kind == VALUE_GENERATOR) {
        v.kind = VALUE_LIST;
        return v;
    }
    if (v.kind == VALUE_DICT)
        return dict_keys(vm, v);
    if (v.kind == VALUE_STRING) {
        for (size_t at = 0; at < v.length && !vm->failed;) {
            const size_t start = at;
            string_next(v, &at);
            list_add(vm, &items, value_view(v, start, at));
        }
    } else if (v.kind != VALUE_UNDEFINED) {
        value_reject(vm, v, "something to loop over");
    }
    return value_marked(items, v.foreign);
}

/* A long double holds every integer and every double exactly. */
static enum order order_numbers(struct value a, struct value b)
{
    const long double x = a.kind == VALUE_FLOAT ? a.real : (long double)a.integer;
    const long double y = b.kind == VALUE_FLOAT ? b.real : (long double)b.integer;
    return x < y ? ORDER_LESS : x > y ? ORDER_GREATER : x == y ? ORDER_EQUAL : ORDER_NONE;
}

static enum order order_lengths(struct value a, struct value b)
{
    return a.length < b.length ? ORDER_LESS : a.length > b.length ? ORDER_GREATER : ORDER_EQUAL;
}

/* UTF-8 sorts by bytes as it does by code points. */
static enum order order_strings(struct vm *vm, struct value a, struct value b)
{
    const size_t length = MIN(a.length, b.length);
    if (!vm_spend_bytes(vm, length))
        return ORDER_NONE;
    const int sign = memcmp(string_bytes(a), string_bytes(b), length);
    return sign < 0 ? ORDER_LESS : sign > 0 ? ORDER_GREATER : order_lengths(a, b);
}

/* How many items two arrays share at their start. */
static size_t common_prefix(struct vm *vm, struct value a, struct value b)
{
    size_t n = 0;
    while (n < a.length && n < b.length && value_equal(vm, list_at(a, n), list_at(b, n)))
        n++;
    return n;
}

static bool dicts_equal(struct vm *vm, struct value a, struct value b)
{
    bool equal = dict_count(a) == dict_count(b);
    for (size_t i = 0; equal && i < dict_count(a); i++) {
        struct value other;
        equal = dict_get(vm, b, dict_key(a, i), &other) && value_equal(vm, dict_value(a, i), other);
    }
    return equal;
}

static bool equal_of_one_kind(struct vm *vm, struct value a, struct value b)
{
    switch (a.kind) {
    case VALUE_STRING:
        return a.length == b.length && order_strings(vm, a, b) == ORDER_EQUAL;
    case VALUE_LIST:
    case VALUE_TUPLE:
        return a.length == b.length && common_prefix(vm, a, b) == a.length;
    case VALUE_DICT:
        return a.block == b.block || dicts_equal(vm, a, b);
    case VALUE_LOOP:
        return a.integer == b.integer;
    case VALUE_FUNCTION:
        return a.macro && a.macro == b.macro;
    default:
        return a.block == b.block;
    }
}

bool value_equal(struct vm *vm, struct value a, struct value b)
{
    if (!vm_enter(vm))
        return false;
    const bool equal = value_is_number(a) && value_is_number(b)
                           ? order_numbers(a, b) == ORDER_EQUAL
                           : a.kind == b.kind && equal_of_one_kind(vm, a, b);
    vm_leave(vm);
    return equal;
}

enum order value_order(struct vm *vm, struct value a, struct value b)
{
    enum order order = ORDER_NONE;
    if (!vm_enter(vm))
        return order;
    if (value_is_number(a) && value_is_number(b)) {
        order = order_numbers(a, b);
    } else if (a.kind == VALUE_STRING && b.kind == VALUE_STRING) {
        order = order_strings(vm, a, b);
    } else if (value_is_array(a) && a.kind == b.kind) {
        const size_t n = common_prefix(vm, a, b);
        order = n == MIN(a.length, b.length) ? order_lengths(a, b)
                                             : value_order(vm, list_at(a, n), list_at(b, n));
    } else {
        vm_fail(vm, "cannot compare %s with %s", value_kind_name(a), value_kind_name(b));
    }
    vm_leave(vm);
    return order;
}
