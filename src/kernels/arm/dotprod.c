/* NEON's dot product extension: products with 8-bit inputs. It multiplies signed bytes, so the weights
 * lose their offset first. */
#include "kernels/arm/neon.h"

enum { I8_TILE_ROWS = 8, I8_TILE_SUMS = 16 };

#include "kernels/cpu.h"
#include "kernels/simd/gemm_i8.h"

INLINE bool dot_keeps_offset(enum panel_format format)
{
    (void)format;
    return false;
}

INLINE vi dot_less_offset(vi sum, vi weights, uint8_t offset, vi x)
{
    return vdotq_s32(sum, (int8x16_t)vsubq_u8((uint8x16_t)weights, vdupq_n_u8(offset)), (int8x16_t)x);
}

INLINE vi dot_q8(vi sum, vi weights, vi x)
{
    return dot_less_offset(sum, weights, Q8_OFFSET, x);
}

INLINE vi dot_levels(vi sum, vi low, vi x_low, vi high, vi x_high)
{
    return dot_less_offset(dot_less_offset(sum, low, NIBBLE_OFFSET, x_low), high, NIBBLE_OFFSET, x_high);
}

const struct gemm_kernel gemm_dotprod[] = {
    {"q8_i8_dotprod", CPU_NEON_DOTPROD, PANEL_Q8, INPUT_I8, I8_TILE_ROWS, i8_prepare, i8_times_q8},
    {"q4_i8_dotprod", CPU_NEON_DOTPROD, PANEL_Q4, INPUT_I8, I8_TILE_ROWS, i8_prepare, i8_times_q4},
    {"mxfp4_i8_dotprod", CPU_NEON_DOTPROD, PANEL_MXFP4, INPUT_I8, I8_TILE_ROWS, i8_prepare, i8_times_mxfp4},
    {0},
};
