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
