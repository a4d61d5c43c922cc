/* The vector functions of simd/lanes.h in AVX2. */
#pragma once

#include <immintrin.h>

enum { LANES = 8, REGISTERS = 16 };

#include "kernels/simd/lanes.h"

INLINE vf vf_fma(vf a, vf b, vf c)
{
    return _mm256_fmadd_ps(a, b, c);
}

INLINE vf vf_accumulate(vf sum, vf a, vf b)
{
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
    return sum;
}

INLINE vf vf_max(vf a, vf b)
{
    return _mm256_max_ps(a, b);
}

INLINE vf vf_min(vf a, vf b)
{
    return _mm256_min_ps(a, b);
}

INLINE vi vf_round(vf v)
{
    return (vi)_mm256_cvtps_epi32(v);
}

INLINE vf vf_swap(vf v, int distance)
{
    return distance == 1   ? _mm256_permute_ps(v, 0xB1)
           : distance == 2 ? _mm256_permute_ps(v, 0x4E)
                           : _mm256_permute2f128_ps(v, v, 1);
}

INLINE float vf_sum(vf v)
{
    FOR_UNROLLED (int round = 0; round < 3; round++)
        v += vf_swap(v, 4 >> round);
    return v[0];
}

INLINE float vf_largest(vf v)
{
    FOR_UNROLLED (int round = 0; round < 3; round++)
        v = vf_max(v, vf_swap(v, 4 >> round));
    return v[0];
}

INLINE unsigned vi_signs(vi v)
{
    return (unsigned)_mm256_movemask_ps((__m256)v);
}

INLINE vf vf_load_f16(const void *from)
{
    return _mm256_cvtph_ps(_mm_loadu_si128(from));
}

INLINE void vf_store_f16(void *to, vf v)
{
    _mm_storeu_si128(to, _mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

INLINE vi vi_load_u8(const void *from)
{
    return (vi)_mm256_cvtepu8_epi32(_mm_loadl_epi64(from));
}

INLINE vi vi_load_u16(const void *from)
{
    return (vi)_mm256_cvtepu16_epi32(_mm_loadu_si128(from));
}

INLINE vi vi_pack_i8(const vi values[4])
{
    const __m256i bytes = _mm256_packs_epi16(_mm256_packs_epi32((__m256i)values[0], (__m256i)values[1]),
                                             _mm256_packs_epi32((__m256i)values[2], (__m256i)values[3]));
    return (vi)_mm256_permutevar8x32_epi32(bytes, (__m256i)(vi){0, 4, 1, 5, 2, 6, 3, 7});
}

/* In each 16 bits, the sum of two products of an unsigned byte and a signed one. It saturates. */
INLINE vi multiply_bytes(vi unsigned_bytes, vi signed_bytes)
{
    return (vi)_mm256_maddubs_epi16((__m256i)unsigned_bytes, (__m256i)signed_bytes);
}

INLINE vi vi_look_up(const uint8_t table[16], vi bytes)
{
    return (vi)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)table)),
                                   (__m256i)bytes);
}

INLINE void vf_transpose(vf rows[LANES])
{
    /* Two rounds of interleaving transpose each 4 x 4 quarter; then two of the quarters change places. */
    vf next[LANES];
    FOR_UNROLLED (int round = 0; round < 2; round++) {
        FOR_UNROLLED (int i = 0; i < LANES; i += 2) {
            const int from = i / 4 * 4 + i % 4 / 2;
            next[i] = _mm256_unpacklo_ps(rows[from], rows[from + 2]);
            next[i + 1] = _mm256_unpackhi_ps(rows[from], rows[from + 2]);
        }
        FOR_UNROLLED (int i = 0; i < LANES; i++)
            rows[i] = next[i];
    }
    FOR_UNROLLED (int i = 0; i < 4; i++) {
        rows[i] = _mm256_permute2f128_ps(next[i], next[i + 4], 0x20);
        rows[i + 4] = _mm256_permute2f128_ps(next[i], next[i + 4], 0x31);
    }
}
