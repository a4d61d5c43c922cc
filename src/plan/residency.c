#include "plan/residency.h"

#include "base/alloc.h"

enum {
    WINDOW_PIECES = 8,
    WINDOW_SHARE = 32,             /* of the room */
    AMPLE_WINDOW_BYTES = 64 << 20, /* keeps a fast disk busy, */
    THREAD_WINDOW_BYTES = 4 << 20, /* and gives each thread a panel of every piece */
};

static uint64_t saturated_sum(uint64_t a, uint64_t b)
{
    return MIN(a + MIN(b, UINT64_MAX / 4), UINT64_MAX / 4);
}

static uint64_t bytes_of(const struct weight_item *items, size_t count, enum weight_class class)
{
    uint64_t size_bytes = 0;
    for (const struct weight_item *w = items; w < items + count; w++)
        size_bytes = saturated_sum(size_bytes, w->class == class ? w->packed_bytes : 0);
    return size_bytes;
}

static struct streaming_sizes sizes_without_cache(const struct weight_item *items, size_t count,
                                                  uint64_t room_bytes, int n_threads)
{
    struct streaming_sizes s = {0};
    size_t expert_bytes = 0;
    int layer = -1;
    for (const struct weight_item *w = items; w < items + count; w++) {
        if (w->class != CLASS_FIXED)
            s.least_piece_bytes = MAX(s.least_piece_bytes, w->piece_bytes);
        if (w->class != CLASS_EXPERTS)
            continue;
        expert_bytes = (w->layer == layer ? expert_bytes : 0) + w->packed_bytes / w->count;
        s.expert_bytes = MAX(s.expert_bytes, expert_bytes);
        s.n_experts = MAX(s.n_experts, w->count);
        s.n_layers += w->layer != layer;
        layer = w->layer;
    }
    const size_t ample_bytes = MAX(AMPLE_WINDOW_BYTES, (size_t)n_threads * THREAD_WINDOW_BYTES);
    s.window_bytes = MAX(MIN(room_bytes / WINDOW_SHARE, ample_bytes), 2 * s.least_piece_bytes);
    s.piece_bytes = MAX(s.window_bytes / WINDOW_PIECES, s.least_piece_bytes);
    return s;
}

/* Those that stay are spread evenly among the rest, which are then read while they compute. Returns their
 * bytes. */
static uint64_t keep_some(struct weight_item *items, size_t count, enum weight_class class,
                          uint64_t room_bytes)
{
    const double share = (double)room_bytes / (double)MAX(1, bytes_of(items, count, class));
    uint64_t kept_bytes = 0;
    for (int pass = 0; pass < 2; pass++) {
        double due_bytes = 0;
        for (struct weight_item *w = items; w < items + count; w++) {
            if (w->class != class || !w->is_streamed)
                continue;
            due_bytes += share * (double)w->packed_bytes;
            w->is_streamed = w->packed_bytes > room_bytes - kept_bytes ||
                             (pass == 0 && (double)(kept_bytes + w->packed_bytes) > due_bytes);
            kept_bytes += w->is_streamed ? 0 : w->packed_bytes;
        }
    }
    return kept_bytes;
}

struct residency residency_choose(struct weight_item *items, size_t count, uint64_t room_bytes, int n_threads)
{
    struct residency r = {.sizes = sizes_without_cache(items, count, room_bytes, n_threads),
                          .experts_bytes = bytes_of(items, count, CLASS_EXPERTS),
                          .resident_bytes = bytes_of(items, count, CLASS_FIXED)};
    for (struct weight_item *w = items; w < items + count; w++) {
        w->is_streamed = w->class != CLASS_FIXED;
        r.all_bytes = saturated_sum(r.all_bytes, w->packed_bytes);
    }
    const uint64_t multiplied_bytes =
        bytes_of(items, count, CLASS_MATRIX) + bytes_of(items, count, CLASS_TOWER);
    r.sizes.has_matrices =
        r.resident_bytes + multiplied_bytes + streaming_bytes(&r.sizes, n_threads) > room_bytes;
    uint64_t left_bytes =
        room_bytes - MIN(room_bytes, r.resident_bytes + streaming_bytes(&r.sizes, n_threads));
    for (enum weight_class class = CLASS_MATRIX; class < CLASS_EXPERTS; class ++) {
        const uint64_t kept_bytes = keep_some(items, count, class, left_bytes);
        r.resident_bytes += kept_bytes;
        left_bytes -= kept_bytes;
    }
    const uint64_t n_all = (uint64_t)r.sizes.n_layers * r.sizes.n_experts;
    r.sizes.n_cached = n_all ? (int)MIN(left_bytes / r.sizes.expert_bytes, n_all) : 0;
    for (const struct weight_item *w = items; w < items + count; w++) {
        if (w->class == CLASS_MATRIX && w->is_streamed)
            r.matrices_read_bytes += w->stored_bytes;
        if (w->class == CLASS_EXPERTS)
            r.experts_read_bytes +=
                (uint64_t)((double)w->stored_bytes * (1 - r.sizes.n_cached / (double)n_all));
    }
    return r;
}

/* A step reads most of the experts however few its tokens, so it gets much of what would otherwise cache
 * them, and lends that back while steps are small. Whatever it takes from the other weights is read again for
 * every token; but that matters the less, the more of them must be read in any case. */
struct memory_shares residency_shares(const struct residency *r, uint64_t memory_bytes)
{
    const uint64_t beside_others = memory_bytes - MIN(memory_bytes, r->all_bytes - r->experts_bytes);
    const uint64_t excess_bytes = r->all_bytes - MIN(r->all_bytes, memory_bytes);
    const uint64_t least_bytes = MIN(MAX(excess_bytes / 4, memory_bytes / 8), memory_bytes / 4);
    return (struct memory_shares){MAX(beside_others / 5 * 3, least_bytes),
                                  MAX(beside_others / 10, least_bytes / 3)};
}
