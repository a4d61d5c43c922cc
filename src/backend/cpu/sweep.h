/* One task of attention: a block of rows and a run of heads, passing over their keys a tile at a time with a
 * running softmax. So its memory does not grow with the context. A row with a selection is a block of its
 * own, whose tiles are gathered from the chosen places: no other row is read.
 *
 * Keys fall into spans at fixed places. Each span is summed on its own, and the spans are folded together in
 * order. The bits are therefore the same whether one task takes them all or each has a worker. */
#pragma once

#include "backend/cpu/key_tiles.h"

enum { SWEEP_QUERIES = 96 }; /* rows times heads: enough to repay the packing of a tile */

/* The key after the span that starts at `first`. Spans grow, so that even 2^31 keys have under 160. */
static inline int64_t span_end(int64_t first)
{
    return first + MAX(2, first / TILE_KEYS / 8) * TILE_KEYS;
}

/* What is the same for all tasks. */
struct attention_setting {
    const struct attention_op *op;
    const struct cpu_device *device;
    int key_width, value_width, padded_width; /* of one head; the last in whole panels */
    int group_heads;                          /* that share a key head */
    int dense_end;                            /* rows before that position see every key */
};

/* Values weighted by exp(score - softmax.level), over some of a query's keys. With none, the sum is 0. */
struct attended {
    struct running_softmax *softmax;
    float *values;
};

void attended_fold(const struct attention_setting *s, struct attended total, struct attended part);

/* Query i is row `i % block.n_rows` of head `first_head + i / block.n_rows`. */
struct sweep {
    const struct attention_setting *setting;
    struct row_block block;
    int first_head, n_heads;

    /* sweep_begin sets these. */
    int n_visible[SWEEP_QUERIES]; /* keys, for each row; a later row never sees fewer */
    int n_keys;                   /* for the last */
    const int32_t *chosen;        /* NULL without a selection */
    float *queries;               /* records for the f32 kernel, [group][query] */
    float *scores;                /* [query][key] */
    float *panels;                /* a tile of keys, and then its values */
};

/* Of the memory that a sweep works in. */
size_t sweep_floats(const struct attention_setting *s);

/* How many keys a block's last row sees. */
int count_keys(const struct attention_setting *s, struct row_block block);

void sweep_begin(struct sweep *p, float *memory);

/* Sums the span that starts at `first`, into one softmax and `padded_width` values for each query. */
void sweep_span(const struct sweep *p, int first, struct attended results);
