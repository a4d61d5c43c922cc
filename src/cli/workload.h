/* The random prompts that `bench` and `profile` run. */
#pragma once

#include "cli/model_flags.h"
#include "engine/benchmark.h"

extern const struct flag workload_flags[];

/* Takes the counts from the flags, and runs them. Returns the service for the caller to close, or NULL. */
struct service *workload_run(const struct command *command, const struct arguments *args, struct benchmark *b,
                             struct error *err);
