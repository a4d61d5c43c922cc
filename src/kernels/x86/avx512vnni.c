/* AVX-512 VNNI: products with integer inputs, 32 or 64 multiply-adds an instruction. */
#include "kernels/x86/avx512.h"

enum { DOT_KEEPS_OFFSET = 1, SHORT_SUMS = 0 };

#include "kernels/cpu.h"
#include "kernels/simd/gemm_i16.h"
#include "kernels/simd/gemm_i8.h"
#include "kernels/simd/index.h"

INLINE void dot_i8(vi *sums, const vi *weights, size_t n_vectors, int offset, vi x)
{
    (void)offset;
    /* Given the intrinsic, GCC 12 copies each sum to another register and back around it. */
    FOR_UNROLLED (size_t v = 0; v < n_vectors; v++)
        ACCUMULATE_BY(vpdpbusd, sums[v], weights[v], x);
}

INLINE vi dot_i16(vi sum, vi weights, vi x)
{
    ACCUMULATE_BY(vpdpwssd, sum, weights, x);
    return sum;
}

INLINE vi close_run(vi sums)
{
    return sums;
}

const struct index_kernel index_avx512vnni = {"index_avx512vnni", CPU_AVX512_VNNI, simd_index_score};

const struct gemm_kernel gemm_avx512vnni[] = {
    {"q8_i8_avx512vnni", CPU_AVX512_VNNI, PANEL_Q8, INPUT_I8, MANY_ROWS, i8_prepare, .run = i8_times_q8},
    {"q4_i8_avx512vnni", CPU_AVX512_VNNI, PANEL_Q4, INPUT_I8, MANY_ROWS, i8_prepare, .run = i8_times_q4},
    {"mxfp4_i8_avx512vnni", CPU_AVX512_VNNI, PANEL_MXFP4, INPUT_I8, MANY_ROWS, i8_prepare,
     .run = i8_times_mxfp4},
    {"mxfp4_i16_avx512vnni", CPU_AVX512_VNNI, PANEL_MXFP4, INPUT_I16, MANY_ROWS, i16_prepare,
     .run = i16_times_mxfp4},
    {"q12_i16_avx512vnni", CPU_AVX512_VNNI, PANEL_Q12, INPUT_I16, MANY_ROWS, i16_prepare,
     .run = i16_times_q12},
    {0},
};
