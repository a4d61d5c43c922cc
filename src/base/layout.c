#include "base/layout.h"

#include <stdio.h>

#include "base/alloc.h"

struct layout_text layout_flags(const struct layout *l)
{
    static const char *const names[] = {"tp", "pp", "dp", "ep", "cp"};
    const int values[] = {l->tp, l->pp, l->dp, l->ep, l->cp};
    struct layout_text out = {"one rank"};
    size_t used = 0;
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (values[i] > 1)
            used += (size_t)snprintf(out.text + used, sizeof out.text - used, "%s--%s %d", used ? " " : "",
                                     names[i], values[i]);
    return out;
}

struct share share_of(struct split split, int n_parts, int index)
{
    const int64_t n_granules = CEIL_DIV(split.length, split.granule);
    const int64_t first = n_granules * index / n_parts * split.granule;
    const int64_t end = n_granules * (index + 1) / n_parts * split.granule;
    return (struct share){(int)first, (int)(MIN(end, split.length) - first)};
}

static struct rank_group group_around(int rank, int stride, int size)
{
    const int index = rank / stride % size;
    return (struct rank_group){rank - index * stride, stride, size, index};
}

struct place layout_place(const struct layout *l, int rank)
{
    struct place p = {.rank = rank,
                      .tensor = group_around(rank, 1, l->tp),
                      .context = group_around(rank, 1, l->cp),
                      .data = group_around(rank, l->tp, l->dp),
                      .pipeline = group_around(rank, l->tp * l->dp, l->pp),
                      .n_expert_ranks = l->tp * l->dp / l->ep};
    for (int stage = 0; stage < p.pipeline.index; stage++)
        p.layers.first += l->stage_layers[stage];
    p.layers.n = l->stage_layers[p.pipeline.index];
    return p;
}
