/* Which instructions this machine has, and which of them cairn may use. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

enum cpu_feature {
    CPU_AVX2 = 1 << 0,   /* with FMA and F16C */
    CPU_AVX512 = 1 << 1, /* F, BW, DQ and VL */
    CPU_AVX512_VNNI = 1 << 2,
    CPU_AVX512_BF16 = 1 << 3,
    CPU_NEON = 1 << 4,
    CPU_NEON_DOTPROD = 1 << 5,
};

/* A named set of features: the values of CAIRN_CPU. */
struct cpu_path {
    const char *name;
    unsigned features;
};

/* Best first, ending with plain C and then a NULL name. */
extern const struct cpu_path cpu_paths[];

/* What both the CPU and the operating system support. */
unsigned cpu_features(void);

static inline bool cpu_allows(unsigned features, unsigned needs)
{
    return (features & needs) == needs;
}

/* The path that CAIRN_CPU names, or else the best one. Fails if this CPU cannot run the one named. */
const struct cpu_path *cpu_path_choose(struct error *err);
