#include "plan/hardware/hardware.h"

#include <limits.h>
#include <math.h>

#include "base/alloc.h"

/* An accelerator's F32 units, where its description gives only BF16. H100's and the 950's are near this. */
static const double F32_SHARE_OF_BF16 = 1.0 / 16;

static const double SHARED_MEMORY_LATENCY_S = 1e-6;

double hardware_rate(const struct hardware *h, enum hardware_rate rate)
{
    const double *own = h->operations_per_s;
    if (own[rate] > 0)
        return own[rate];
    switch (rate) {
    case RATE_FP4:
        return hardware_rate(h, RATE_FP8);
    case RATE_FP8:
        return hardware_rate(h, RATE_BF16);
    case RATE_I8:
        return hardware_rate(h, own[RATE_I16] > 0 ? RATE_I16 : RATE_BF16);
    case RATE_VECTOR_BF16:
        return hardware_rate(h, RATE_VECTOR_F32);
    case RATE_F32:
        return own[RATE_VECTOR_F32] > 0 ? own[RATE_VECTOR_F32] : own[RATE_BF16] * F32_SHARE_OF_BF16;
    default:
        return hardware_rate(h, RATE_F32);
    }
}

struct hardware hardware_share(const struct hardware *host, int n_ranks)
{
    struct hardware h = *host;
    if (host->kind != HARDWARE_CPU || n_ranks <= 1)
        return h;
    h.memory_bytes /= (uint64_t)n_ranks;
    h.usable_bytes /= (uint64_t)n_ranks;
    h.bytes_per_s /= n_ranks;
    h.disk_bytes_per_s /= n_ranks;
    for (int rate = 0; rate < RATES; rate++)
        h.operations_per_s[rate] /= n_ranks;
    h.n_cores = MAX(1, host->n_cores / n_ranks);
    h.n_domains = CEIL_DIV(host->n_domains, n_ranks);
    h.node_devices = n_ranks;

    /* Each byte is written by its sender and read by its receiver. */
    h.tiers[0] = (struct link_tier){"shared memory", n_ranks, h.bytes_per_s / 2, 0, SHARED_MEMORY_LATENCY_S};
    h.n_tiers = MIN(host->n_tiers + 1, MAX_LINK_TIERS);
    for (int i = 1; i < h.n_tiers; i++) {
        struct link_tier *tier = &h.tiers[i];
        *tier = host->tiers[i - 1];
        tier->span = i == h.n_tiers - 1 ? INT_MAX : (int)MIN((int64_t)tier->span * n_ranks, INT_MAX);
        tier->bytes_per_s /= n_ranks;
        tier->mesh_bytes_per_s /= n_ranks;
    }
    return h;
}

/* The largest part of a group that lies within one span. */
static struct rank_group largest_within(struct rank_group group, int span)
{
    struct rank_group best = {0};
    for (int i = 0, n; i < group.size; i += n) {
        const int first = group_rank(group, i);
        n = MIN(group.size - i, CEIL_DIV(span - first % span, group.stride));
        if (n > best.size)
            best = (struct rank_group){first, group.stride, n, 0};
    }
    return best;
}

struct crossing hardware_crossing(const struct hardware *h, struct rank_group group)
{
    struct crossing c = {.tier = -1, .bytes_per_s = INFINITY, .n_near = 1, .near_bytes_per_s = INFINITY};
    const int last = group_rank(group, group_size(group) - 1);
    if (last == group.first)
        return c;
    const struct link_tier *tier = h->tiers;
    while (group.first / tier->span != last / tier->span)
        tier++;
    const double idle_share = (double)(tier->span - group.size) / (tier->span - 1);
    c.tier = (int)(tier - h->tiers);
    c.bytes_per_s = tier->bytes_per_s - tier->mesh_bytes_per_s * idle_share;
    c.latency_s = tier->latency_s;
    if (c.tier > 0) {
        const struct rank_group near = largest_within(group, tier[-1].span);
        c.n_near = near.size;
        c.near_bytes_per_s = hardware_crossing(h, near).bytes_per_s;
    }
    return c;
}
