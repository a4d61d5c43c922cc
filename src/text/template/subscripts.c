/* Attributes, items and slices. */
#include "base/alloc.h"
#include "text/template/builtins.h"
#include "text/template/operators.h"

static bool get_method(struct value v, struct value name, struct value *found)
{
    const unsigned role = builtin_method_role(v);
    if (!role || !builtin_find(name, role))
        return false;
    *found = (struct value){.kind = VALUE_FUNCTION};
    return true;
}

static bool get_character(struct vm *vm, struct value s, int64_t index, struct value *found)
{
    /* The character lies between two offsets; beyond either end, they are the same. */
    const size_t start = string_offset(vm, s, index);
    const size_t end = index == -1 || index == INT64_MAX ? s.length : string_offset(vm, s, index + 1);
    if (start < end)
        *found = value_view(s, start, end);
    return start < end;
}

static bool get_item(struct vm *vm, struct value v, struct value key, struct value *found)
{
    if (v.kind == VALUE_UNDEFINED)
        value_reject(vm, v, "something to look into");
    if (v.kind == VALUE_DICT || v.kind == VALUE_NAMESPACE) {
        const bool present = dict_takes_key(key) && dict_get(vm, v, key, found);
        if (present && v.kind == VALUE_NAMESPACE)
            vm_push(vm, found->block); /* a macro may replace the member while this value is in use */
        return present;
    }
    if (!value_is_integer(key))
        return false;
    if (v.kind == VALUE_STRING)
        return get_character(vm, v, key.integer, found);
    if (!value_is_array(v))
        return false;
    const int64_t i = key.integer < 0 ? key.integer + (int64_t)v.length : key.integer;
    if (i < 0 || i >= (int64_t)v.length)
        return false;
    *found = list_at(v, (size_t)i);
    return true;
}

/* Only a constant's bytes last long enough to be named in a later message. */
static struct value undefined_member(struct value key)
{
    const bool is_constant = key.kind == VALUE_STRING && key.block && key.block->frozen;
    return (struct value){.kind = VALUE_UNDEFINED, .missing = is_constant ? string_bytes(key) : NULL};
}

struct value value_attribute(struct vm *vm, struct value v, struct value name)
{
    struct value found;
    return get_method(v, name, &found) || get_item(vm, v, name, &found) ? found : undefined_member(name);
}

struct value value_item(struct vm *vm, struct value v, struct value key)
{
    struct value found;
    return get_item(vm, v, key, &found) || get_method(v, key, &found) ? found : undefined_member(key);
}

static int64_t bound(struct vm *vm, struct value v, int64_t fallback)
{
    return v.kind == VALUE_NONE ? fallback : value_need_integer(vm, v);
}

static int64_t clamp_index(int64_t index, int64_t length, int64_t step)
{
    const int64_t lowest = step > 0 ? 0 : -1;
    return index < 0 ? MAX(index + length, lowest) : MIN(index, length + lowest);
}

static struct value slice_list(struct vm *vm, struct value list, int64_t start, int64_t stop, int64_t step)
{
    const int64_t length = (int64_t)list.length;
    start = clamp_index(start, length, step);
    stop = clamp_index(stop, length, step);
    if (step == 1)
        return value_view(list, (size_t)start, (size_t)stop);
    step = MIN(step, length + 1); /* or the sum below could overflow */
    struct value picked = value_marked(EMPTY(list.kind), list.foreign);
    for (int64_t i = start; i >= 0 && (step > 0 ? i < stop : i > stop); i += step)
        list_add(vm, &picked, list_at(list, (size_t)i));
    return picked;
}

struct value value_slice(struct vm *vm, struct value v, struct value start, struct value stop,
                         struct value step)
{
    if (v.kind != VALUE_STRING && !value_is_array(v))
        return value_reject(vm, v, "a string or a list to slice");
    const int64_t stride = bound(vm, step, 1);
    if (stride == 0)
        return value_fail(vm, "the step of a slice is zero");
    const int64_t from = bound(vm, start, stride > 0 ? 0 : INT64_MAX);
    const int64_t to = bound(vm, stop, stride > 0 ? INT64_MAX : INT64_MIN);
    if (v.kind != VALUE_STRING)
        return slice_list(vm, v, from, to, stride);
    if (stride != 1)
        return string_join(vm, slice_list(vm, value_items(vm, v), from, to, stride), EMPTY(VALUE_STRING));
    return value_view(v, string_offset(vm, v, from), to == INT64_MAX ? v.length : string_offset(vm, v, to));
}
