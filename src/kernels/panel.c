#include "kernels/panel.h"

#include <assert.h>
#include <math.h>

#include "base/alloc.h"

/* -30 -23 -18 -14 -10 -7 -4 -1 and their opposites: Lloyd-Max levels for a deviation of Q4_DEVIATION. */
const uint8_t q4_levels[16] = {2, 9, 14, 18, 22, 25, 28, 31, 33, 36, 39, 42, 46, 50, 55, 62};
static const float Q4_DEVIATION = 11;

const int8_t q12_factors[16] = {0, 1, 2, 4, 8, 16, 32, 64, 0, -1, -2, -4, -8, -16, -32, -64};

const uint8_t mxfp4_levels[16] = {32, 33, 34, 35, 36, 38, 40, 44, 32, 31, 30, 29, 28, 26, 24, 20};

/* Arbitrary. Without them, inputs that share a sign would all pile up in the transform's first value. */
const float rotation_signs[GROUP_INPUTS] = {
    1,  -1, -1, 1, 1,  1,  -1, 1,  -1, -1, 1,  -1, 1, 1,  1,  1,  -1, 1, -1, -1, -1, 1,
    1,  -1, 1,  1, -1, -1, -1, -1, 1,  -1, 1,  -1, 1, 1,  -1, 1,  1,  1, -1, -1, 1,  -1,
    -1, -1, 1,  1, -1, 1,  -1, 1,  1,  -1, -1, -1, 1, -1, 1,  -1, -1, 1, 1,  -1,
};

const char *panel_format_name(enum panel_format format)
{
    static const char *const names[PANEL_FORMATS] = {"f32", "bf16", "f16", "q12", "q8", "q4", "mxfp4"};
    return names[format];
}

enum panel_format panel_format_of(enum dtype type)
{
    return type == DTYPE_BF16 ? PANEL_BF16 : type == DTYPE_F16 ? PANEL_F16 : PANEL_F32;
}

void rotate_group(float values[GROUP_INPUTS])
{
    for (int k = 0; k < GROUP_INPUTS; k++)
        values[k] *= rotation_signs[k];
    /* Each round pairs neighbours and parts their sums from their differences. That moves the next index
     * bit into last place, so all six rounds are the same loop. */
    for (int round = 0; round < 6; round++) {
        float next[GROUP_INPUTS];
        for (size_t k = 0; k < GROUP_INPUTS / 2; k++) {
            next[k] = values[2 * k] + values[2 * k + 1];
            next[k + GROUP_INPUTS / 2] = values[2 * k] - values[2 * k + 1];
        }
        memcpy(values, next, sizeof next);
    }
}

/* Each packer below writes one output's part of one group, from `n` of its stored values. */

static void put_lanes(uint8_t *group, size_t output, const uint8_t *lanes, int n_steps)
{
    for (size_t step = 0; step < (size_t)n_steps; step++)
        memcpy(group + step * STEP_BYTES + output * 4, lanes + step * 4, 4);
}

static void pack_floats(uint8_t *group, size_t output, enum dtype type, const uint8_t *values, size_t n)
{
    if (type == DTYPE_F16) {
        for (size_t k = 0; k < n; k++)
            memcpy(group + (k * PANEL_OUTPUTS + output) * 2, values + k * 2, 2);
        return;
    }
    const size_t size_bytes = n * dtype_bytes(type);
    put_lanes(group, output, values, (int)(size_bytes / 4));
    if (size_bytes % 4)
        memcpy(group + size_bytes / 4 * STEP_BYTES + output * 4, values + size_bytes - 2, 2);
}

static void pack_mxfp4(uint8_t *group, size_t output, const uint8_t *codes, const uint8_t *scales, size_t n)
{
    put_lanes(group, output, codes, (int)n / panel_step_inputs(PANEL_MXFP4));
    for (size_t block = 0; block < n / MXFP4_BLOCK; block++)
        group[panel_scales_offset(PANEL_MXFP4) + block * PANEL_OUTPUTS + output] = scales[block];
}

