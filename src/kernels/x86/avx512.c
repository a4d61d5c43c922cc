/* AVX-512: the row kernels, and products with f32 and 16-bit inputs. */
#include "kernels/x86/avx512.h"

enum { FLOAT_TILE_ROWS = 12, FLOAT_TILE_SUMS = 24, WIDENING_TILE_ROWS = 12 }; /* by a whole panel */
enum { I16_TILE_ROWS = 8, I16_TILE_SUMS = 16, Q16_TILE_ROWS = 12, Q16_TILE_SUMS = 24 };

#include "kernels/cpu.h"
#include "kernels/simd/gemm_float.h"
#include "kernels/simd/gemm_i16.h"
#include "kernels/simd/vector.h"

INLINE vi dot_i16(vi sum, vi weights, vi x)
{
    /* As in AVX2, the additions must not be put off. */
    __asm__ volatile("vpaddd %1, %0, %0" : "+v"(sum) : "v"(_mm512_madd_epi16((__m512i)weights, (__m512i)x)));
    return sum;
}

const struct vector_kernels vector_avx512 = {.name = "avx512", .needs = CPU_AVX512, SIMD_VECTOR_KERNELS};

const struct gemm_kernel gemm_avx512[] = {
    {"mxfp4_i16_avx512", CPU_AVX512, PANEL_MXFP4, INPUT_I16, I16_TILE_ROWS, i16_prepare, i16_times_mxfp4},
    {"q16_i16_avx512", CPU_AVX512, PANEL_Q16, INPUT_I16, Q16_TILE_ROWS, i16_prepare, i16_times_q16},
    {"f32_f32_avx512", CPU_AVX512, PANEL_F32, INPUT_F32, FLOAT_TILE_ROWS, float_prepare, float_times_f32},
    {"bf16_f32_avx512", CPU_AVX512, PANEL_BF16, INPUT_F32, FLOAT_TILE_ROWS, float_prepare, float_times_bf16},
    {"f16_f32_avx512", CPU_AVX512, PANEL_F16, INPUT_F32, FLOAT_TILE_ROWS, float_prepare, float_times_f16},
    {"q8_f32_avx512", CPU_AVX512, PANEL_Q8, INPUT_F32, FLOAT_TILE_ROWS, float_prepare, float_times_q8},
    {"q4_f32_avx512", CPU_AVX512, PANEL_Q4, INPUT_F32, FLOAT_TILE_ROWS, float_prepare, float_times_q4},
    {"mxfp4_f32_avx512", CPU_AVX512, PANEL_MXFP4, INPUT_F32, FLOAT_TILE_ROWS, float_prepare,
     float_times_mxfp4},
    {0},
};
