/* The least that an operator must move and compute, from its shapes. Each operand counts once, however often
 * a kernel reads it. An element-wise function counts as one operation. */
#pragma once

#include "backend/backend.h"

struct op_cost {
    double bytes, operations[ARITHMETICS];
    double kept_bytes; /* the part of `bytes` that is weights, cache and state */
};

/* What this rank's experts were given in one layer. */
struct expert_load {
    int n_held, n_used;
    int n_rows, most_rows; /* in all; of the busiest */
};

/* What operators find only in tensors. */
struct op_facts {
    const struct batch_sequence *sequences; /* the batch's */
    const int32_t *lengths;                 /* optional, as in attention_op */
    struct expert_load load;
};

struct op_cost op_cost(const struct device *d, enum op_kind kind, const void *op,
                       const struct op_facts *facts);

const char *op_name(enum op_kind kind);

static inline bool op_is_collective(enum op_kind kind)
{
    return kind >= OP_ALL_REDUCE && kind <= OP_RECEIVE;
}