/* As bits, which order as magnitudes do. NaN is the largest, and so reaches the scale. */
static float largest_magnitude(const float values[GROUP_INPUTS])
{
    int32_t largest = 0;
    for (int k = 0; k < GROUP_INPUTS; k++)
        largest = MAX(largest, (int32_t)(f32_bits(values[k]) & 0x7FFFFFFF));
    return f32_from_bits((uint32_t)largest);
}

/* The least power of two under which the values fit Q12's limits; NaN if one is not finite. */
static float q12_scale(const float values[GROUP_INPUTS])
{
    const float largest = largest_magnitude(values);
    const float unit = MAX(f32_from_bits(f32_bits(largest) & 0x7F800000), Q12_LEAST_UNIT);
    float squares = 0;
    for (int k = 0; k < GROUP_INPUTS; k++)
        squares += (values[k] / unit) * (values[k] / unit);
    const int n_bits = Q12_UNIT_BITS - (squares > Q12_SQUARES) - (squares > 4 * Q12_SQUARES);
    return isfinite(largest) ? unit / (float)(1 << n_bits) : NAN;
}

static void pack_q12(uint8_t *group, size_t output, const void *stored, size_t n)
{
    float values[GROUP_INPUTS] = {0};
    widen_to_f32(values, stored, DTYPE_BF16, n);
    const float scale = q12_scale(values);
    uint8_t bytes[GROUP_INPUTS] = {0};
    uint8_t codes[GROUP_INPUTS] = {0};
    for (int k = 0; k < GROUP_INPUTS && !isnan(scale); k++) {
        const float level = fabsf(values[k]) * (1 / scale);
        const int32_t shift = MAX(0, (int32_t)(f32_bits(level) >> 23) - (127 + 7));
        bytes[k] = (uint8_t)(int32_t)(f32_from_bits(f32_bits(level) - ((uint32_t)shift << 23)) + 0.5F);
        codes[k] = (uint8_t)((f32_bits(values[k]) >> 31 << 3) + 1 + (uint32_t)shift);
    }
    for (size_t k = 0; k < GROUP_INPUTS; k += 8) {
        uint32_t lanes[4];
        memcpy(lanes, bytes + k, 8);
        memcpy(lanes + 2, codes + k, 8);
        lanes[2] |= lanes[3] << 4;
        put_lanes(group + k / 8 * 3 * STEP_BYTES, output, (const uint8_t *)lanes, 3);
    }
    const uint16_t bits = (uint16_t)(f32_bits(scale) >> 16);
    memcpy(group + panel_scales_offset(PANEL_Q12) + output * sizeof bits, &bits, sizeof bits);
}

/* The greatest length of the values that meet in one 16-bit sum, as a multiple of `unit`. */
static float longest_run(const float values[GROUP_INPUTS], float unit)
{
    const float inverse = 1 / unit;
    float longest = 0;
    for (int first = 0; first < GROUP_INPUTS; first += Q8_RUN_INPUTS) {
        float squares[4] = {0};
        for (int k = first; k < first + Q8_RUN_INPUTS; k += 4)
            for (int i = 0; i < 4; i++)
                squares[i] += (values[k + i] * inverse) * (values[k + i] * inverse);
        longest = MAX(longest, MAX(squares[0] + squares[1], squares[2] + squares[3]));
    }
    return sqrtf(longest);
}

/* Returns the scale, as BF16 bits. */
static uint16_t quantize_q8(uint8_t bytes[GROUP_INPUTS], const float values[GROUP_INPUTS], bool short_sums)
{
    /* Rounding to BF16 may lower the scale by 1/256, which leaves the largest value below 127.5. That and the
     * rounding of its values lengthen a run by less than 3. */
    const float unit = largest_magnitude(values) / 127;
    const float excess = short_sums && isnormal(unit) ? longest_run(values, unit) / (Q8_RUN_LENGTH - 3) : 0;
    const uint16_t scale = f32_to_bf16(unit * MAX(1, excess));
    const float inverse = 1 / bf16_to_f32(scale);
    if (!isnormal(bf16_to_f32(scale)) || !isnormal(inverse))
        memset(bytes, Q8_OFFSET, GROUP_INPUTS);
    else
        for (int k = 0; k < GROUP_INPUTS; k++)
            bytes[k] = (uint8_t)(int)(values[k] * inverse + (Q8_OFFSET + 0.5F));
    return scale;
}

