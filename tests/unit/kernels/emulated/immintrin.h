/* Takes the place of the compiler's header: the instructions that the AVX-512 kernels use, in plain C, as
 * Intel's manual defines them. */
#pragma once

#include <math.h>
#include <stdint.h>

#include "base/alloc.h"
#include "base/dtype.h"

#define ACCUMULATE_BY(mnemonic, sum, a, b) \
    ((sum) = (__typeof__(sum))mnemonic((__m512i)(sum), (__m512i)(a), (__m512i)(b)))
#define ADD_BY(mnemonic, sum, a) ((sum) = (__typeof__(sum))mnemonic((__m512i)(sum), (__m512i)(a)))

/* NOLINTBEGIN(bugprone-reserved-identifier) */

#define VECTOR(type, bytes) type __attribute__((vector_size(bytes)))
typedef VECTOR(float, 64) __m512;
typedef VECTOR(long long, 64) __m512i;
typedef VECTOR(long long, 32) __m256i;
typedef VECTOR(long long, 16) __m128i;
typedef VECTOR(uint8_t, 64) u8x64;
typedef VECTOR(int8_t, 64) i8x64;
typedef VECTOR(uint16_t, 64) u16x32;
typedef VECTOR(int16_t, 64) i16x32;
typedef VECTOR(uint32_t, 64) u32x16;
typedef VECTOR(int32_t, 64) i32x16;
typedef VECTOR(uint16_t, 32) u16x16;
typedef VECTOR(uint8_t, 16) u8x16;

enum { _MM_FROUND_TO_NEAREST_INT };

/* Defines an instruction by the value of element i of its result. */
#define BY_ELEMENT(result, name, parameters, elements, value)   \
    static inline result name parameters                        \
    {                                                           \
        elements r;                                             \
        for (int i = 0; i < (int)(sizeof r / sizeof r[0]); i++) \
            r[i] = (value);                                     \
        return (result)r;                                       \
    }

static inline int saturate(int value, int largest)
{
    return MAX(-largest - 1, MIN(value, largest));
}

/* The sum of the ith n products of unsigned bytes and signed ones. */
static inline int byte_products(__m512i a, __m512i b, int i, int n)
{
    int sum = 0;
    for (int k = n * i; k < n * (i + 1); k++)
        sum += ((u8x64)a)[k] * ((i8x64)b)[k];
    return sum;
}

static inline uint32_t word_product(__m512i a, __m512i b, int i)
{
    return (uint32_t)(((i16x32)a)[i] * ((i16x32)b)[i]);
}

static inline float flush(float value)
{
    return fpclassify(value) == FP_SUBNORMAL ? copysignf(0, value) : value;
}

static inline float add_bf16_product(float sum, __m512i a, __m512i b, int i)
{
    return flush(fmaf(flush(bf16_to_f32(((u16x32)a)[i])), flush(bf16_to_f32(((u16x32)b)[i])), flush(sum)));
}

static inline __m128i _mm_loadu_si128(const void *from)
{
    __m128i v;
    memcpy(&v, from, sizeof v);
    return v;
}

static inline __m256i _mm256_loadu_si256(const void *from)
{
    __m256i v;
    memcpy(&v, from, sizeof v);
    return v;
}

static inline void _mm256_storeu_si256(void *to, __m256i v)
{
    memcpy(to, &v, sizeof v);
}

/* clang-format off */
BY_ELEMENT(__m512, _mm512_fmadd_ps, (__m512 a, __m512 b, __m512 c), __m512, fmaf(a[i], b[i], c[i]))
BY_ELEMENT(__m512, _mm512_max_ps, (__m512 a, __m512 b), __m512, a[i] > b[i] ? a[i] : b[i])
BY_ELEMENT(__m512, _mm512_min_ps, (__m512 a, __m512 b), __m512, a[i] < b[i] ? a[i] : b[i])

BY_ELEMENT(__m512i, _mm512_cvtps_epi32, (__m512 a), i32x16,
           fabsf(a[i]) < 0x1p31F ? (int32_t)rintf(a[i]) : INT32_MIN)
BY_ELEMENT(__m512, _mm512_cvtph_ps, (__m256i a), __m512, f16_to_f32(((u16x16)a)[i]))
BY_ELEMENT(__m256i, _mm512_cvtps_ph, (__m512 a, int rounding), u16x16, ((void)rounding, f32_to_f16(a[i])))
BY_ELEMENT(__m256i, _mm512_cvtneps_pbh, (__m512 a), u16x16, f32_to_bf16(flush(a[i])))
BY_ELEMENT(__m512i, _mm512_cvtepu8_epi32, (__m128i a), i32x16, ((u8x16)a)[i])
BY_ELEMENT(__m512i, _mm512_cvtepu16_epi32, (__m256i a), i32x16, ((u16x16)a)[i])

