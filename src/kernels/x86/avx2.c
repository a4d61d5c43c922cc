/* AVX2: the row kernels, and products with f32 and 8-bit inputs. */
#include "kernels/x86/avx2.h"

/* Sixteen registers: an 8-bit product needs more of them for its steps, and leaves fewer for sums. */
enum { FLOAT_TILE_ROWS = 6, FLOAT_TILE_SUMS = 12, I8_TILE_ROWS = 8, I8_TILE_SUMS = 8 };

#include "kernels/cpu.h"
#include "kernels/simd/gemm_float.h"
#include "kernels/simd/gemm_i8.h"
#include "kernels/simd/vector.h"

INLINE bool dot_keeps_offset(enum panel_format format)
{
    return format != PANEL_Q8;
}

INLINE vi add_pairs(vi sum, __m256i pairs)
{
    return sum + (vi)_mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
}

INLINE vi dot_q8(vi sum, vi weights, vi x)
{
    /* Two products of whole bytes would saturate 16 bits. So the weight's sign moves to the input. */
    const __m256i values = _mm256_xor_si256((__m256i)weights, _mm256_set1_epi8(-Q8_OFFSET));
    return add_pairs(sum,
                     _mm256_maddubs_epi16(_mm256_abs_epi8(values), _mm256_sign_epi8((__m256i)x, values)));
}

INLINE vi dot_levels(vi sum, vi low, vi x_low, vi high, vi x_high)
{
    /* Levels are below 64, so four products fit in 16 bits. */
    return add_pairs(sum, _mm256_add_epi16(_mm256_maddubs_epi16((__m256i)low, (__m256i)x_low),
                                           _mm256_maddubs_epi16((__m256i)high, (__m256i)x_high)));
}

const struct vector_kernels vector_avx2 = {.name = "avx2", .needs = CPU_AVX2, SIMD_VECTOR_KERNELS};

const struct gemm_kernel gemm_avx2[] = {
    {"q8_i8_avx2", CPU_AVX2, PANEL_Q8, INPUT_I8, I8_TILE_ROWS, i8_prepare, i8_times_q8},
    {"q4_i8_avx2", CPU_AVX2, PANEL_Q4, INPUT_I8, I8_TILE_ROWS, i8_prepare, i8_times_q4},
    {"mxfp4_i8_avx2", CPU_AVX2, PANEL_MXFP4, INPUT_I8, I8_TILE_ROWS, i8_prepare, i8_times_mxfp4},
    {"f32_f32_avx2", CPU_AVX2, PANEL_F32, INPUT_F32, FLOAT_TILE_ROWS, float_prepare, float_times_f32},
    {"bf16_f32_avx2", CPU_AVX2, PANEL_BF16, INPUT_F32, FLOAT_TILE_ROWS, float_prepare, float_times_bf16},
    {"f16_f32_avx2", CPU_AVX2, PANEL_F16, INPUT_F32, FLOAT_TILE_ROWS, float_prepare, float_times_f16},
    {"q8_f32_avx2", CPU_AVX2, PANEL_Q8, INPUT_F32, FLOAT_TILE_ROWS, float_prepare, float_times_q8},
    {"q4_f32_avx2", CPU_AVX2, PANEL_Q4, INPUT_F32, FLOAT_TILE_ROWS, float_prepare, float_times_q4},
    {"mxfp4_f32_avx2", CPU_AVX2, PANEL_MXFP4, INPUT_F32, FLOAT_TILE_ROWS, float_prepare, float_times_mxfp4},
    {0},
};
