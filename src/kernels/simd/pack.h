/* Packs whole panels of the published formats, with one output in each lane. Weights that come from disk are
 * packed at every use, so this must keep up with a disk. The bytes are those of panel_pack. */
#pragma once

#include <math.h>

#include "base/alloc.h"
#include "kernels/panel.h"
#include "kernels/simd/lanes.h"

/* LANES lanes of each of LANES rows, as a vector for each lane. */
INLINE void load_square(vf square[LANES], const uint8_t *first, size_t row_bytes)
{
    FOR_UNROLLED (size_t row = 0; row < LANES; row++)
        square[row] = (vf)vi_load(first + row * row_bytes);
    vf_transpose(square);
}

/* A worker goes on to the next panel, whose rows and whose place follow this one's. Each square fetches its
 * share of both. */
INLINE void fetch_next_square(const uint8_t *from, const uint8_t *to)
{
    FOR_UNROLLED (size_t at = 0; at < LANES * sizeof(vf); at += 64) {
        __builtin_prefetch(from + at, 0, 2);
        __builtin_prefetch(to + at, 1, 2);
    }
}

INLINE uint8_t *block_scales(uint8_t *panel, size_t block)
{
    return panel + block / 2 * panel_group_bytes(PANEL_MXFP4) + panel_scales_offset(PANEL_MXFP4) +
           block % 2 * PANEL_OUTPUTS;
}

enum { SQUARE_BLOCKS = 4 * LANES }; /* a lane has four blocks' scales */

/* The last square may overlap the one before it. */
static void pack_mxfp4_scales(uint8_t *panel, const uint8_t *scales, size_t n_blocks)
{
    for (size_t next = 0; next < n_blocks; next += SQUARE_BLOCKS) {
        const size_t first = MIN(next, n_blocks - SQUARE_BLOCKS);
        uint8_t *groups = panel + first / 2 * panel_group_bytes(PANEL_MXFP4);
        for (size_t output = 0; output < PANEL_OUTPUTS; output += LANES) {
            vf square[LANES];
            load_square(square, scales + output * n_blocks + first, n_blocks);
            FOR_UNROLLED (size_t i = 0; i < LANES; i++) {
                vi parted[4];
                FOR_UNROLLED (int byte = 0; byte < 4; byte++)
                    parted[byte] = (vi)((vu)square[i] << (24 - 8 * byte)) >> 24;
                uint8_t bytes[4][LANES];
                vi_store(bytes, vi_pack_i8(parted));
                FOR_UNROLLED (size_t byte = 0; byte < 4; byte++)
                    memcpy(block_scales(groups, 4 * i + byte) + output, bytes[byte], LANES);
            }
        }
    }
}

static void pack_mxfp4_panel(uint8_t *panel, const struct panel_source *source)
{
    const size_t n_inputs = (size_t)source->n_inputs;
    const size_t group_bytes = panel_group_bytes(PANEL_MXFP4);
    for (size_t output = 0; output < PANEL_OUTPUTS; output += LANES) {
        for (size_t first = 0; first < n_inputs / 8; first += LANES) {
            const size_t done_bytes = output * n_inputs / 2 + first * sizeof(vf);
            fetch_next_square((const uint8_t *)source->values + PANEL_OUTPUTS * n_inputs / 2 + done_bytes,
                              panel + n_inputs / GROUP_INPUTS * group_bytes + done_bytes);
            __builtin_prefetch(source->scales + done_bytes * 2 / MXFP4_BLOCK, 0, 2);
            vf square[LANES];
            load_square(square, (const uint8_t *)source->values + output * n_inputs / 2 + first * 4,
                        n_inputs / 2);
            FOR_UNROLLED (size_t i = 0, step = first; i < LANES; i++, step++)
                vi_store(panel + step / 8 * group_bytes + step % 8 * STEP_BYTES + output * 4, (vi)square[i]);
        }
    }
    const size_t n_blocks = n_inputs / MXFP4_BLOCK;
    if (n_blocks >= SQUARE_BLOCKS)
        pack_mxfp4_scales(panel, source->scales, n_blocks);
    else
        for (size_t at = 0; at < PANEL_OUTPUTS * n_blocks; at++)
            block_scales(panel, at / PANEL_OUTPUTS)[at % PANEL_OUTPUTS] =
                source->scales[at % PANEL_OUTPUTS * n_blocks + at / PANEL_OUTPUTS];
}

