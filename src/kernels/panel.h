/* Packed weights. Every kernel, on every CPU, reads this one layout.
 *
 * A matrix [outputs, inputs] is cut into panels of 32 outputs, and a panel into groups of 64 inputs;
 * both are padded with zeros. A group is a run of 128-byte steps, and then its scales, if it has any.
 * A step holds one 32-bit lane for each output:
 *
 *               output 0    output 1          output 31
 *     step 0   | k0 .. k3 | k0 .. k3 |  ...  | k0 .. k3 |      (Q8: four inputs in a lane)
 *     step 1   | k4 .. k7 | k4 .. k7 |  ...  | k4 .. k7 |
 *
 * So a kernel broadcasts an input, multiplies it by a step, and adds into one lane for each output. No
 * sum ever crosses lanes, and an output is summed in the same order for one row as for a thousand.
 *
 *     format   a lane holds                                       scales, for each output
 *     F32      one value
 *     BF16     two values
 *     F16      (no lanes: 32 values of one input, then the next)
 *     Q12      (three lanes, in a step three times as long)        one BF16, a power of two
 *     Q8       four bytes, each 128 + a value in -127..127         one BF16
 *     Q4       eight nibbles that index q4_levels                  one BF16
 *     MXFP4    eight nibbles that index mxfp4_levels               two exponents, 32 inputs each
 *
 * Byte i of a Q4 or MXFP4 lane holds input 2i in its low nibble, and the next in its high one. Checkpoints do
 * too, so weights from the disk need only be transposed.
 *
 * Q12 is BF16 in three quarters of the bytes, and in a form that integer instructions multiply at twice the
 * rate of f32. A weight is a 16-bit integer: a byte, as a BF16 has 8 significant bits, times one of
 * q12_factors. Two lanes hold the bytes of eight weights, and a third has nibbles that index their factors:
 * the low ones for the first. A weight of at least 1/63 of its group's length keeps every bit, and a smaller
 * one moves by at most about 2^-14 of that length.
 *
 * Q8 and Q4 hold each group's weights after rotate_group, and their kernels rotate the inputs likewise.
 * That leaves every dot product as it was, but spreads an outlier over its whole group, where it no
 * longer forces a coarse scale on the other 63 values. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/dtype.h"

enum { PANEL_OUTPUTS = 32, GROUP_INPUTS = 64, STEP_BYTES = 128, SCALES_BYTES = 64, MXFP4_BLOCK = 32 };

enum panel_format {
    PANEL_F32,
    PANEL_BF16,
    PANEL_F16,
    PANEL_Q12,
    PANEL_Q8,
    PANEL_Q4,
    PANEL_MXFP4,
    PANEL_FORMATS
};

/* Integer weights are stored with an offset, since x86 multiplies unsigned bytes by signed ones. */
enum { Q8_OFFSET = 128, NIBBLE_OFFSET = 32 };

/* No Q12 group is longer, as a vector. That bounds its dot products. */
enum { Q12_LENGTH = INT16_MAX };

/* A group's unit is the power of two at or below its largest weight, and becomes 2^13: the most that a byte
 * and a factor can hold. If its squares, in units, add up to more than this, it becomes a half or a quarter
 * of that. Rounding each weight by a half may add 4 to the length. */
enum { Q12_UNIT_BITS = 13 };
static const float Q12_SQUARES = (Q12_LENGTH - 5.0F) * (Q12_LENGTH - 5.0F) / (1 << 2 * Q12_UNIT_BITS);
static const float Q12_LEAST_UNIT = 0x1p-113F;

/* Without VNNI, x86 sums byte products in 16 bits: one sum for the first two bytes of a lane, and one for the
 * last two. For such a kernel, the 16 weights of a Q8 run that meet in one sum are no longer than this. */
enum { Q8_RUN_INPUTS = 32, Q8_RUN_LENGTH = 184 };

extern const int8_t q12_factors[16];   /* 0 and the powers of two up to 64; then their opposites */
extern const uint8_t q4_levels[16];    /* NIBBLE_OFFSET + levels spaced for a normal distribution */
extern const uint8_t mxfp4_levels[16]; /* NIBBLE_OFFSET + twice the E2M1 value */
extern const float rotation_signs[GROUP_INPUTS];

static inline int panel_step_inputs(enum panel_format format)
{
    return format == PANEL_F32 ? 1 : format <= PANEL_F16 ? 2 : format == PANEL_Q8 ? 4 : 8;
}

static inline int panel_group_steps(enum panel_format format)
{
    return GROUP_INPUTS / panel_step_inputs(format);
}

static inline size_t panel_scales_offset(enum panel_format format)
{
    return (size_t)panel_group_steps(format) * STEP_BYTES * (format == PANEL_Q12 ? 3 : 1);
}

/* The inputs that share a scale. */
static inline size_t panel_block_inputs(enum panel_format format)
{
    return format == PANEL_MXFP4 ? MXFP4_BLOCK : GROUP_INPUTS;
}

static inline size_t panel_group_bytes(enum panel_format format)
{
    return panel_scales_offset(format) + (format >= PANEL_Q12 ? SCALES_BYTES : 0);
}

static inline bool panel_is_rotated(enum panel_format format)
{
    return format == PANEL_Q8 || format == PANEL_Q4;
}

const char *panel_format_name(enum panel_format format);

/* The format that holds a floating type as it is. */
enum panel_format panel_format_of(enum dtype type);

/* Up to 32 rows of a matrix as a checkpoint stores them. */
struct panel_source {
    enum dtype type;       /* DTYPE_U8 means MXFP4 */
    const void *values;    /* [n_outputs, n_inputs]; for MXFP4, two codes a byte */
    const uint8_t *scales; /* MXFP4 only: [n_outputs, n_inputs / 32] */
    int n_outputs, n_inputs;
    bool short_sums; /* of the kernel that is to read it */
};

/* Writes a whole panel. The format must be the source's own, Q12 for BF16, or Q8 or Q4 for any floats. */
void panel_pack(void *panel, enum panel_format format, const struct panel_source *source);

/* The values that one group holds, [input][output], still rotated if the format is. */
void panel_unpack_group(float values[GROUP_INPUTS][PANEL_OUTPUTS], enum panel_format format,
                        const void *group);

/* The first n weights of one output, from a panel of a floating format or Q12. */
void panel_unpack_output(float *values, enum panel_format format, const void *panel, int output, int n);

/* Fixed sign flips, then a Walsh-Hadamard transform. It keeps angles and makes lengths 8 times longer,
 * so the packer divides weights by 64. */
void rotate_group(float values[GROUP_INPUTS]);
