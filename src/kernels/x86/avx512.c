/* AVX-512: the row kernels, and products with f32 and integer inputs. */
#include "kernels/x86/avx512.h"

enum { FLOAT_TILE_ROWS = 12, FLOAT_TILE_SUMS = 24, WIDENING_TILE_ROWS = 12 }; /* by a whole panel */
enum { DOT_KEEPS_OFFSET = 1, SHORT_SUMS = 1 };

#include "kernels/cpu.h"
#include "kernels/simd/gemm_float.h"
#include "kernels/simd/gemm_i16.h"
#include "kernels/simd/gemm_i8.h"
#include "kernels/simd/index.h"
#include "kernels/simd/vector.h"

INLINE vi dot_i16(vi sum, vi weights, vi x)
{
    /* As in AVX2, the additions must not be put off. */
    ADD_BY(vpaddd, sum, _mm512_madd_epi16((__m512i)weights, (__m512i)x));
    return sum;
}

INLINE void dot_i8(vi *sums, const vi *weights, size_t n_vectors, int offset, vi x)
{
    (void)offset;
    FOR_UNROLLED (size_t v = 0; v < n_vectors; v++)
        ADD_BY(vpaddw, sums[v], multiply_bytes(weights[v], x));
}

INLINE vi close_run(vi sums)
{
    return (vi)_mm512_madd_epi16((__m512i)sums, _mm512_set1_epi16(1));
}

const struct vector_kernels vector_avx512 = {.name = "avx512", .needs = CPU_AVX512, SIMD_VECTOR_KERNELS};

const struct index_kernel index_avx512 = {"index_avx512", CPU_AVX512, simd_index_score};

const struct gemm_kernel gemm_avx512[] = {
    {"q8_i8_avx512", CPU_AVX512, PANEL_Q8, INPUT_I8, MANY_ROWS, i8_prepare, .run = i8_times_q8,
     .short_sums = true},
    {"q4_i8_avx512", CPU_AVX512, PANEL_Q4, INPUT_I8, MANY_ROWS, i8_prepare, .run = i8_times_q4},
    {"mxfp4_i8_avx512", CPU_AVX512, PANEL_MXFP4, INPUT_I8, MANY_ROWS, i8_prepare, .run = i8_times_mxfp4},
    {"mxfp4_i16_avx512", CPU_AVX512, PANEL_MXFP4, INPUT_I16, MANY_ROWS, i16_prepare, .run = i16_times_mxfp4},
    {"q12_i16_avx512", CPU_AVX512, PANEL_Q12, INPUT_I16, MANY_ROWS, i16_prepare, .run = i16_times_q12},
    {"f32_f32_avx512", CPU_AVX512, PANEL_F32, INPUT_F32, FLOAT_TILE_ROWS, float_prepare,
     .run = float_times_f32},
    {"bf16_f32_avx512", CPU_AVX512, PANEL_BF16, INPUT_F32, FLOAT_TILE_ROWS, float_prepare,
     .run = float_times_bf16},
    {"f16_f32_avx512", CPU_AVX512, PANEL_F16, INPUT_F32, FLOAT_TILE_ROWS, float_prepare,
     .run = float_times_f16},
    {"q8_f32_avx512", CPU_AVX512, PANEL_Q8, INPUT_F32, FLOAT_TILE_ROWS, float_prepare, .run = float_times_q8},
    {"q4_f32_avx512", CPU_AVX512, PANEL_Q4, INPUT_F32, FLOAT_TILE_ROWS, float_prepare, .run = float_times_q4},
    {"mxfp4_f32_avx512", CPU_AVX512, PANEL_MXFP4, INPUT_F32, FLOAT_TILE_ROWS, float_prepare,
     .run = float_times_mxfp4},
    {0},
};