INLINE vf pair_half(vf pairs, size_t half)
{
    return (vf)(half ? (vu)pairs & 0xFFFF0000 : (vu)pairs << 16);
}

/* NaN where a weight is not finite. */
INLINE vf q12_scales(const vf pairs[GROUP_INPUTS / 2])
{
    vf unit = vf_splat(Q12_LEAST_UNIT);
    for (size_t i = 0; i < GROUP_INPUTS / 2; i++)
        unit = vf_max(unit, vf_max((vf)((vu)pairs[i] & 0x7F800000), (vf)((vu)pairs[i] << 16 & 0x7F800000)));
    const vf inverse = 1 / unit;
    vf squares = {0};
    for (size_t i = 0; i < GROUP_INPUTS / 2; i++)
        FOR_UNROLLED (size_t half = 0; half < 2; half++)
            squares += (pair_half(pairs[i], half) * inverse) * (pair_half(pairs[i], half) * inverse);
    const vi n_bits = Q12_UNIT_BITS + (squares > Q12_SQUARES) + (squares > 4 * Q12_SQUARES); /* true is -1 */
    return vf_select(unit < INFINITY, (vf)((vi)unit - (n_bits << 23)), vf_splat(NAN));
}

INLINE void pack_q12_step(uint8_t *to, const vf pairs[4], vf inverse)
{
    vu lanes[3] = {0};
    FOR_UNROLLED (size_t k = 0; k < 8; k++) {
        const vf value = pair_half(pairs[k / 2], k % 2);
        const vf level = vf_abs(value) * inverse;
        const vu shift = ((vu)vf_max(level, vf_splat(128)) >> 23) - (127 + 7);
        lanes[k / 4] |= (vu) __builtin_convertvector((vf)((vu)level - (shift << 23)) + 0.5F, vi) << k % 4 * 8;
        lanes[2] |= (((vu)value >> 31 << 3) + 1 + shift) << (k % 4 * 8 + k / 4 * 4);
    }
    FOR_UNROLLED (size_t i = 0; i < 3; i++)
        vi_store(to + i * STEP_BYTES, (vi)lanes[i] & (inverse > 0));
}

static void pack_q12_panel(uint8_t *panel, const struct panel_source *source)
{
    typedef uint16_t halves __attribute__((vector_size(2 * LANES)));
    const size_t row_bytes = (size_t)source->n_inputs * 2;
    for (size_t output = 0; output < PANEL_OUTPUTS; output += LANES) {
        const uint8_t *from = (const uint8_t *)source->values + output * row_bytes;
        uint8_t *group = panel;
        for (int first = 0; first < source->n_inputs;
             first += GROUP_INPUTS, group += panel_group_bytes(PANEL_Q12)) {
            vf pairs[GROUP_INPUTS / 2];
            for (size_t i = 0; i < GROUP_INPUTS / 2; i += LANES, from += sizeof(vf))
                load_square(pairs + i, from, row_bytes);
            const vf scales = q12_scales(pairs);
            for (size_t step = 0; step < GROUP_INPUTS / 8; step++)
                pack_q12_step(group + step * 3 * STEP_BYTES + output * 4, pairs + step * 4, 1 / scales);
            const halves narrow = __builtin_convertvector((vu)scales >> 16, halves);
            memcpy(group + panel_scales_offset(PANEL_Q12) + output * 2, &narrow, sizeof narrow);
        }
    }
}

static void simd_pack_panel(void *panel, enum panel_format format, const struct panel_source *source)
{
    const bool is_whole = source->n_outputs == PANEL_OUTPUTS && source->n_inputs % GROUP_INPUTS == 0;
    if (is_whole && format == PANEL_MXFP4 && source->n_inputs % (8 * LANES) == 0)
        pack_mxfp4_panel(panel, source);
    else if (is_whole && format == PANEL_Q12)
        pack_q12_panel(panel, source);
    else
        panel_pack(panel, format, source);
}
