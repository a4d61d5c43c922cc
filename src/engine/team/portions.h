/* Between a span's whole form, which is the same under every layout, and the portion that one rank has. */
#pragma once

#include "engine/runner.h"

struct portion {
    const struct model *model;
    const struct device *device;
    struct place place;
    struct cache_span span;
};

size_t portion_bytes(struct portion p);

/* Whether a rank before this one has just the same values. */
bool portion_is_copy(struct portion p);

void portion_cut(struct portion p, char *own, const char *whole);
void portion_join(struct portion p, char *whole, const char *own);
