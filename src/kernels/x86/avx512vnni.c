/* AVX-512 VNNI: products with integer inputs, 32 or 64 multiply-adds an instruction. */
#include "kernels/x86/avx512.h"

enum { I8_TILE_ROWS = 12, I8_TILE_SUMS = 24, I16_TILE_ROWS = 8, I16_TILE_SUMS = 16 };
enum { Q16_TILE_ROWS = 12, Q16_TILE_SUMS = 24 };

#include "kernels/cpu.h"
#include "kernels/simd/gemm_i16.h"
#include "kernels/simd/gemm_i8.h"

INLINE bool dot_keeps_offset(enum panel_format format)
{
    (void)format;
    return true;
}

INLINE vi dot_q8(vi sum, vi weights, vi x)
{
    /* Given the intrinsic, GCC 12 copies each sum to another register and back around it. */
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(weights), "v"(x));
    return sum;
}

INLINE vi dot_i16(vi sum, vi weights, vi x)
{
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(weights), "v"(x));
    return sum;
}

INLINE vi dot_levels(vi sum, vi low, vi x_low, vi high, vi x_high)
{
    return dot_q8(dot_q8(sum, low, x_low), high, x_high);
}

const struct gemm_kernel gemm_avx512vnni[] = {
    {"q8_i8_avx512vnni", CPU_AVX512_VNNI, PANEL_Q8, INPUT_I8, I8_TILE_ROWS, i8_prepare, i8_times_q8},
    {"q4_i8_avx512vnni", CPU_AVX512_VNNI, PANEL_Q4, INPUT_I8, I8_TILE_ROWS, i8_prepare, i8_times_q4},
    {"mxfp4_i8_avx512vnni", CPU_AVX512_VNNI, PANEL_MXFP4, INPUT_I8, I8_TILE_ROWS, i8_prepare, i8_times_mxfp4},
    {"mxfp4_i16_avx512vnni", CPU_AVX512_VNNI, PANEL_MXFP4, INPUT_I16, I16_TILE_ROWS, i16_prepare,
     i16_times_mxfp4},
    {"q16_i16_avx512vnni", CPU_AVX512_VNNI, PANEL_Q16, INPUT_I16, Q16_TILE_ROWS, i16_prepare, i16_times_q16},
    {0},
};
