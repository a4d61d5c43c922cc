#include "engine/team/portions.h"

#include <string.h>

#include "plan/planes.h"

size_t portion_bytes(struct portion p)
{
    return p.span.n_rows * cache_row_bytes(p.model, p.device, p.span.kind, &p.place);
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
    size_t whole_at = 0;
    size_t own_at = 0;
    for (const struct cache_part *part = p.model->cache; part < p.model->cache + p.model->n_cache_parts;
         part++) {
        struct cache_plane planes[MAX_PLANES];
        const int n_planes = part->kind == p.span.kind ? cache_planes(planes, part, p.device, &p.place) : 0;
        for (const struct cache_plane *plane = planes; plane < planes + n_planes; plane++) {
            const size_t size = dtype_bytes(plane->type);
            for (int run = 0; run < p.span.n_rows * part->n_runs; run++) {
                const size_t at = whole_at + plane->share.first * size;
                memcpy(to + (to_whole ? at : own_at), from + (to_whole ? own_at : at), plane->share.n * size);
                whole_at += plane->width * size;
                own_at += plane->share.n * size;
            }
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
