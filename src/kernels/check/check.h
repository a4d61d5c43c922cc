/* One harness for every kernel: `cairn doctor` and the tests both run it. It tries awkward shapes and
 * extreme values, and fails on NaN or on a write outside the result. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"
#include "kernels/gemm.h"
#include "kernels/index.h"
#include "kernels/vector.h"

/* Each says what differed in `err`. The CPU must have what the kernel needs. */
bool check_gemm(const struct gemm_kernel *kernel, uint64_t seed, struct error *err);
bool check_index(const struct index_kernel *kernel, uint64_t seed, struct error *err);
bool check_unpacked(const struct vector_kernels *kernels, uint64_t seed, struct error *err);
bool check_vector(const struct vector_kernels *kernels, uint64_t seed, struct error *err);

enum check_outcome { CHECK_OK, CHECK_FAILED, CHECK_SKIPPED };

const char *check_outcome_name(enum check_outcome outcome);

/* `detail` is empty unless the check failed. */
typedef void check_report(void *context, const char *name, enum check_outcome outcome, const char *detail);

/* Checks every kernel of this build that `features` can run, and reports the rest as skipped. */
bool check_kernels(unsigned features, uint64_t seed, check_report *report, void *context);
