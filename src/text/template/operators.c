#include "text/template/operators.h"

#include <math.h>

const char *const operation_symbols[] = {
    [OP_ADD] = "+",        [OP_SUBTRACT] = "-",       [OP_MULTIPLY] = "*",
    [OP_DIVIDE] = "/",     [OP_FLOOR_DIVIDE] = "//",  [OP_MODULO] = "%",
    [OP_POWER] = "**",     [OP_CONCAT] = "~",         [OP_EQUAL] = "==",
    [OP_NOT_EQUAL] = "!=", [OP_LESS] = "<",           [OP_LESS_EQUAL] = "<=",
    [OP_GREATER] = ">",    [OP_GREATER_EQUAL] = ">=", [OP_IN] = "in",
    [OP_NOT_IN] = "not",   [OP_AND] = "and",          [OP_OR] = "or",
};

static bool power_overflows(int64_t base, int64_t exponent, int64_t *power)
{
    for (*power = 1; exponent > 0; exponent /= 2) {
        if (exponent % 2 && __builtin_mul_overflow(*power, base, power))
            return true;
        if (exponent > 1 && __builtin_mul_overflow(base, base, &base))
            return true;
    }
    return false;
}

/* Python rounds a quotient down, so a remainder has the sign of the divisor. */
static bool division_overflows(enum operation op, int64_t a, int64_t b, int64_t *result)
{
    if (b == -1) /* C's division traps on the lowest integer */
        return __builtin_sub_overflow(0, op == OP_MODULO ? 0 : a, result);
    const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
    *result = op == OP_MODULO ? a % b + (rounded_up ? b : 0) : a / b - rounded_up;
    return false;
}

static struct value on_integers(struct vm *vm, enum operation op, int64_t a, int64_t b)
{
    int64_t result;
    const bool overflow = op == OP_ADD        ? __builtin_add_overflow(a, b, &result)
                          : op == OP_SUBTRACT ? __builtin_sub_overflow(a, b, &result)
                          : op == OP_MULTIPLY ? __builtin_mul_overflow(a, b, &result)
                          : op == OP_POWER    ? power_overflows(a, b, &result)
                                              : division_overflows(op, a, b, &result);
    return overflow ? value_fail(vm, "an integer does not fit in 64 bits") : value_int(result);
}

static double divide_floats(enum operation op, double a, double b)
{
    const double rest = fmod(a, b);
    const bool rounded_up = rest != 0 && (rest < 0) != (b < 0);
    if (op == OP_MODULO)
        return copysign(rounded_up ? rest + b : rest, b);
    return copysign(round((a - rest) / b - rounded_up), a / b);
}

static struct value on_floats(struct vm *vm, enum operation op, double a, double b)
{
    switch (op) {
    case OP_ADD:
        return value_float(a + b);
    case OP_SUBTRACT:
        return value_float(a - b);
    case OP_MULTIPLY:
        return value_float(a * b);
    case OP_DIVIDE:
        return value_float(a / b);
    case OP_POWER:
        return isfinite(pow(a, b)) ? value_float(pow(a, b)) : value_fail(vm, "a power is out of range");
    default:
        return value_float(divide_floats(op, a, b));
    }
}

static struct value on_numbers(struct vm *vm, enum operation op, struct value a, struct value b)
{
    if ((op == OP_DIVIDE || op == OP_FLOOR_DIVIDE || op == OP_MODULO) && !value_is_true(b))
        return value_fail(vm, "division by zero");
    if (value_is_integer(a) && value_is_integer(b) && op != OP_DIVIDE && (op != OP_POWER || b.integer >= 0))
        return on_integers(vm, op, a.integer, b.integer);
    return on_floats(vm, op, value_real(a), value_real(b));
}

static bool is_sequence(struct value v)
{
    return v.kind == VALUE_STRING || value_is_array(v);
}

static struct value concatenate(struct vm *vm, struct value a, struct value b)
{
    (a.kind == VALUE_STRING ? string_add : list_extend)(vm, &a, b);
    return a;
}

/* By doubling, so that a count beyond the limits reaches them in a few steps. */
static struct value repeat(struct vm *vm, struct value part, int64_t count)
{
    struct value whole = EMPTY(part.kind);
    for (int bit = 62; bit >= 0 && count > 0; bit--) {
        whole = concatenate(vm, whole, whole);
        if (count >> bit & 1)
            whole = concatenate(vm, whole, part);
    }
    return whole;
}

static struct value arithmetic(struct vm *vm, enum operation op, struct value a, struct value b)
{
    if (value_is_number(a) && value_is_number(b))
        return on_numbers(vm, op, a, b);
    if (op == OP_ADD && is_sequence(a) && a.kind == b.kind)
        return concatenate(vm, a, b);
    if (op == OP_MULTIPLY && is_sequence(a) && value_is_integer(b))
        return repeat(vm, a, b.integer);
    if (op == OP_MULTIPLY && is_sequence(b) && value_is_integer(a))
        return repeat(vm, b, a.integer);
    if (a.kind == VALUE_UNDEFINED || b.kind == VALUE_UNDEFINED)
        return value_reject(vm, a.kind == VALUE_UNDEFINED ? a : b, "an operand");
    return value_fail(vm, "cannot apply '%s' to %s and %s", operation_symbols[op], value_kind_name(a),
                      value_kind_name(b));
}

static bool contains(struct vm *vm, struct value whole, struct value part)
{
    if (whole.kind == VALUE_STRING)
        return string_find(vm, whole, value_need_string(vm, part), &(size_t){0});
    if (whole.kind == VALUE_DICT)
        return dict_get(vm, whole, part, &UNDEFINED);
    const struct value items = value_items(vm, whole);
    for (size_t i = 0; i < items.length && !vm->failed; i++)
        if (value_equal(vm, list_at(items, i), part))
            return true;
    return false;
}

static bool compare(struct vm *vm, enum operation op, struct value a, struct value b)
{
    if (op == OP_EQUAL || op == OP_NOT_EQUAL)
        return value_equal(vm, a, b) == (op == OP_EQUAL);
    if (op == OP_IN || op == OP_NOT_IN)
        return contains(vm, b, a) == (op == OP_IN);
    const enum order order = value_order(vm, a, b);
    if (order == ORDER_EQUAL)
        return op == OP_LESS_EQUAL || op == OP_GREATER_EQUAL;
    return order == (op == OP_LESS || op == OP_LESS_EQUAL ? ORDER_LESS : ORDER_GREATER);
}

struct value value_operate(struct vm *vm, enum operation op, struct value a, struct value b)
{
    if (op > OP_CONCAT)
        return value_bool(compare(vm, op, a, b));
    const bool foreign = a.foreign || b.foreign;
    if (op != OP_CONCAT)
        return value_marked(arithmetic(vm, op, a, b), foreign);
    a = value_to_string(vm, a);
    return value_marked(concatenate(vm, a, value_to_string(vm, b)), foreign);
}

struct value value_negate(struct vm *vm, struct value v)
{
    return value_is_number(v) ? value_operate(vm, OP_MULTIPLY, v, value_int(-1))
                              : value_reject(vm, v, "a number");
}
