/* The kernel of kernels/index.h, for an instruction set that has dot_i16. */
#pragma once

#include "kernels/index.h"
#include "kernels/simd/gemm_i16.h"

/* Adds some heads' scores to those of some keys. The tile's rows are the heads, and its outputs the keys. */
INLINE void index_tile(float *y, const struct index_block *b, struct tile t, struct prefetcher *p,
                       const bool prefetches)
{
    const size_t n_pairs = (size_t)b->n_pairs;
    const int32_t *keys =
        b->keys + t.first_output / PANEL_OUTPUTS * n_pairs * PANEL_OUTPUTS + t.first_output % PANEL_OUTPUTS;
    const int16_t *queries = b->queries + t.first_row * n_pairs * 2;
    vi sums[MAX_TILE_ROWS][PANEL_VECTORS];
    FOR_UNROLLED (size_t head = 0; head < t.n_rows; head++)
        FOR_UNROLLED (size_t v = 0; v < t.n_vectors; v++)
            sums[head][v] = vi_splat(0);
    FOR_ROLLED (const int16_t *end = queries + n_pairs * 2; queries < end;) {
        if (prefetches)
            prefetch_step(p);
        FOR_UNROLLED (size_t i = 0; i < INDEX_PAIRS; i++, queries += 2, keys += PANEL_OUTPUTS) {
            vi pairs[PANEL_VECTORS];
            FOR_UNROLLED (size_t v = 0; v < t.n_vectors; v++)
                pairs[v] = vi_load(keys + v * LANES);
            FOR_UNROLLED (size_t head = 0; head < t.n_rows; head++)
                FOR_UNROLLED (size_t v = 0; v < t.n_vectors; v++)
                    sums[head][v] =
                        dot_i16(sums[head][v], pairs[v], vi_splat_bytes(queries + head * n_pairs * 2));
        }
    }
    FOR_UNROLLED (size_t v = 0, key = t.first_output; v < t.n_vectors; v++, key += LANES) {
        vf score = t.first_row ? vf_load(y + key) : vf_splat(0);
        FOR_UNROLLED (size_t head = 0; head < t.n_rows; head++)
            score = vf_fma(vf_splat(b->weights[t.first_row + head]),
                           vf_max(vf_splat(0), vi_to_float(sums[head][v])), score);
        vf_store(y + key, score);
    }
}

INLINE void index_tiles(float *y, const struct index_block *b, const bool prefetches)
{
    /* Spread over the tiles that have most heads; with few heads, some lines are left to the hardware. */
    const size_t n_tiles = CEIL_DIV((size_t)b->n_heads, MANY_ROWS) * (TILE_KEYS / LANES / 2);
    struct prefetcher p = {b->ahead,
                           MIN(STEP_BYTES, CEIL_DIV(sizeof(int32_t[INDEX_PAIRS][TILE_KEYS]), n_tiles))};
    size_t head = 0;
    FOR_UNROLLED (int choice = 0; choice < 4; choice++) {
        const size_t height = (size_t[]){MANY_ROWS, 4, 2, 1}[choice];
        const size_t n_vectors = tile_vectors(height, MANY_SUMS);
        for (; head + height <= (size_t)b->n_heads; head += height)
            for (size_t key = 0; key < TILE_KEYS; key += n_vectors * LANES)
                index_tile(y, b, (struct tile){head, height, key, n_vectors}, &p, prefetches);
    }
}

static void simd_index_score(float *y, const struct index_block *block)
{
    const struct index_block b = *block;
    if (b.ahead)
        index_tiles(y, &b, true);
    else
        index_tiles(y, &b, false);
    FOR_UNROLLED (size_t key = 0; key < TILE_KEYS; key += LANES)
        vf_store(y + key, vf_load(y + key) * vf_load(b.key_scales + key));
}
