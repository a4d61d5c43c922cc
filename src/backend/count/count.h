/* A back end without data. It takes a real model's real calls, reads and computes nothing, and notes the
 * memory that they would need on a device, and what they would send to other ranks. Its streams record their
 * memory in `peak`. */
#pragma once

#include "backend/backend.h"

struct backend *count_backend_new(const struct device *device);

enum pattern { PATTERN_SUM, PATTERN_GATHER, PATTERN_SCATTER /* other bytes to each member */, PATTERN_SEND };

/* The group of a send has only its `first`, which is the receiver. */
struct collective {
    enum pattern pattern;
    struct rank_group group;
    double sent_bytes; /* by each member */
};

/* Each function is optional. While there is an `on_op`, workspaces are not counted. */
struct count_observer {
    void *context;
    void (*on_memory)(void *context, struct memory_wish wish); /* a weight's too */
    void (*on_op)(void *context, int layer, enum op_kind kind, const void *op);
    void (*on_collective)(void *context, struct collective c); /* after its operator */
};

void count_observe(struct backend *b, struct count_observer observer);

/* Saves asking the device about a layer that repeats an earlier one, `originals[layer]`. It borrows them. */
void count_skip_repeats(struct backend *b, const int *originals);

static inline struct op_manner op_manner(const struct device *d, enum op_kind kind, const void *op)
{
    return d->manner ? d->manner(d, kind, op) : (struct op_manner){.n_launches = 1};
}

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
