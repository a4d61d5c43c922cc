/* A back end without data. It takes a real model's real calls, reads and computes nothing, and notes the
 * memory that they would need on a device, and what they would send to other ranks. Its streams record their
 * memory in `peak`. */
#pragma once

#include "backend/backend.h"

struct backend *count_backend_new(const struct device *device);

/* A stream of no fixed size. */
struct stream count_stream(struct backend *b);

uint64_t count_weight_bytes(const struct backend *b); /* but for those that are streamed */

/* The part of a layer's experts that one token uses. */
double count_chosen_share(const struct backend *b);

/* Of one rank. A sum is counted as a scatter and a gather, and tokens as if they chose experts at random. */
struct traffic {
    int n_collectives;
    double sent_bytes;
};

struct traffic count_traffic(const struct backend *b);
