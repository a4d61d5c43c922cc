#include "engine/team/portions.h"

#include <string.h>

static size_t value_bytes(struct portion p)
{
    return p.span.kind == CACHE_PAGED ? dtype_bytes(p.device->cache_type) : sizeof(float);
}

size_t portion_bytes(struct portion p)
{
    return p.span.n_rows * model_cache_values(p.model, p.span.kind, &p.place) * value_bytes(p);
}

bool portion_is_copy(struct portion p)
{
    struct place before = p.place; /* which has the same pages */
    if ((before.tensor.index -= p.place.context.size) < 0)
        return false;
    for (const struct cache_part *part = p.model->cache; part < p.model->cache + p.model->n_cache_parts;
         part++) {
        const struct share own = cache_part_share(part, &p.place);
        const struct share theirs = cache_part_share(part, &before);
        if (part->kind == p.span.kind && (own.first != theirs.first || own.n != theirs.n))
            return false;
    }
    return true;
}

/* Each run is cut by itself: a convolution's history has one for each past token. */
static void copy_runs(struct portion p, char *to, const char *from, bool to_whole)
{
    const size_t size = value_bytes(p);
    size_t whole_at = 0;
    size_t own_at = 0;
    for (const struct cache_part *part = p.model->cache; part < p.model->cache + p.model->n_cache_parts;
         part++) {
        const struct share share = cache_part_share(part, &p.place);
        for (int run = 0; part->kind == p.span.kind && run < p.span.n_rows * part->n_runs; run++) {
            const size_t at = whole_at + share.first * size;
            memcpy(to + (to_whole ? at : own_at), from + (to_whole ? own_at : at), share.n * size);
            whole_at += part->width * size;
            own_at += share.n * size;
        }
    }
}

void portion_cut(struct portion p, char *own, const char *whole)
{
    copy_runs(p, own, whole, false);
}

void portion_join(struct portion p, char *whole, const char *own)
{
    copy_runs(p, whole, own, true);
}
