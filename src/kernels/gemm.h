/* Matrix products against packed weights (panel.h).
 *
 * A product has two phases. `prepare` turns each input row into one record for each group of 64 values,
 * rotated and narrowed as the kernel wants. `run` multiplies any number of prepared rows by a part of
 * one panel. A row's result has the same bits whatever rows are beside it, and wherever the caller cuts
 * the groups into calls. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "kernels/panel.h"

enum gemm_input { INPUT_F32, INPUT_BF16, INPUT_I16, INPUT_I8 }; /* ever narrower */

/* The record of INPUT_I16. */
struct i16_record {
    int16_t values[GROUP_INPUTS];
    float scale; /* of a value, over the unit of a weight's level */
};

/* The record of INPUT_I8. Against MXFP4 it is two blocks of 32 values, and otherwise one of 64. */
struct i8_record {
    int8_t values[GROUP_INPUTS];
    float scale[2];
    int32_t start[4]; /* of each run's sums: what cancels the weights' offset */
};

/* Where such a record holds a group's input k. Inputs lie in the order in which weights come out of a lane:
 * low nibbles before high ones, and for 16-bit products even bytes before odd ones. */
static inline int gemm_record_place(enum panel_format format, enum gemm_input input, int k)
{
    const int byte = format >= PANEL_Q4 ? k / 8 * 8 + k % 2 * 4 + k % 8 / 2 : k;
    return input == INPUT_I16 && (byte + 1) & 2 ? byte ^ 3 : byte;
}

/* What an MXFP4 value of 1 is, as an integer kernel holds it. With 16-bit inputs a level lands in the upper
 * byte, which saves extending its sign. */
static inline int gemm_level_unit(enum panel_format format, enum gemm_input input)
{
    return format != PANEL_MXFP4 ? 1 : input == INPUT_I16 ? 2 * 256 : 2;
}

static inline size_t gemm_record_bytes(enum gemm_input input)
{
    return input == INPUT_I8    ? sizeof(struct i8_record)
           : input == INPUT_I16 ? sizeof(struct i16_record)
                                : (size_t)GROUP_INPUTS * (input == INPUT_F32 ? 4 : 2);
}

/* The most weights that a kernel keeps in the level 1 cache, unpacked: half of that, and room for scales. */
enum { GEMM_SLICE_BYTES = 17 << 10 };

struct gemm_block {
    float *y;        /* 32 sums for each row */
    size_t y_stride; /* floats from row to row; for integer inputs, always 32 */
    bool accumulate; /* add to y, rather than overwrite it */
    const void *x;   /* records, [group][row] */
    size_t x_group_bytes;
    const void *w; /* the first group */
    int n_rows, n_groups;
    const void *ahead; /* as many bytes as `w` has are prefetched from here; it need not be valid memory */
};

struct gemm_kernel {
    const char *name;
    unsigned needs; /* enum cpu_feature */
    enum panel_format format;
    enum gemm_input input;
    int tile_rows; /* it is fastest on a multiple of these */
    /* Writes the records of a row of n values, `group_bytes` apart, padding the last with zeros. */
    void (*prepare)(void *records, size_t group_bytes, const float *row, int n, enum panel_format format);
    void (*run)(const struct gemm_block *block);
    bool short_sums; /* its Q8 weights must be packed for them: see Q8_RUN_LENGTH */
};

/* The groups of a panel that stay in the level 1 cache while a kernel passes over many rows. */
static inline int gemm_slice_groups(const struct gemm_kernel *kernel)
{
    const int weight_bytes = kernel->input == INPUT_I8 ? 1 : kernel->format == PANEL_F32 ? 4 : 2;
    return GEMM_SLICE_BYTES / (GROUP_INPUTS * PANEL_OUTPUTS * weight_bytes);
}

/* Each instruction set's rows, ending with a NULL name. */
extern const struct gemm_kernel gemm_scalar[], gemm_avx2[], gemm_avx512[], gemm_avx512vnni[],
    gemm_avx512bf16[], gemm_neon[], gemm_dotprod[];

/* The tables that this build has, best first, ending with plain C and then NULL. */
extern const struct gemm_kernel *const gemm_tables[];

/* The best kernel for a format. Its inputs are no narrower than `narrowest`. */
const struct gemm_kernel *gemm_choose(unsigned features, enum panel_format format, enum gemm_input narrowest);
