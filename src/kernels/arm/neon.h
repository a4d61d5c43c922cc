/* The vector functions of simd/lanes.h in NEON. */
#pragma once

#include <arm_neon.h>

enum { LANES = 4, REGISTERS = 32 };

#include "kernels/simd/lanes.h"

INLINE vf vf_fma(vf a, vf b, vf c)
{
    return vfmaq_f32(c, a, b);
}

INLINE vf vf_accumulate(vf sum, vf a, vf b)
{
    return vf_fma(a, b, sum);
}

INLINE vf vf_max(vf a, vf b)
{
    return vmaxq_f32(a, b);
}

INLINE vf vf_min(vf a, vf b)
{
    return vminq_f32(a, b);
}

INLINE vi vf_round(vf v)
{
    return vcvtnq_s32_f32(v);
}

INLINE float vf_sum(vf v)
{
    return vaddvq_f32(v);
}

INLINE float vf_largest(vf v)
{
    return vmaxvq_f32(v);
}

INLINE unsigned vi_signs(vi v)
{
    return (unsigned)vaddvq_s32(v >> 31 & (vi){1, 2, 4, 8});
}

INLINE vf vf_load_f16(const void *from)
{
    return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from)));
}

INLINE void vf_store_f16(void *to, vf v)
{
    vst1_u16(to, vreinterpret_u16_f16(vcvt_f16_f32(v)));
}

INLINE vi vi_load_u8(const void *from)
{
    return (vi)vmovl_u16(vget_low_u16(vmovl_u8(vget_low_u8((uint8x16_t)vi_splat_bytes(from)))));
}

INLINE vi vi_load_u16(const void *from)
{
    return (vi)vmovl_u16(vld1_u16(from));
}

INLINE vi vi_pack_i8(const vi values[4])
{
    return (vi)vuzp1q_s8((int8x16_t)vuzp1q_s16((int16x8_t)values[0], (int16x8_t)values[1]),
                         (int8x16_t)vuzp1q_s16((int16x8_t)values[2], (int16x8_t)values[3]));
}

INLINE vi vi_look_up(const uint8_t table[16], vi bytes)
{
    return (vi)vqtbl1q_u8(vld1q_u8(table), (uint8x16_t)bytes);
}

INLINE vf vf_swap(vf v, int distance)
{
    return distance == 1 ? vrev64q_f32(v) : vextq_f32(v, v, 2);
}

INLINE void vf_transpose(vf rows[LANES])
{
    FOR_UNROLLED (int round = 0; round < 2; round++) {
        const vf next[LANES] = {vzip1q_f32(rows[0], rows[2]), vzip2q_f32(rows[0], rows[2]),
                                vzip1q_f32(rows[1], rows[3]), vzip2q_f32(rows[1], rows[3])};
        FOR_UNROLLED (int i = 0; i < LANES; i++)
            rows[i] = next[i];
    }
}
