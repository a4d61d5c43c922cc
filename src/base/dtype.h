/* Element types, and conversions among the floating ones. Narrowing rounds to nearest, ties to even. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

enum dtype { DTYPE_F32, DTYPE_BF16, DTYPE_F16, DTYPE_I32, DTYPE_U8, DTYPE_I8, DTYPE_I16 };

static inline size_t dtype_bytes(enum dtype type)
{
    return type == DTYPE_U8 || type == DTYPE_I8 ? 1 : type == DTYPE_F32 || type == DTYPE_I32 ? 4 : 2;
}

/* Whether runs of its values go with a BF16 scale, by which they are multiplied. */
static inline bool dtype_is_scaled(enum dtype type)
{
    return type == DTYPE_I8 || type == DTYPE_I16;
}

static inline uint32_t f32_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float f32_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline float bf16_to_f32(uint16_t half)
{
    return f32_from_bits((uint32_t)half << 16);
}

static inline uint16_t f32_to_bf16(float value)
{
    const uint32_t bits = f32_bits(value);
    return (uint16_t)(value != value ? bits >> 16 | 0x40 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

float f16_to_f32(uint16_t half);
uint16_t f32_to_f16(float value);

/* Converts n values of a floating type. */
void widen_to_f32(float *to, const void *from, enum dtype type, size_t n);
void narrow_from_f32(void *to, const float *from, enum dtype type, size_t n);

/* Converts one run to a scaled type, and returns its scale: NaN if a value is not finite. An I16 run is no
 * longer, as a vector, than the root of 2^31, so the dot product of two cannot overflow. */
uint16_t narrow_to_scaled(void *to, const float *from, enum dtype type, size_t n);
