/* AVX2: the row kernels, and products with f32 and integer inputs. */
#include "kernels/x86/avx2.h"

enum { FLOAT_TILE_ROWS = 6, FLOAT_TILE_SUMS = 12, WIDENING_TILE_ROWS = 4 };
enum { DOT_KEEPS_OFFSET = 1, SHORT_SUMS = 1 };

#include "kernels/cpu.h"
#include "kernels/simd/gemm_float.h"
#include "kernels/simd/gemm_i16.h"
#include "kernels/simd/gemm_i8.h"
#include "kernels/simd/index.h"
#include "kernels/simd/vector.h"

INLINE vi dot_i16(vi sum, vi weights, vi x)
{
    /* Left to itself, GCC 12 puts off the additions, and runs out of registers for what they are to add. */
    __asm__ volatile("vpaddd %1, %0, %0" : "+x"(sum) : "x"(_mm256_madd_epi16((__m256i)weights, (__m256i)x)));
    return sum;
}

INLINE void dot_i8(vi *sums, const vi *weights, size_t n_vectors, int offset, vi x)
{
    (void)offset;
    /* Both products come first. Where they alternate with the additions, Zen 3 is a little slower. */
    vi products[2];
    FOR_UNROLLED (size_t v = 0; v < n_vectors; v++)
        __asm__ volatile("vpmaddubsw %2, %1, %0" : "=x"(products[v]) : "x"(weights[v]), "x"(x));
    FOR_UNROLLED (size_t v = 0; v < n_vectors; v++)
        __asm__ volatile("vpaddw %1, %0, %0" : "+x"(sums[v]) : "x"(products[v]));
}

INLINE vi close_run(vi sums)
{
    /* From memory, since no register is free. */
    static const vh ones = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
    __asm__ volatile("vpmaddwd %1, %0, %0" : "+x"(sums) : "m"(ones));
    return sums;
}

const struct vector_kernels vector_avx2 = {.name = "avx2", .needs = CPU_AVX2, SIMD_VECTOR_KERNELS};

const struct index_kernel index_avx2 = {"index_avx2", CPU_AVX2, simd_index_score};

const struct gemm_kernel gemm_avx2[] = {
    {"q8_i8_avx2", CPU_AVX2, PANEL_Q8, INPUT_I8, MANY_ROWS, i8_prepare, .run = i8_times_q8,
     .short_sums = true},
    {"q4_i8_avx2", CPU_AVX2, PANEL_Q4, INPUT_I8, MANY_ROWS, i8_prepare, .run = i8_times_q4},
    {"mxfp4_i8_avx2", CPU_AVX2, PANEL_MXFP4, INPUT_I8, MANY_ROWS, i8_prepare, .run = i8_times_mxfp4},
    {"mxfp4_i16_avx2", CPU_AVX2, PANEL_MXFP4, INPUT_I16, MANY_ROWS, i16_prepare, .run = i16_times_mxfp4},
    {"q12_i16_avx2", CPU_AVX2, PANEL_Q12, INPUT_I16, MANY_ROWS, i16_prepare, .run = i16_times_q12},
    {"f32_f32_avx2", CPU_AVX2, PANEL_F32, INPUT_F32, FLOAT_TILE_ROWS, float_prepare, .run = float_times_f32},
    {"bf16_f32_avx2", CPU_AVX2, PANEL_BF16, INPUT_F32, FLOAT_TILE_ROWS, float_prepare,
     .run = float_times_bf16},
    {"f16_f32_avx2", CPU_AVX2, PANEL_F16, INPUT_F32, FLOAT_TILE_ROWS, float_prepare, .run = float_times_f16},
    {"q8_f32_avx2", CPU_AVX2, PANEL_Q8, INPUT_F32, FLOAT_TILE_ROWS, float_prepare, .run = float_times_q8},
    {"q4_f32_avx2", CPU_AVX2, PANEL_Q4, INPUT_F32, FLOAT_TILE_ROWS, float_prepare, .run = float_times_q4},
    {"mxfp4_f32_avx2", CPU_AVX2, PANEL_MXFP4, INPUT_F32, FLOAT_TILE_ROWS, float_prepare,
     .run = float_times_mxfp4},
    {0},
};
