/* How fast one rank is likely to run each operator: by its hardware's efficiencies, or by a profile. */
#pragma once

#include "backend/count/count.h"
#include "plan/hardware/hardware.h"

enum step_kind { STEP_PREFILL, STEP_DECODE, STEP_KINDS };

/* What `cairn profile --json` found. All figures are of the mean rank. */
struct calibration {
    bool is_of_npu;
    int n_ranks, n_threads; /* the second is of all ranks, or 0 if it is not known */
    struct ceilings ceilings;
    struct measured_op {
        double n_calls, time_s, work_s, size_bytes;
        double memory_s, arithmetic_s; /* at the ceilings */
    } ops[STEP_KINDS][OP_KINDS];
};

bool calibration_read(const char *path, struct calibration *out, struct error *err);

struct speeds {
    struct hardware hardware; /* of one rank */
    bool is_calibrated;
    struct ceilings ceilings; /* from which the likely times start */
    double vector_per_s;
    struct op_speed {
        double memory, arithmetic; /* times the time at each ceiling */
        double rest[STEP_KINDS];   /* times both */
        double launch_s;
    } ops[OP_KINDS];
};

/* `calibration` is optional. A rank has `scale` times the cores that one had in the profile. */
struct speeds speeds_of(const struct hardware *rank, const struct calibration *calibration, double scale);

/* Whether it runs on matrix units, where there are any. */
bool op_multiplies(enum op_kind kind);

/* An operator's two times are each of its own resource. Together they overlap, but not fully. */
double overlapped_s(double memory_s, double arithmetic_s);

struct link_time {
    double bound_s, likely_s;
};

struct link_time collective_time(const struct speeds *s, struct collective c);
