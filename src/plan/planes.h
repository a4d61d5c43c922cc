/* How a device keeps the parts of a model's cache. A part is one plane of values, and for a scaled type a
 * second of their scales. Outside a rank, a page or a slot is each plane's rows in turn. */
#pragma once

#include "backend/backend.h"
#include "model/model.h"

enum { MAX_PLANES = 2 };

struct cache_plane {
    enum dtype type;
    int width;          /* of each of the part's runs */
    struct share share; /* of that */
};

/* Returns their number. Without a place, the shares are the whole. */
int cache_planes(struct cache_plane planes[MAX_PLANES], const struct cache_part *part,
                 const struct device *device, const struct place *place);

/* Of one row of all the parts of a kind: of a rank, or without a place of the whole. */
uint64_t cache_row_bytes(const struct model *m, const struct device *device, enum cache_kind kind,
                         const struct place *place);