/* Gives each value its nearest level under `scale`, and returns the scale that fits those levels best. */
static float choose_q4_levels(uint8_t codes[GROUP_INPUTS], const float values[GROUP_INPUTS], float scale)
{
    int rank[GROUP_INPUTS] = {0}; /* among the positive levels */
    for (int level = 8; level < 15; level++) {
        const float boundary = scale * ((float)(q4_levels[level] + q4_levels[level + 1]) / 2 - NIBBLE_OFFSET);
        for (int k = 0; k < GROUP_INPUTS; k++)
            rank[k] += fabsf(values[k]) > boundary;
    }
    float product = 0;
    int squares = 0;
    for (int k = 0; k < GROUP_INPUTS; k++) {
        codes[k] = (uint8_t)(values[k] < 0 ? 7 - rank[k] : 8 + rank[k]);
        const int level = q4_levels[codes[k]] - NIBBLE_OFFSET;
        product += (float)level * values[k];
        squares += level * level;
    }
    return product / (float)squares;
}

static uint16_t quantize_q4(uint8_t bytes[GROUP_INPUTS / 2], const float values[GROUP_INPUTS])
{
    float squares = 0;
    for (int k = 0; k < GROUP_INPUTS; k++)
        squares += values[k] * values[k];
    uint8_t codes[GROUP_INPUTS];
    float scale = sqrtf(squares / GROUP_INPUTS) / Q4_DEVIATION;
    for (int round = 0; round < 2; round++)
        scale = choose_q4_levels(codes, values, scale);
    for (size_t i = 0; i < GROUP_INPUTS / 2; i++)
        bytes[i] = (uint8_t)(codes[2 * i] | codes[2 * i + 1] << 4);
    return f32_to_bf16(scale);
}

static void pack_quantized(uint8_t *group, size_t output, enum panel_format format,
                           const struct panel_source *source, const void *stored, size_t n)
{
    float values[GROUP_INPUTS] = {0};
    widen_to_f32(values, stored, source->type, n);
    rotate_group(values);
    for (int k = 0; k < GROUP_INPUTS; k++)
        values[k] /= GROUP_INPUTS;
    uint8_t bytes[GROUP_INPUTS];
    const uint16_t scale =
        format == PANEL_Q8 ? quantize_q8(bytes, values, source->short_sums) : quantize_q4(bytes, values);
    put_lanes(group, output, bytes, panel_group_steps(format));
    memcpy(group + panel_scales_offset(format) + output * sizeof scale, &scale, sizeof scale);
}

void panel_pack(void *panel, enum panel_format format, const struct panel_source *source)
{
    assert(source->n_outputs <= PANEL_OUTPUTS);
    assert((source->type == DTYPE_U8) == (format == PANEL_MXFP4));
    assert(format != PANEL_Q12 || source->type == DTYPE_BF16);
    assert(format >= PANEL_Q12 || format == panel_format_of(source->type));
    const size_t n_inputs = (size_t)source->n_inputs;
    const uint8_t *values = source->values;
    uint8_t *group = panel;
    for (size_t first = 0; first < n_inputs; first += GROUP_INPUTS, group += panel_group_bytes(format)) {
        const size_t n = MIN(n_inputs - first, GROUP_INPUTS);
        if (n < GROUP_INPUTS || source->n_outputs < PANEL_OUTPUTS)
            memset(group, 0, panel_group_bytes(format));
        for (size_t output = 0; output < (size_t)source->n_outputs; output++) {
            const size_t at = output * n_inputs + first;
            if (format == PANEL_MXFP4)
                pack_mxfp4(group, output, values + at / 2, source->scales + at / MXFP4_BLOCK, n);
            else if (format == PANEL_Q12)
                pack_q12(group, output, values + at * dtype_bytes(source->type), n);
            else if (panel_is_rotated(format))
                pack_quantized(group, output, format, source, values + at * dtype_bytes(source->type), n);
            else
                pack_floats(group, output, source->type, values + at * dtype_bytes(source->type), n);
        }
    }
}

