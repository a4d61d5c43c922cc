/* An open CPU back end with one stream, for tests that queue operators themselves. Any failure ends the
 * test. */
#pragma once

#include "backend/backend.h"

struct rig {
    struct device *device;
    struct backend *backend;
    struct stream stream;
};

struct rig rig_open(struct device_options options);
struct rig rig_open_on(struct device_options options, struct fabric *fabric);
void rig_close(struct rig *rig);

/* `values` is optional. */
struct tensor rig_tensor(struct rig *rig, enum dtype type, int n_rows, int width, const void *values);

/* A weight [n, 1]. `values` must outlive the rig. */
const struct weight *rig_vector(struct rig *rig, const float *values, int n);

/* Waits for all that is queued. */
void rig_read(struct rig *rig, void *to, struct tensor x);
