/* The vendor's fused operators: which chips and releases have each. Whether one fits an operator's shapes is
 * decided beside its call, in fused/. */
#pragma once

#include "backend/ascend/cann/cann.h"

enum ascend_chip {
    CHIP_A2 = 1,
    CHIP_A3 = 2,
    CHIP_950PR = 4,
    CHIP_950DT = 8,
    CHIP_950 = CHIP_950PR | CHIP_950DT
};

/* A set of them is a mask of 1 << each. */
enum fusion {
    FUSE_ADD_NORM,
    FUSE_SITU,
    FUSE_RESIDUALS,
    FUSE_QUANTIZED,
    FUSE_CONV,
    FUSE_KDA_CHUNK,
    FUSE_KDA_STEP,
    FUSE_PROLOG,
    FUSE_INDEXER,
    FUSE_ATTENTION,
    FUSE_GATING,
    FUSE_GROUPED,
    FUSE_ROUTING,
    FUSE_DISPATCH,
    FUSIONS
};

/* These read the cache where it lies, and only as BF16. */
enum { FUSIONS_ON_BF16_CACHE = 1U << FUSE_INDEXER | 1U << FUSE_ATTENTION };

struct fusion_row {
    const char *name;
    int n_operators;
    enum aclnn operators[2];
    unsigned chips;
    int since;         /* the oldest CANN known to have it */
    unsigned needs;    /* other fusions, which come earlier */
    const char *cases; /* the start of the names of those that check it, in backend/check */
};

extern const struct fusion_row fusion_rows[FUSIONS];

unsigned fusions_present(const struct cann *cann);
unsigned fusions_offered(enum ascend_chip chip, int version);

/* Leaves out those that need one that is not there. */
unsigned fusions_settle(unsigned set);

/* Names with commas between them, or "all". */
bool fusions_parse(const char *list, unsigned *set, struct error *err);
