/* Python's operators on values, and Jinja's forgiving look-ups. */
#pragma once

#include "text/template/value.h"

/* The order counts: each level of precedence is a run, and all from OP_EQUAL to OP_NOT_IN compare. */
enum operation {
    OP_ADD,
    OP_SUBTRACT,
    OP_MULTIPLY,
    OP_DIVIDE,
    OP_FLOOR_DIVIDE,
    OP_MODULO,
    OP_POWER,
    OP_CONCAT,
    OP_EQUAL,
    OP_NOT_EQUAL,
    OP_LESS,
    OP_LESS_EQUAL,
    OP_GREATER,
    OP_GREATER_EQUAL,
    OP_IN,
    OP_NOT_IN,
    OP_AND, /* these two may skip their right side, so the evaluator does them */
    OP_OR,
};

extern const char *const operation_symbols[];

/* operators.c */

struct value value_operate(struct vm *vm, enum operation op, struct value a, struct value b);
struct value value_negate(struct vm *vm, struct value v);

/* subscripts.c. What is not there is undefined, but looking into an undefined value fails. */

struct value value_attribute(struct vm *vm, struct value v, struct value name); /* v.name: a method first */
struct value value_item(struct vm *vm, struct value v, struct value key);       /* v[key]: an item first */

/* Each bound is an integer or none. */
struct value value_slice(struct vm *vm, struct value v, struct value start, struct value stop,
                         struct value step);
