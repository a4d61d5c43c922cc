/* The handles that operators work on. A model sees their shapes, and never their values. */
#pragma once

#include <assert.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/dtype.h"
#include "base/error.h"
#include "base/layout.h"

struct device_memory;

/* A view of rows in a back end's memory. It owns nothing, and is passed by value. `{0}` is no tensor. */
struct tensor {
    struct device_memory *memory;
    size_t offset_bytes;
    size_t stride; /* elements from row to row */
    int n_rows, width;
    enum dtype type;
    /* Only for a cache of a scaled type. BF16, with the rows of the whole cache, and a column for each run of
     * the whole row: see tensor_scale_run. A view of some columns starts where a run does. */
    const struct tensor *scales;
};

/* The values that share a scale: a power of two, or the whole row. */
static inline int tensor_scale_run(struct tensor t)
{
    return (int)t.stride / t.scales->width;
}

/* The scale of a view's first column. */
static inline int tensor_first_scale(struct tensor t)
{
    return (int)(t.offset_bytes / dtype_bytes(t.type) % t.stride) / tensor_scale_run(t);
}

static inline bool tensor_exists(struct tensor t)
{
    return t.memory != NULL;
}

static inline struct tensor tensor_rows(struct tensor t, int first, int n)
{
    assert(first >= 0 && n >= 0 && n <= t.n_rows - first);
    t.offset_bytes += (size_t)first * t.stride * dtype_bytes(t.type);
    t.n_rows = n;
    return t;
}

static inline struct tensor tensor_columns(struct tensor t, int first, int n)
{
    assert(first >= 0 && n >= 0 && n <= t.width - first);
    t.offset_bytes += (size_t)first * dtype_bytes(t.type);
    t.width = n;
    return t;
}

static inline struct tensor tensor_share(struct tensor t, struct share columns)
{
    return tensor_columns(t, columns.first, columns.n);
}

/* [rows, n_heads * width] seen as [rows * n_heads, width]. */
static inline struct tensor tensor_by_head(struct tensor t, int n_heads)
{
    assert(t.stride == (size_t)t.width && t.width % n_heads == 0);
    t.n_rows *= n_heads;
    t.width /= n_heads;
    t.stride = (size_t)t.width;
    return t;
}

/* [rows * n, width] seen as [rows, n * width]. */
static inline struct tensor tensor_join_rows(struct tensor t, int n)
{
    assert(t.stride == (size_t)t.width && t.n_rows % n == 0);
    t.n_rows /= n;
    t.width *= n;
    t.stride = (size_t)t.width;
    return t;
}

enum weight_use {
    WEIGHT_MATRIX,    /* may be quantised, and may meet narrowed inputs */
    WEIGHT_SENSITIVE, /* the same, but to no less than 8 bits: it fills a cache, or gives the logits */
    WEIGHT_TABLE,     /* its rows are looked up, so it is never quantised; it may meet narrowed inputs */
    WEIGHT_PRECISE,   /* meets only f32: small errors in it would change a choice, or add up */
    WEIGHT_VECTOR,    /* f32 rows that are used as they are: gains, biases, taps */
};

/* A back end's handle on `count` matrices [n_outputs, n_inputs], one for each head or expert. The back end
 * decides how and where it keeps their values. */
struct weight {
    int count, n_outputs, n_inputs;
    enum dtype type; /* of the source; DTYPE_U8 means MXFP4 */
    enum weight_use use;
    bool is_experts;
    bool is_streamed; /* it stays on the disk; only for a device that has `piece_bytes` */
};

enum { MXFP4_RUN = 32 }; /* inputs that share a scale */

struct weight_rows {
    int matrix, first, n;
    void *values;    /* [n, n_inputs]; for MXFP4, two codes a byte */
    uint8_t *scales; /* MXFP4 only: [n, n_inputs / MXFP4_RUN] */
};

enum { MAX_EXTENTS = 2 };

/* Rows of one matrix, and the runs of bytes in files that they are made of. Random weights need none. */
struct weight_piece {
    int matrix, first, n;
    int n_extents;
    struct weight_extent {
        const char *path;
        int fd;
        uint64_t offset;
        size_t size_bytes;
        const char *bytes; /* once they have been read */
    } extents[MAX_EXTENTS];
};

/* Where a weight's values come from. It can be read from any thread for as long as the back end is open. */
struct weight_source {
    struct weight shape;
    bool (*read)(const void *context, const struct weight_rows *rows, struct error *err);
    const void *context;

    /* For a streamed weight, whose back end does the reading. The first fills in a piece's extents. The
     * second gives any rows of a piece that has been read, and may point them into it. Neither allocates. */
    void (*locate)(const void *context, struct weight_piece *piece);
    void (*arrange)(const void *context, const struct weight_piece *piece, struct weight_rows *rows);
    size_t row_bytes, extra_bytes; /* the extents of n rows come to at most n * row_bytes + extra_bytes */
};

enum { PAGE_TOKENS = 64, NO_SLOT = -1 };

/* One sequence's part in a step. No other part may use its target slot, with one exception: on a device that
 * streams weights, the next part may continue the sequence, with that slot as its source. */
struct batch_sequence {
    int32_t first_row, n_rows;
    int32_t position;    /* of its first row */
    int32_t first_page;  /* where its page numbers begin in the batch's list */
    int32_t source_slot; /* holds the state before these rows; NO_SLOT for zeros */
    int32_t target_slot; /* receives the state after them; it may be the source */
};

/* A ragged batch, as operators see it. Lengths and positions are in tensors, so that a device can replay
 * a captured step with new ones.
 *
 * A paged cache is a tensor [n_pages * PAGE_TOKENS, width]. A state is a tensor [n_slots, width].
 *
 * Page i of a sequence lives on member i mod size of the context group, and each member's list has only its
 * own pages. A key's `place` is its number among those that its rank has of that sequence. */
struct batch {
    struct tensor sequences; /* I32, one struct batch_sequence in each row, in order of first_row */
    struct tensor pages;     /* I32 [1, n] */
    struct tensor outputs;   /* I32 [n, 1]: the rows whose logits are wanted */
    struct rank_group context;
    int most_rows; /* in any data group's part of this step */
};

/* Outside the ranks, a context group's pages are numbered together: a lane is the pages of one member. */
static inline int page_lane(int32_t page, int n_lanes)
{
    return page % n_lanes;
}

static inline int32_t page_on_rank(int32_t page, int n_lanes)
{
    return page / n_lanes;
}

static inline bool context_has(struct rank_group context, int position)
{
    return position / PAGE_TOKENS % group_size(context) == context.index;
}

/* How many of the positions before `position` this rank has: so its place, if the rank has that one too. */
static inline int context_places_before(struct rank_group context, int position)
{
    const int round = group_size(context) * PAGE_TOKENS;
    const int rest = position % round - context.index * PAGE_TOKENS;
    return position / round * PAGE_TOKENS + (rest < 0 ? 0 : rest < PAGE_TOKENS ? rest : PAGE_TOKENS);
}

static inline int context_position(struct rank_group context, int place)
{
    return (place / PAGE_TOKENS * group_size(context) + context.index) * PAGE_TOKENS + place % PAGE_TOKENS;
}
