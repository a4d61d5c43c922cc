/* A back end without data. It takes a real model's real calls, reads and computes nothing, and notes the
 * memory that they would need on a device. Its streams record theirs in `peak`. */
#pragma once

#include "backend/backend.h"

struct backend *count_backend_new(const struct device *device);

/* A stream of no fixed size. */
struct stream count_stream(struct backend *b);

uint64_t count_weight_bytes(const struct backend *b);
