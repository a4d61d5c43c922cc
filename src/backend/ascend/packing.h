/* The forms in which a device keeps matrices [n_outputs, n_inputs], and making them on the host. A quantised
 * form has one scale for each 32 inputs of an output. */
#pragma once

#include "backend/ascend/ascend.h"

enum { SCALE_INPUTS = 32, PACKED_ROWS = 32 };

enum weight_form {
    FORM_FLOAT,
    FORM_INT8, /* with BF16 scales. MXFP4 loses nothing: it becomes twice each value, and half the scale */
    FORM_INT4, /* likewise, the even input in the low half of a byte */
    FORM_FP4,  /* MXFP4 as it is stored, with its E8M0 scales */
    /* The grouped product takes INT8 only with one scale for a whole row. So there each byte of the lossless
     * form is two INT4 halves, whose sum is its value, and each input is given twice. */
    FORM_INT8_HALVES,
    FORM_FP4_TILES, /* transposed, in NZ tiles of 16 by 16 */
};

struct packing {
    enum weight_form form;
    enum dtype type; /* of FORM_FLOAT */
    bool is_grouped; /* for the grouped product, which wants its scales as [n_inputs / 32, n_outputs] */
    size_t value_bytes, scale_bytes; /* of one matrix */
};

struct packing packing_of(const struct weight *w, struct device_options options, enum ascend_chip chip,
                          unsigned fusions);

/* Twice the value of an E2M1 code. */
static inline int mxfp4_doubled(int code)
{
    static const int8_t values[] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
    return values[code];
}

/* Packs up to PACKED_ROWS rows, from a multiple of that, into their matrix. */
struct loss pack_rows(struct packing p, const struct weight *w, const struct weight_rows *rows,
                      uint8_t *values, uint8_t *scales);
