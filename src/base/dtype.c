#include "base/dtype.h"

#include <assert.h>
#include <math.h>

float f16_to_f32(uint16_t half)
{
    const uint32_t sign = (uint32_t)(half & 0x8000) << 16, magnitude = half & 0x7FFF;
    if (magnitude >= 0x7C00)
        return f32_from_bits(sign | 0x7F800000 | magnitude << 13);
    if (magnitude < 0x0400)
        return f32_from_bits(sign | f32_bits((float)magnitude * 0x1p-24F));
    return f32_from_bits(sign | ((magnitude << 13) + ((127 - 15) << 23)));
}

uint16_t f32_to_f16(float value)
{
    const uint32_t sign = f32_bits(value) >> 16 & 0x8000;
    const float magnitude = fabsf(value);
    if (!(magnitude < 65520))
        return (uint16_t)(sign | (isnan(value) ? 0x7E00 : 0x7C00));
    if (magnitude < 0x1p-14F)
        return (uint16_t)(sign | (uint32_t)lrintf(magnitude * 0x1p24F));
    const uint32_t bits = f32_bits(magnitude) - ((127 - 15) << 23);
    return (uint16_t)(sign | (bits + 0xFFF + (bits >> 13 & 1)) >> 13);
}

void widen_to_f32(float *to, const void *from, enum dtype type, size_t n)
{
    assert(type == DTYPE_F32 || type == DTYPE_BF16 || type == DTYPE_F16);
    const uint16_t *halves = from;
    if (type == DTYPE_F32)
        memcpy(to, from, n * sizeof *to);
    else if (type == DTYPE_BF16)
        for (size_t i = 0; i < n; i++)
            to[i] = bf16_to_f32(halves[i]);
    else
        for (size_t i = 0; i < n; i++)
            to[i] = f16_to_f32(halves[i]);
}

void narrow_from_f32(void *to, const float *from, enum dtype type, size_t n)
{
    assert(type == DTYPE_F32 || type == DTYPE_BF16 || type == DTYPE_F16);
    uint16_t *halves = to;
    if (type == DTYPE_F32)
        memcpy(to, from, n * sizeof *from);
    else if (type == DTYPE_BF16)
        for (size_t i = 0; i < n; i++)
            halves[i] = f32_to_bf16(from[i]);
    else
        for (size_t i = 0; i < n; i++)
            halves[i] = f32_to_f16(from[i]);
}

static float least_scale(const float *values, enum dtype type, size_t n)
{
    /* These leave room for a scale that rounds down by 1/256, and for values that round up. */
    enum { I16_LARGEST = 32600, I16_LENGTH = 46000 };
    int32_t bits = 0; /* they order as magnitudes do, with NaN the largest */
    for (size_t i = 0; i < n; i++) {
        const int32_t own = (int32_t)(f32_bits(values[i]) & 0x7FFFFFFF);
        bits = own > bits ? own : bits;
    }
    const float largest = f32_from_bits((uint32_t)bits);
    if (type == DTYPE_I8 || !isfinite(largest))
        return largest / INT8_MAX;
    double squares = 0;
    for (size_t i = 0; i < n; i++)
        squares += (double)values[i] * values[i];
    return fmaxf(largest / I16_LARGEST, (float)(sqrt(squares) / I16_LENGTH));
}

uint16_t narrow_to_scaled(void *to, const float *from, enum dtype type, size_t n)
{
    assert(dtype_is_scaled(type));
    const uint16_t bits = f32_to_bf16(least_scale(from, type, n));
    const float scale = bf16_to_f32(bits);
    if (!isnormal(scale)) {
        memset(to, 0, n * dtype_bytes(type));
        return isfinite(scale) ? 0 : f32_to_bf16(NAN);
    }
    const float inverse = (1 - 0x1p-20F) / scale; /* so that 127.496 cannot round up */
    for (size_t i = 0; type == DTYPE_I8 && i < n; i++)
        ((int8_t *)to)[i] = (int8_t)(int32_t)(from[i] * inverse + copysignf(0.5F, from[i]));
    for (size_t i = 0; type == DTYPE_I16 && i < n; i++)
        ((int16_t *)to)[i] = (int16_t)(int32_t)(from[i] * inverse + copysignf(0.5F, from[i]));
    return bits;
}
