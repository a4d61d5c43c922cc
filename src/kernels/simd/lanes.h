/* The vector types that the kernels in this folder are written in, once for all instruction sets.
 *
 * A file in x86/ or arm/ defines LANES, includes this header, and defines the functions declared at its
 * end. It then includes the kernels that it wants, and lists them in a table. The types are GCC's and
 * Clang's vector extensions, so + - * / & >> and comparisons work on whole vectors. */
#pragma once

#include <stdint.h>
#include <string.h>

/* FOR_UNROLLED is for a loop whose count is a constant once inlined. Unrolled, its arrays of vectors live in
 * registers. Without constants folded, or with a sanitizer's checks, each copy would be huge. */
#if defined(__OPTIMIZE__) && !defined(__SANITIZE_ADDRESS__)
#define INLINE static inline __attribute__((always_inline))
#define FOR_UNROLLED(...) _Pragma("GCC unroll 16") for (__VA_ARGS__)
#else
#define INLINE static inline
#define FOR_UNROLLED(...) for (__VA_ARGS__)
#endif
#define FOR_ROLLED(...) _Pragma("GCC unroll 1") for (__VA_ARGS__)

/* For a function whose loops need every register. Allocating them loop by loop, GCC moves sums about, which
 * adds a fifth to the instructions. */
#ifdef __clang__
#define FILLS_REGISTERS
#else
#define FILLS_REGISTERS __attribute__((optimize("ira-region=one", "fp-contract=off")))
#endif

typedef float vf __attribute__((vector_size(4 * LANES)));
typedef int32_t vi __attribute__((vector_size(4 * LANES)));
typedef uint32_t vu __attribute__((vector_size(4 * LANES)));
typedef uint16_t vh __attribute__((vector_size(4 * LANES))); /* two halves in each lane */

INLINE vf vf_splat(float value)
{
    return value - (vf){0};
}

INLINE vi vi_splat(int32_t value)
{
    return value + (vi){0};
}

/* For beside a loop that fills the registers. GCC would keep a plain zero in one throughout, and load a
 * vector of weights again for each row instead. */
INLINE vi vi_fresh_zero(void)
{
    static const volatile vi zero;
    return zero;
}

/* The four bytes at `from`, in every lane. */
INLINE vi vi_splat_bytes(const void *from)
{
    int32_t lane;
    memcpy(&lane, from, sizeof lane);
    return vi_splat(lane);
}

/* A vector anywhere. With memcpy instead, GCC joins neighbouring loads into a copy to the stack. */
typedef vi loose_vi __attribute__((aligned(1), may_alias));
typedef vf loose_vf __attribute__((aligned(1), may_alias));

INLINE vi vi_load(const void *from)
{
    return *(const loose_vi *)from;
}

INLINE void vi_store(void *to, vi v)
{
    *(loose_vi *)to = v;
}

/* Stores a vector, and keeps the compiler from holding on to it in a register. */
INLINE void set_aside(vi *to, vi v)
{
    *to = v;
    __asm__ volatile("" : "+m"(*to));
}

INLINE vi vi_lane_numbers(void)
{
    static const int32_t numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return vi_load(numbers);
}

INLINE vf vf_load(const float *from)
{
    return *(const loose_vf *)from;
}

INLINE void vf_store(float *to, vf v)
{
    *(loose_vf *)to = v;
}

/* These two touch only the first n values, if there are fewer than LANES. The rest load as zero. */
INLINE vf vf_load_some(const float *from, int n)
{
    if (__builtin_expect(n >= LANES, 1))
        return vf_load(from);
    float some[LANES] = {0};
    for (int i = 0; i < n; i++)
        some[i] = from[i];
    return vf_load(some);
}

INLINE void vf_store_some(float *to, vf v, int n)
{
    if (__builtin_expect(n >= LANES, 1)) {
        vf_store(to, v);
        return;
    }
    float some[LANES];
    vf_store(some, v);
    for (int i = 0; i < n; i++)
        to[i] = some[i];
}

INLINE vf vi_to_float(vi v)
{
    return __builtin_convertvector(v, vf);
}

/* `mask` is the result of a comparison. */
INLINE vf vf_select(vi mask, vf if_set, vf if_clear)
{
    return (vf)((mask & (vi)if_set) | (~mask & (vi)if_clear));
}

INLINE vf vf_abs(vf v)
{
    return (vf)((vi)v & 0x7FFFFFFF);
}

/* What each instruction set provides. */

INLINE vf vf_fma(vf a, vf b, vf c); /* a * b + c, rounded once */
INLINE vf vf_max(vf a, vf b);       /* both are NaN if b is */
INLINE vf vf_min(vf a, vf b);
INLINE vi vf_round(vf v);
INLINE float vf_sum(vf v);
INLINE float vf_largest(vf v);
INLINE unsigned vi_signs(vi v); /* bit i is set if lane i is negative */
INLINE vf vf_load_f16(const void *from);
INLINE void vf_store_f16(void *to, vf v);
INLINE vi vi_load_u8(const void *from); /* LANES values, widened */
INLINE vi vi_load_u16(const void *from);
INLINE vi vi_pack_i8(const vi values[4]);                /* each from -128 to 127, into a byte */
INLINE vi vi_look_up(const uint8_t table[16], vi bytes); /* table[b] for each byte b, all below 16 */
INLINE vf vf_swap(vf v, int distance);                   /* lane i takes lane i ^ distance */
INLINE void vf_transpose(vf rows[LANES]);

/* sum + a * b, like vf_fma, but in the order written. In a tile that fills the registers, a compiler that is
 * free to reorder these loads ahead, spills, and loses a third of the speed. */
INLINE vf vf_accumulate(vf sum, vf a, vf b);
