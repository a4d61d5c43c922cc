#include "model/cuts.h"

#include "base/alloc.h"

enum { WIDEST_GRANULE = 64, EVEN_GRANULES = 4 };

struct share context_heads(int n_heads, const struct place *place)
{
    return share_of((struct split){n_heads, 1}, place->tensor.size / place->context.size,
                    place->tensor.index / place->context.size);
}

struct split channel_split(int length, int n_parts)
{
    int granule = length / WIDEST_GRANULE >= EVEN_GRANULES * n_parts ? WIDEST_GRANULE : MXFP4_RUN;
    while (granule > 1 && length / granule < n_parts)
        granule /= 2;
    return (struct split){length, granule};
}

struct expert_places place_experts(int n_experts, int inner_width, const struct place *place)
{
    int n_slices = MAX(1, MIN(place->n_expert_ranks, inner_width / MXFP4_RUN));
    while (place->n_expert_ranks % n_slices)
        n_slices--;
    return (struct expert_places){place->tensor, place->data, n_experts, n_slices};
}

static struct share own_heads(struct cut cut, const struct place *place)
{
    const struct share heads = context_heads(cut.n_heads, place);
    if (cut.rule == CUT_HEADS) {
        const struct share own = own_share((struct split){heads.n, 1}, place->context);
        return (struct share){heads.first + own.first, own.n};
    }
    const int heads_per_key = cut.n_heads / cut.n_key_heads;
    const int first = heads.first / heads_per_key;
    return (struct share){first, CEIL_DIV(heads.first + heads.n, heads_per_key) - first};
}

struct share cut_share(struct cut cut, int length, const struct place *place)
{
    if (cut.rule == CUT_NONE)
        return (struct share){0, length};
    if (cut.rule == CUT_CHANNELS)
        return own_share(channel_split(length, place->tensor.size), place->tensor);
    if (cut.rule == CUT_EXPERT_CHANNELS) {
        const int n_slices = place_experts(0, length, place).n_slices;
        return share_of(channel_split(length, n_slices), n_slices, place->rank % n_slices);
    }
    const int head_width = length / (cut.rule == CUT_HEADS ? cut.n_heads : cut.n_key_heads);
    const struct share heads = own_heads(cut, place);
    return (struct share){heads.first * head_width, heads.n * head_width};
}
