/* What may follow `is`. */
#include "text/template/builtins.h"
#include "text/template/operators.h"

/* Sets of kinds. An undefined value passes for an empty sequence, and for something to call. */
#define KIND(name) (1 << VALUE_##name)
enum {
    NUMBERS = KIND(BOOL) | KIND(INT) | KIND(FLOAT),
    SEQUENCES = KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(DICT),
    ITERABLES = SEQUENCES | KIND(GENERATOR) | KIND(LOOP),
    CALLABLES = KIND(UNDEFINED) | KIND(FUNCTION) | KIND(LOOP),
};

static struct value is_of_kind(const struct call *c)
{
    return value_bool(c->variant & 1 << c->subject.kind);
}

static struct value is_boolean_value(const struct call *c)
{
    return value_bool(c->subject.kind == VALUE_BOOL && c->subject.integer == c->variant);
}

static struct value compares(const struct call *c)
{
    return value_operate(c->vm, c->variant, c->subject, c->args[0]);
}

static struct value is_same(const struct call *c)
{
    const struct value a = c->subject, b = c->args[0];
    return value_bool(a.kind == b.kind && a.kind != VALUE_UNDEFINED && a.block == b.block &&
                      value_equal(c->vm, a, b));
}

static struct value has_remainder(const struct call *c)
{
    const struct value divisor = c->given[0] ? c->args[0] : value_int(2);
    const struct value rest = value_operate(c->vm, OP_MODULO, c->subject, divisor);
    return value_bool(value_equal(c->vm, rest, value_int(c->variant)));
}

#define COMPARISON(name, op)                                                    \
    {                                                                           \
        name, compares, ROLE_TEST, op, .parameters = {"other"}, .n_required = 1 \
    }

const struct builtin test_builtins[] = {
    {"boolean", is_of_kind, ROLE_TEST, .variant = KIND(BOOL)},
    {"callable", is_of_kind, ROLE_TEST, .variant = CALLABLES},
    {"defined", is_of_kind, ROLE_TEST, .variant = ~KIND(UNDEFINED)},
    {"divisibleby", has_remainder, ROLE_TEST, 0, .parameters = {"num"}, .n_required = 1},
    {"even", has_remainder, ROLE_TEST, .variant = 0},
    {"false", is_boolean_value, ROLE_TEST, .variant = false},
    {"float", is_of_kind, ROLE_TEST, .variant = KIND(FLOAT)},
    {"integer", is_of_kind, ROLE_TEST, .variant = KIND(INT)},
    {"iterable", is_of_kind, ROLE_TEST, .variant = ITERABLES},
    {"mapping", is_of_kind, ROLE_TEST, .variant = KIND(DICT)},
    {"none", is_of_kind, ROLE_TEST, .variant = KIND(NONE)},
    {"number", is_of_kind, ROLE_TEST, .variant = NUMBERS},
    {"odd", has_remainder, ROLE_TEST, .variant = 1},
    {"sameas", is_same, ROLE_TEST, .parameters = {"other"}, .n_required = 1},
    {"sequence", is_of_kind, ROLE_TEST, .variant = SEQUENCES},
    {"string", is_of_kind, ROLE_TEST, .variant = KIND(STRING)},
    {"true", is_boolean_value, ROLE_TEST, .variant = true},
    {"undefined", is_of_kind, ROLE_TEST, .variant = KIND(UNDEFINED)},
    COMPARISON("==", OP_EQUAL),
    COMPARISON("eq", OP_EQUAL),
    COMPARISON("equalto", OP_EQUAL),
    COMPARISON("!=", OP_NOT_EQUAL),
    COMPARISON("ne", OP_NOT_EQUAL),
    COMPARISON("<", OP_LESS),
    COMPARISON("lt", OP_LESS),
    COMPARISON("lessthan", OP_LESS),
    COMPARISON("<=", OP_LESS_EQUAL),
    COMPARISON("le", OP_LESS_EQUAL),
    COMPARISON(">", OP_GREATER),
    COMPARISON("gt", OP_GREATER),
    COMPARISON("greaterthan", OP_GREATER),
    COMPARISON(">=", OP_GREATER_EQUAL),
    COMPARISON("ge", OP_GREATER_EQUAL),
    COMPARISON("in", OP_IN),
    {0},
};
