/* How a rollout is run and judged. The config's `rollout` section changes the defaults, and the request that
 * starts a rollout changes those; the rollout then keeps its own copy. docs/rollouts.md describes each. */
#pragma once

#include "base/json.h"
#include "gateway/fleet.h"

enum measure { MEASURE_ERRORS, MEASURE_FIRST_TOKEN, MEASURE_TOKEN_TIME, MEASURE_MEMORY, N_MEASURES };

enum { MAX_ROLLOUT_STEPS = 16, RECORDING_PATH_BYTES = 1024 };

struct rollout_settings {
    double steps[MAX_ROLLOUT_STEPS]; /* percentages of new conversations: rising, and below 100 */
    int n_steps;
    double step_s, step_requests; /* the least of each, in a step */
    double step_timeout_s;        /* 0 for none */
    double ready_timeout_s, patience_s, move_after_s;
    double risk;
    double limits[N_MEASURES];            /* a difference of rates for errors, and ratios for the rest */
    char recording[RECORDING_PATH_BYTES]; /* for `verify`, or empty */
    double verify_tolerance;              /* 0 for the default */
};

struct rollout_settings rollout_settings_default(void);

/* Changes those that the object names. It may also have `other_keys`, which end in NULL, and nothing else. */
void rollout_settings_read(struct rollout_settings *s, const struct json_fields *f,
                           const char *const *other_keys);

/* Leaves `version` alone if the field is absent or faulty. */
void version_field(const struct json_fields *f, const char *key, char version[VERSION_BYTES]);

/* A new object that rollout_settings_read takes. */
json_t *rollout_settings_json(const struct rollout_settings *s);
