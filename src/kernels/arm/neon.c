/* NEON, which every 64-bit Arm CPU has: the row kernels, and products with f32 inputs. */
#include "kernels/arm/neon.h"

enum { FLOAT_TILE_ROWS = 6, FLOAT_TILE_SUMS = 24, WIDENING_TILE_ROWS = 4 };

#include "kernels/cpu.h"
#include "kernels/simd/gemm_float.h"
#include "kernels/simd/vector.h"

const struct vector_kernels vector_neon = {.name = "neon", .needs = CPU_NEON, SIMD_VECTOR_KERNELS};

const struct gemm_kernel gemm_neon[] = {
    {"f32_f32_neon", CPU_NEON, PANEL_F32, INPUT_F32, FLOAT_TILE_ROWS, float_prepare, .run = float_times_f32},
    {"bf16_f32_neon", CPU_NEON, PANEL_BF16, INPUT_F32, FLOAT_TILE_ROWS, float_prepare,
     .run = float_times_bf16},
    {"f16_f32_neon", CPU_NEON, PANEL_F16, INPUT_F32, FLOAT_TILE_ROWS, float_prepare, .run = float_times_f16},
    {"q8_f32_neon", CPU_NEON, PANEL_Q8, INPUT_F32, FLOAT_TILE_ROWS, float_prepare, .run = float_times_q8},
    {"q4_f32_neon", CPU_NEON, PANEL_Q4, INPUT_F32, FLOAT_TILE_ROWS, float_prepare, .run = float_times_q4},
    {"mxfp4_f32_neon", CPU_NEON, PANEL_MXFP4, INPUT_F32, FLOAT_TILE_ROWS, float_prepare,
     .run = float_times_mxfp4},
    {0},
};
