/* Weights on the device: loading them, and reading their values in an operator. */
#pragma once

#include "backend/ascend/call.h"
#include "backend/ascend/packing.h"

struct npu_weight {
    struct weight weight;
    struct packing packing;
    char *values, *scales;
    bool is_rearranged; /* by the fused prolog, which alone reads it */
};

size_t npu_weight_bytes(const struct device *device, const struct weight *shape);
struct weight *npu_add_weight(struct backend *b, const struct weight_source *source, struct error *err);

/* While measuring, it is made from the shape. */
struct npu_weight stored(const struct npu_call *c, const struct weight *w);

/* [n_inputs], or [n_outputs, n_inputs] if there are several rows. No weight gives no view. */
struct view vector_of(const struct npu_call *c, const struct weight *w);

/* As they lie: [count, n_outputs, n_inputs], or bytes in place of inputs for the 4-bit forms. */
struct view stored_values(struct npu_weight w);

/* [count, n_outputs, n_inputs / 32], whichever way they lie. */
struct view stored_scales(struct npu_weight w);

/* Some rows of some matrices: a range of them, or else those that an I32 list names. */
struct weight_part {
    struct share matrices, outputs;
    struct view listed;
};

/* The type in which a weight meets its inputs. */
aclDataType working_type(const struct npu_call *c, const struct weight *w);

/* [matrices, outputs, n_inputs], in that type. It is a copy unless it lies so already. */
struct view weight_values(struct npu_call *c, const struct weight *w, struct weight_part part);