static float unpack_integer(enum panel_format format, const uint8_t *group, size_t k, size_t output)
{
    const uint8_t *scales = group + panel_scales_offset(format);
    const uint16_t *halves = (const uint16_t *)scales;
    if (format == PANEL_Q12) {
        const uint8_t *at = group + k / 8 * 3 * STEP_BYTES + output * 4 + k % 4;
        const int code = at[(size_t)2 * STEP_BYTES] >> (k & 4) & 15;
        return (float)(at[k / 4 % 2 * STEP_BYTES] * q12_factors[code]) * bf16_to_f32(halves[output]);
    }
    const uint8_t *lane = group + k / panel_step_inputs(format) * STEP_BYTES + output * 4;
    if (format == PANEL_Q8)
        return (float)(lane[k % 4] - Q8_OFFSET) * bf16_to_f32(halves[output]);
    const int code = lane[k % 8 / 2] >> k % 2 * 4 & 15;
    if (format == PANEL_Q4)
        return (float)(q4_levels[code] - NIBBLE_OFFSET) * bf16_to_f32(halves[output]);
    /* An exponent byte is an f32's exponent field. So 0 gives zero, not 2^-127, and 255 is not finite. */
    const float scale = f32_from_bits((uint32_t)scales[k / MXFP4_BLOCK * PANEL_OUTPUTS + output] << 23);
    return (float)(mxfp4_levels[code] - NIBBLE_OFFSET) * (scale / 2);
}

void panel_unpack_group(float values[GROUP_INPUTS][PANEL_OUTPUTS], enum panel_format format,
                        const void *group)
{
    const uint16_t *halves = group;
    if (format == PANEL_F32 || format == PANEL_F16) {
        widen_to_f32((float *)values, group, format == PANEL_F32 ? DTYPE_F32 : DTYPE_F16,
                     (size_t)GROUP_INPUTS * PANEL_OUTPUTS);
    } else if (format == PANEL_BF16) {
        for (size_t k = 0; k < GROUP_INPUTS; k++)
            for (size_t output = 0; output < PANEL_OUTPUTS; output++)
                values[k][output] = bf16_to_f32(halves[(k / 2 * PANEL_OUTPUTS + output) * 2 + k % 2]);
    } else {
        for (size_t k = 0; k < GROUP_INPUTS; k++)
            for (size_t output = 0; output < PANEL_OUTPUTS; output++)
                values[k][output] = unpack_integer(format, group, k, output);
    }
}

void panel_unpack_output(float *values, enum panel_format format, const void *panel, int output, int n)
{
    assert(format <= PANEL_Q12);
    const uint16_t *halves = panel;
    for (size_t k = 0; format == PANEL_Q12 && k < (size_t)n; k++)
        values[k] =
            unpack_integer(format, (const uint8_t *)panel + k / GROUP_INPUTS * panel_group_bytes(format),
                           k % GROUP_INPUTS, (size_t)output);
    for (size_t k = 0; format < PANEL_Q12 && k < (size_t)n; k++)
        values[k] = format == PANEL_F32   ? ((const float *)panel)[k * PANEL_OUTPUTS + output]
                    : format == PANEL_F16 ? f16_to_f32(halves[k * PANEL_OUTPUTS + output])
                                          : bf16_to_f32(halves[(k / 2 * PANEL_OUTPUTS + output) * 2 + k % 2]);
}
