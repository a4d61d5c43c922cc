/* The CPU back end. An operator runs on the pool as it is queued. Threads share out results and never a
 * sum, so the bits depend on the kernels alone. */
#pragma once

#include "backend/backend.h"

/* Takes the kernels that CAIRN_CPU names, or the best. The caller frees the device, after its back ends. */
struct device *cpu_device_new(struct device_options options, struct error *err);
