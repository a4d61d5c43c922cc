/* AVX2: the row kernels, and products with f32 and integer inputs. */
#include "kernels/x86/avx2.h"

/* Sixteen registers: an integer product needs more of them for its steps, and leaves fewer for sums. */
enum { FLOAT_TILE_ROWS = 6, FLOAT_TILE_SUMS = 12, WIDENING_TILE_ROWS = 4 };
enum { I8_TILE_ROWS = 4, I8_TILE_SUMS = 8, I16_TILE_ROWS = 4, I16_TILE_SUMS = 8 };
enum { Q16_TILE_ROWS = 6, Q16_TILE_SUMS = 12 };

#include "kernels/cpu.h"
#include "kernels/simd/gemm_float.h"
#include "kernels/simd/gemm_i16.h"
#include "kernels/simd/gemm_i8.h"
#include "kernels/simd/vector.h"

INLINE bool dot_keeps_offset(enum panel_format format)
{
    return format != PANEL_Q8;
}

INLINE vi dot_i16(vi sum, vi weights, vi x)
{
    /* Left to itself, GCC 12 puts off the additions, and runs out of registers for what they are to add. */
    __asm__ volatile("vpaddd %1, %0, %0" : "+x"(sum) : "x"(_mm256_madd_epi16((__m256i)weights, (__m256i)x)));
    return sum;
}

INLINE vi add_pairs(vi sum, __m256i pairs)
{
    return dot_i16(sum, (vi)pairs, (vi)_mm256_set1_epi16(1));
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
    {"mxfp4_i16_avx2", CPU_AVX2, PANEL_MXFP4, INPUT_I16, I16_TILE_ROWS, i16_prepare, i16_times_mxfp4},
    {"q16_i16_avx2", CPU_AVX2, PANEL_Q16, INPUT_I16, Q16_TILE_ROWS, i16_prepare, i16_times_q16},
    {"f32_f32_avx2", CPU_AVX2, PANEL_F32, INPUT_F32, FLOAT_TILE_ROWS, float_prepare, float_times_f32},
    {"bf16_f32_avx2", CPU_AVX2, PANEL_BF16, INPUT_F32, FLOAT_TILE_ROWS, float_prepare, float_times_bf16},
    {"f16_f32_avx2", CPU_AVX2, PANEL_F16, INPUT_F32, FLOAT_TILE_ROWS, float_prepare, float_times_f16},
    {"q8_f32_avx2", CPU_AVX2, PANEL_Q8, INPUT_F32, FLOAT_TILE_ROWS, float_prepare, float_times_q8},
    {"q4_f32_avx2", CPU_AVX2, PANEL_Q4, INPUT_F32, FLOAT_TILE_ROWS, float_prepare, float_times_q4},
    {"mxfp4_f32_avx2", CPU_AVX2, PANEL_MXFP4, INPUT_F32, FLOAT_TILE_ROWS, float_prepare, float_times_mxfp4},
    {0},
};
