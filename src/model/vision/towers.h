/* Each tower's config and weight table. */
#pragma once

#include "model/model.h"

struct tower {
    const char *first_tensor; /* a checkpoint without it has had its tower removed */
    /* `top` is all of config.json. */
    void (*read_config)(struct vision *v, const struct json_fields *top);
    void (*describe)(struct vision *v, struct weight_table *t);
};

extern const struct tower kimi_tower, idefics3_tower;

enum { MAX_PATCH_SIDE = 64, MAX_MERGE_SIDE = 8, MAX_TOWER_WIDTH = 1 << 14, MAX_TABLE_SIDE = 1 << 10 };
