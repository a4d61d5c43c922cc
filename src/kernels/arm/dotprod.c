/* NEON's dot product extension: products with 8-bit inputs. It multiplies signed bytes, so the weights
 * lose their offset first. */
#include "kernels/arm/neon.h"

enum { DOT_KEEPS_OFFSET = 0, SHORT_SUMS = 0 };

#include "kernels/cpu.h"
#include "kernels/simd/gemm_i8.h"

INLINE void dot_i8(vi *sums, const vi *weights, size_t n_vectors, int offset, vi x)
{
    FOR_UNROLLED (size_t v = 0; v < n_vectors; v++)
        sums[v] = vdotq_s32(sums[v], (int8x16_t)vsubq_u8((uint8x16_t)weights[v], vdupq_n_u8((uint8_t)offset)),
                            (int8x16_t)x);
}

INLINE vi close_run(vi sums)
{
    return sums;
}

const struct gemm_kernel gemm_dotprod[] = {
    {"q8_i8_dotprod", CPU_NEON_DOTPROD, PANEL_Q8, INPUT_I8, MANY_ROWS, i8_prepare, .run = i8_times_q8},
    {"q4_i8_dotprod", CPU_NEON_DOTPROD, PANEL_Q4, INPUT_I8, MANY_ROWS, i8_prepare, .run = i8_times_q4},
    {"mxfp4_i8_dotprod", CPU_NEON_DOTPROD, PANEL_MXFP4, INPUT_I8, MANY_ROWS, i8_prepare,
     .run = i8_times_mxfp4},
    {0},
};
