#include "plan/planes.h"

enum { LONGEST_SCALE_RUN = 32 };

/* An index key has one scale, so that its dot products stay integers. Other runs end where heads do. */
static int scale_run(const struct cache_part *part)
{
    const int head_width = part->cut.n_key_heads ? part->width / part->cut.n_key_heads : part->width;
    int run = LONGEST_SCALE_RUN;
    while (head_width % run)
        run /= 2;
    return part->is_index ? part->width : run;
}

int cache_planes(struct cache_plane planes[MAX_PLANES], const struct cache_part *part,
                 const struct device *device, const struct place *place)
{
    const enum dtype type = part->kind == CACHE_STATE ? DTYPE_F32
                            : part->is_index          ? device->index_type
                                                      : device->cache_type;
    const struct share share = place ? cache_part_share(part, place) : (struct share){0, part->width};
    planes[0] = (struct cache_plane){type, part->width, share};
    if (!dtype_is_scaled(type))
        return 1;
    const int run = scale_run(part);
    planes[1] = (struct cache_plane){DTYPE_BF16, part->width / run, {share.first / run, share.n / run}};
    return 2;
}

uint64_t cache_row_bytes(const struct model *m, const struct device *device, enum cache_kind kind,
                         const struct place *place)
{
    uint64_t size_bytes = 0;
    for (const struct cache_part *part = m->cache; part < m->cache + m->n_cache_parts; part++) {
        struct cache_plane planes[MAX_PLANES];
        for (int i = part->kind == kind ? cache_planes(planes, part, device, place) : 0; i-- > 0;)
            size_bytes += (uint64_t)part->n_runs * planes[i].share.n * dtype_bytes(planes[i].type);
    }
    return size_bytes;
}
