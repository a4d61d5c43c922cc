/* AVX-512 BF16: products with BF16 inputs, 32 multiply-adds an instruction. */
#include "kernels/x86/avx512.h"

enum { BF16_TILE_ROWS = 12, BF16_TILE_SUMS = 24 };

#include "kernels/cpu.h"
#include "kernels/simd/gemm_bf16.h"

INLINE vf dot_bf16(vf sum, vi weights, vi x)
{
    ACCUMULATE_BY(vdpbf16ps, sum, weights, x); /* as for vpdpbusd */
    return sum;
}

INLINE void vf_store_bf16(void *to, vf v)
{
    _mm256_storeu_si256(to, (__m256i)_mm512_cvtneps_pbh(v));
}

const struct gemm_kernel gemm_avx512bf16[] = {
    {"bf16_bf16_avx512bf16", CPU_AVX512_BF16, PANEL_BF16, INPUT_BF16, BF16_TILE_ROWS, bf16_prepare,
     .run = bf16_times_bf16},
    {0},
};
