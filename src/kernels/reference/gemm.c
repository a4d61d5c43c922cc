/* Matrix products in plain C. */
#include "kernels/gemm.h"

#include "base/alloc.h"

static void prepare(void *records, size_t group_bytes, const float *row, int n, enum panel_format format)
{
    for (int first = 0; first < n; first += GROUP_INPUTS, records = (char *)records + group_bytes) {
        float values[GROUP_INPUTS] = {0};
        memcpy(values, row + first, MIN(n - first, GROUP_INPUTS) * sizeof *row);
        if (panel_is_rotated(format))
            rotate_group(values);
        memcpy(records, values, sizeof values);
    }
}

static void multiply(const struct gemm_block *b, enum panel_format format)
{
    for (size_t group = 0; group < (size_t)b->n_groups; group++) {
        float w[GROUP_INPUTS][PANEL_OUTPUTS];
        panel_unpack_group(w, format, (const char *)b->w + group * panel_group_bytes(format));
        const float *x = (const float *)((const char *)b->x + group * b->x_group_bytes);
        for (size_t row = 0; row < (size_t)b->n_rows; row++) {
            float sums[PANEL_OUTPUTS] = {0};
            if (group > 0 || b->accumulate)
                memcpy(sums, b->y + row * b->y_stride, sizeof sums);
            for (size_t k = 0; k < GROUP_INPUTS; k++)
                for (size_t output = 0; output < PANEL_OUTPUTS; output++)
                    sums[output] += x[row * GROUP_INPUTS + k] * w[k][output];
            memcpy(b->y + row * b->y_stride, sums, sizeof sums);
        }
    }
}

static void multiply_f32(const struct gemm_block *b)
{
    multiply(b, PANEL_F32);
}

static void multiply_bf16(const struct gemm_block *b)
{
    multiply(b, PANEL_BF16);
}

static void multiply_f16(const struct gemm_block *b)
{
    multiply(b, PANEL_F16);
}

static void multiply_q12(const struct gemm_block *b)
{
    multiply(b, PANEL_Q12);
}

static void multiply_q8(const struct gemm_block *b)
{
    multiply(b, PANEL_Q8);
}

static void multiply_q4(const struct gemm_block *b)
{
    multiply(b, PANEL_Q4);
}

static void multiply_mxfp4(const struct gemm_block *b)
{
    multiply(b, PANEL_MXFP4);
}

const struct gemm_kernel gemm_scalar[] = {
    {"f32_f32_scalar", 0, PANEL_F32, INPUT_F32, 1, prepare, .run = multiply_f32},
    {"bf16_f32_scalar", 0, PANEL_BF16, INPUT_F32, 1, prepare, .run = multiply_bf16},
    {"f16_f32_scalar", 0, PANEL_F16, INPUT_F32, 1, prepare, .run = multiply_f16},
    {"q12_f32_scalar", 0, PANEL_Q12, INPUT_F32, 1, prepare, .run = multiply_q12},
    {"q8_f32_scalar", 0, PANEL_Q8, INPUT_F32, 1, prepare, .run = multiply_q8},
    {"q4_f32_scalar", 0, PANEL_Q4, INPUT_F32, 1, prepare, .run = multiply_q4},
    {"mxfp4_f32_scalar", 0, PANEL_MXFP4, INPUT_F32, 1, prepare, .run = multiply_mxfp4},
    {0},
};
