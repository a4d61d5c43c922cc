/* How one dimension of a weight, or of the cache, is shared among ranks. Shares may be uneven. */
#pragma once

#include "backend/ops.h"

struct cut {
    enum cut_rule {
        CUT_NONE,
        CUT_HEADS,           /* over the tensor group; a context group's are consecutive */
        CUT_KEY_HEADS,       /* those that the context group's heads read, so ranks may have the same */
        CUT_CHANNELS,        /* over the tensor group */
        CUT_EXPERT_CHANNELS, /* over the ranks that have the same experts */
    } rule;
    int n_heads, n_key_heads;
};

static inline struct cut by_heads(int n_heads)
{
    return (struct cut){.rule = CUT_HEADS, .n_heads = n_heads};
}

#define BY_CHANNELS ((struct cut){.rule = CUT_CHANNELS})

/* A rank's share of a dimension of this length. */
struct share cut_share(struct cut cut, int length, const struct place *place);

/* The heads that a rank's context group has between them. */
struct share context_heads(int n_heads, const struct place *place);

/* Channels stay in whole groups of a quantised format for as long as that leaves the shares about even. */
struct split channel_split(int length, int n_parts);

/* An expert is never cut finer than MXFP4's scales. If it is too narrow for all the ranks that may share it,
 * fewer do, and there are more sets than --ep asks for. */
struct expert_places place_experts(int n_experts, int inner_width, const struct place *place);
