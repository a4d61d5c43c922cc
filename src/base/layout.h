/* How a replica's ranks are arranged, and how things are shared out among them. Pure arithmetic.
 *
 *     rank = (stage * dp + data group) * tp + place in the tensor group
 *
 *                   data group 0      data group 1
 *     stage 0     |  0  1 | 2  3  |  4  5 | 6  7  |      --tp 4 --dp 2 --pp 2 --cp 2
 *     stage 1     |  8  9 | 10 11 | 12 13 | 14 15 |
 *                  `-----'
 *                  a context group: these share each sequence's pages
 *
 * Experts are spread over all the ranks of a stage. */
#pragma once

#include <stdbool.h>

enum { MAX_RANKS = 1024, MAX_STAGES = 128 };

struct layout {
    int tp, pp, ep, dp, cp;
    int stage_layers[MAX_STAGES]; /* zeros leave the choice to the model */
};

#define ONE_RANK ((struct layout){.tp = 1, .pp = 1, .ep = 1, .dp = 1, .cp = 1})

static inline int layout_ranks(const struct layout *l)
{
    return l->pp * l->dp * l->tp;
}

/* As a user types it: "--tp 4 --cp 2". The text lives until the end of the caller's expression. */
struct layout_text {
    char text[80];
};

struct layout_text layout_flags(const struct layout *l);

/* The ranks first + i * stride, of which this one has i = index. `{0}` is a rank on its own. */
struct rank_group {
    int first, stride, size, index;
};

static inline int group_size(struct rank_group g)
{
    return g.size ? g.size : 1;
}

static inline int group_rank(struct rank_group g, int index)
{
    return g.first + index * g.stride;
}

struct share {
    int first, n;
};

static inline bool share_has(struct share share, int index)
{
    return index >= share.first && index - share.first < share.n;
}

/* So many things, which are shared out in whole granules; the last granule may be short. */
struct split {
    int length, granule;
};

/* Shares differ by at most one granule, and the first is never the largest. */
struct share share_of(struct split split, int n_parts, int index);

static inline struct share own_share(struct split split, struct rank_group g)
{
    return share_of(split, group_size(g), g.index);
}

/* One rank's view of a layout. */
struct place {
    int rank;
    struct rank_group tensor;   /* has the same rows and layers, and shares each matrix */
    struct rank_group context;  /* a part of that, which shares heads and so can share their pages */
    struct rank_group data;     /* has the same place in the tensor groups of this stage */
    struct rank_group pipeline; /* has the same place in each stage */
    struct share layers;
    int n_expert_ranks; /* that may share one expert */
};

struct place layout_place(const struct layout *l, int rank);

static inline int place_ranks(const struct place *p)
{
    return p->tensor.size * p->data.size * p->pipeline.size;
}

static inline bool place_is_first_stage(const struct place *p)
{
    return p->pipeline.index == 0;
}

static inline bool place_is_last_stage(const struct place *p)
{
    return p->pipeline.index == p->pipeline.size - 1;
}

/* A vision tower is not split. Each data group has one, on its first rank. */
static inline bool place_has_tower(const struct place *p)
{
    return place_is_first_stage(p) && p->tensor.index == 0;
}