BY_ELEMENT(__m512i, _mm512_set1_epi16, (int16_t a), i16x32, a)
BY_ELEMENT(__m512i, _mm512_broadcast_i32x4, (__m128i a), u8x64, ((u8x16)a)[i % 16])

/* These work within each 128 bits. */
BY_ELEMENT(__m512i, _mm512_packs_epi32, (__m512i a, __m512i b), i16x32,
           saturate(((i32x16)(i & 4 ? b : a))[i / 8 * 4 + i % 4], INT16_MAX))
BY_ELEMENT(__m512i, _mm512_packs_epi16, (__m512i a, __m512i b), i8x64,
           saturate(((i16x32)(i & 8 ? b : a))[i / 16 * 8 + i % 8], INT8_MAX))
BY_ELEMENT(__m512i, _mm512_shuffle_epi8, (__m512i a, __m512i b), u8x64,
           ((u8x64)b)[i] & 0x80 ? 0 : ((u8x64)a)[i / 16 * 16 + ((u8x64)b)[i] % 16])
BY_ELEMENT(__m512, _mm512_permute_ps, (__m512 a, int order), __m512,
           a[i / 4 * 4 + (order >> i % 4 * 2 & 3)])

BY_ELEMENT(__m512, _mm512_shuffle_f32x4, (__m512 a, __m512 b, int order), __m512,
           (i < 8 ? a : b)[(order >> i / 4 * 2 & 3) * 4 + i % 4])
BY_ELEMENT(__m512i, _mm512_permutexvar_epi32, (__m512i order, __m512i a), i32x16,
           ((i32x16)a)[((i32x16)order)[i] & 15])
BY_ELEMENT(__m512, _mm512_permutex2var_ps, (__m512 a, __m512i order, __m512 b), __m512,
           (((i32x16)order)[i] & 16 ? b : a)[((i32x16)order)[i] & 15])

BY_ELEMENT(__m512i, _mm512_maddubs_epi16, (__m512i a, __m512i b), i16x32,
           saturate(byte_products(a, b, i, 2), INT16_MAX))
BY_ELEMENT(__m512i, _mm512_madd_epi16, (__m512i a, __m512i b), u32x16,
           word_product(a, b, 2 * i) + word_product(a, b, 2 * i + 1))

/* Those that the kernels name in assembly, with their operands in Intel's order. */
BY_ELEMENT(__m512i, vpaddw, (__m512i sum, __m512i a), u16x32, ((u16x32)sum)[i] + ((u16x32)a)[i])
BY_ELEMENT(__m512i, vpaddd, (__m512i sum, __m512i a), u32x16, ((u32x16)sum)[i] + ((u32x16)a)[i])
BY_ELEMENT(__m512i, vpdpbusd, (__m512i sum, __m512i a, __m512i b), u32x16,
           ((u32x16)sum)[i] + (uint32_t)byte_products(a, b, i, 4))
BY_ELEMENT(__m512i, vpdpwssd, (__m512i sum, __m512i a, __m512i b), u32x16,
           ((u32x16)sum)[i] + word_product(a, b, 2 * i) + word_product(a, b, 2 * i + 1))
BY_ELEMENT(__m512, vfmadd231ps, (__m512i sum, __m512i a, __m512i b), __m512,
           fmaf(((__m512)a)[i], ((__m512)b)[i], ((__m512)sum)[i]))
BY_ELEMENT(__m512, vdpbf16ps, (__m512i sum, __m512i a, __m512i b), __m512,
           add_bf16_product(add_bf16_product(((__m512)sum)[i], a, b, 2 * i + 1), a, b, 2 * i))
/* clang-format on */

static inline float _mm512_reduce_add_ps(__m512 a)
{
    for (int half = 8; half > 0; half /= 2)
        for (int i = 0; i < half; i++)
            a[i] += a[i + half];
    return a[0];
}

static inline unsigned _mm512_movepi32_mask(__m512i a)
{
    unsigned mask = 0;
    for (int i = 0; i < 16; i++)
        mask |= ((u32x16)a)[i] >> 31 << i;
    return mask;
}

static inline float _mm512_reduce_max_ps(__m512 a)
{
    for (int i = 1; i < 16; i++)
        a[0] = a[0] > a[i] ? a[0] : a[i];
    return a[0];
}

/* NOLINTEND(bugprone-reserved-identifier) */
