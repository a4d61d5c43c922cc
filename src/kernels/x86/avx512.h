/* The vector functions of simd/lanes.h in AVX-512. */
#pragma once

#include <immintrin.h>

enum { LANES = 16, REGISTERS = 32 };

#include "kernels/simd/lanes.h"

/* Instructions that add to `sum` in its own register, and in the order written. The other operands are in
 * Intel's order. A test that emulates AVX-512 has its own definitions. */
#ifndef ACCUMULATE_BY
#define ACCUMULATE_BY(mnemonic, sum, a, b) \
    __asm__ volatile(#mnemonic " %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b))
#define ADD_BY(mnemonic, sum, a) __asm__ volatile(#mnemonic " %1, %0, %0" : "+v"(sum) : "v"(a))
#endif

INLINE vf vf_fma(vf a, vf b, vf c)
{
    return _mm512_fmadd_ps(a, b, c);
}

INLINE vf vf_accumulate(vf sum, vf a, vf b)
{
    ACCUMULATE_BY(vfmadd231ps, sum, a, b);
    return sum;
}

INLINE vf vf_max(vf a, vf b)
{
    return _mm512_max_ps(a, b);
}

INLINE vf vf_min(vf a, vf b)
{
    return _mm512_min_ps(a, b);
}

INLINE vi vf_round(vf v)
{
    return (vi)_mm512_cvtps_epi32(v);
}

INLINE float vf_sum(vf v)
{
    return _mm512_reduce_add_ps(v);
}

INLINE float vf_largest(vf v)
{
    return _mm512_reduce_max_ps(v);
}

INLINE unsigned vi_signs(vi v)
{
    return _mm512_movepi32_mask((__m512i)v);
}

INLINE vf vf_load_f16(const void *from)
{
    return _mm512_cvtph_ps(_mm256_loadu_si256(from));
}

INLINE void vf_store_f16(void *to, vf v)
{
    _mm256_storeu_si256(to, _mm512_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

INLINE vi vi_load_u8(const void *from)
{
    return (vi)_mm512_cvtepu8_epi32(_mm_loadu_si128(from));
}

INLINE vi vi_load_u16(const void *from)
{
    return (vi)_mm512_cvtepu16_epi32(_mm256_loadu_si256(from));
}

INLINE vi vi_pack_i8(const vi values[4])
{
    const __m512i bytes = _mm512_packs_epi16(_mm512_packs_epi32((__m512i)values[0], (__m512i)values[1]),
                                             _mm512_packs_epi32((__m512i)values[2], (__m512i)values[3]));
    const vi order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    return (vi)_mm512_permutexvar_epi32((__m512i)order, bytes);
}

/* In each 16 bits, the sum of two products of an unsigned byte and a signed one. It saturates. */
INLINE vi multiply_bytes(vi unsigned_bytes, vi signed_bytes)
{
    return (vi)_mm512_maddubs_epi16((__m512i)unsigned_bytes, (__m512i)signed_bytes);
}

INLINE vi vi_look_up(const uint8_t table[16], vi bytes)
{
    return (vi)_mm512_shuffle_epi8(_mm512_broadcast_i32x4(_mm_loadu_si128((const void *)table)),
                                   (__m512i)bytes);
}

INLINE vf vf_swap(vf v, int distance)
{
    return distance == 1   ? _mm512_permute_ps(v, 0xB1)
           : distance == 2 ? _mm512_permute_ps(v, 0x4E)
           : distance == 4 ? _mm512_shuffle_f32x4(v, v, 0xB1)
                           : _mm512_shuffle_f32x4(v, v, 0x4E);
}

INLINE void vf_transpose(vf rows[LANES])
{
    /* Interleaving row i with row i + 8 turns the bits of (row, lane) left by one; four times swaps them. */
    const vi first_halves = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
    FOR_UNROLLED (int round = 0; round < 4; round++) {
        vf next[LANES];
        FOR_UNROLLED (int i = 0; i < LANES; i++)
            next[i] =
                _mm512_permutex2var_ps(rows[i / 2], (__m512i)(first_halves + i % 2 * 8), rows[i / 2 + 8]);
        FOR_UNROLLED (int i = 0; i < LANES; i++)
            rows[i] = next[i];
    }
}
