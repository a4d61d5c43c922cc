/* The kernel of kernels/index.h, for an instruction set that has dot_i16. */
#pragma once

#include "kernels/index.h"
#include "kernels/simd/gemm_i16.h"

enum { STEP_VALUES = 2 * INDEX_PAIRS };

/* Adds some heads' scores to those of some keys. The tile's rows are the heads, and its outputs the keys. */
INLINE void index_tile(float *y, const struct index_block *b, struct tile t, struct prefetcher *p)
{
    const size_t step_lanes = (size_t)INDEX_PAIRS * PANEL_OUTPUTS;
    const int32_t *keys =
        b->keys + t.first_output / PANEL_OUTPUTS * b->n_steps * step_lanes + t.first_output % PANEL_OUTPUTS;
    const int32_t *end = keys + b->n_steps * step_lanes;
    const int16_t *queries = b->queries + t.first_row * STEP_VALUES;
    const vi start = vi_fresh_zero();
    vi sums[MAX_TILE_ROWS][PANEL_VECTORS];
    FOR_UNROLLED (size_t head = 0; head < t.n_rows; head++)
        FOR_UNROLLED (size_t v = 0; v < t.n_vectors; v++)
            sums[head][v] = start;
    do {
        if (p)
            prefetch_step(p);
        FOR_UNROLLED (size_t i = 0; i < INDEX_PAIRS; i++) {
            vi pairs[PANEL_VECTORS];
            FOR_UNROLLED (size_t v = 0; v < t.n_vectors; v++)
                pairs[v] = vi_load(keys + i * PANEL_OUTPUTS + v * LANES);
            FOR_UNROLLED (size_t head = 0; head < t.n_rows; head++) {
                const vi query = vi_splat_bytes(queries + head * STEP_VALUES + i * 2);
                FOR_UNROLLED (size_t v = 0; v < t.n_vectors; v++)
                    sums[head][v] = dot_i16(sums[head][v], pairs[v], query);
            }
        }
        queries += (size_t)b->n_heads * STEP_VALUES;
    } while ((keys += step_lanes) < end);
    const vf zero = (vf)vi_fresh_zero();
    vf scores[PANEL_VECTORS];
    FOR_UNROLLED (size_t v = 0; v < t.n_vectors; v++)
        scores[v] = vf_load(y + t.first_output + v * LANES);
    FOR_UNROLLED (size_t head = 0; head < t.n_rows; head++)
        FOR_UNROLLED (size_t v = 0; v < t.n_vectors; v++)
            scores[v] = vf_accumulate(scores[v], vf_splat(b->weights[t.first_row + head]),
                                      vf_max(zero, vi_to_float(sums[head][v])));
    FOR_UNROLLED (size_t v = 0; v < t.n_vectors; v++)
        vf_store(y + t.first_output + v * LANES, scores[v]);
}

/* The block's queries and weights are those of the one row. `p` is optional. */
INLINE void index_row(struct index_scores *row, const struct index_block *b, float floor,
                      struct prefetcher *p)
{
    FOR_UNROLLED (size_t key = 0; key < TILE_KEYS; key += LANES)
        vi_store(row->scores + key, vi_fresh_zero());
    size_t head = 0;
    FOR_UNROLLED (int choice = 0; choice < 4; choice++) {
        const size_t height = choice ? (size_t)8 >> choice : MANY_ROWS;
        const size_t n_vectors = tile_vectors(height, MANY_SUMS);
        for (; head + height <= (size_t)b->n_heads; head += height)
            FOR_ROLLED (size_t key = 0; key < TILE_KEYS; key += n_vectors * LANES)
                index_tile(row->scores, b, (struct tile){head, height, key, n_vectors}, p);
    }
    uint64_t below = 0;
    FOR_UNROLLED (size_t key = 0; key < TILE_KEYS; key += LANES) {
        const vf scores = vf_load(row->scores + key) * vf_load(b->key_scales + key);
        vf_store(row->scores + key, scores);
        below |= (uint64_t)vi_signs(scores <= floor) << key;
    }
    row->above = ~below;
}

FILLS_REGISTERS static void simd_index_score(struct index_scores *rows, const struct index_block *block)
{
    struct index_block b = *block;
    /* The first row prefetches, a share in each tile; with few heads, it leaves some lines to the hardware.
     */
    const size_t n_tiles = MAX(1, (size_t)b.n_heads * (TILE_KEYS / LANES) / MANY_SUMS);
    struct prefetcher p = {b.ahead,
                           MIN(STEP_BYTES, CEIL_DIV(sizeof(int32_t[INDEX_PAIRS][TILE_KEYS]), n_tiles))};
    index_row(rows, &b, b.floors[0], &p);
    for (int row = 1; row < b.n_rows; row++) {
        b.queries += (size_t)b.n_steps * b.n_heads * STEP_VALUES;
        b.weights += b.n_heads;
        index_row(rows + row, &b, b.floors[row], NULL);
    }
}
