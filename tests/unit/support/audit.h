/* Works out the prefix cache's books anew, and fails the test where they differ. */
#pragma once

#include "engine/cache/prefix_cache.h"

/* Each page is in one state, on that state's list alone, and counted so in its lane. */
void audit_pages(const struct block_pool *pool);

/* Also: what is held is just what these leases hold, and every snapshot is where it will be looked for. */
void audit_cache(const struct prefix_cache *c, const struct lease *const *leases, int n_leases);
