/* The config's `scaling` section. */
#pragma once

#include "base/json.h"
#include "gateway/fleet.h"
#include "gateway/scaling/policy.h"

struct scaling_settings {
    bool scales[N_POOLS];
    struct scaling_rules rules[N_POOLS];
    const char *version; /* or NULL; it belongs to the config */
};

/* Fails through `root`. */
struct scaling_settings scaling_settings_read(const struct json_fields *root);
