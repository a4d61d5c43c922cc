/* The device that a description of hardware stands for. It answers questions about sizes, and is never
 * opened. An NPU is taken to have the newest toolkit, and a CPU this machine's kernels. */
#pragma once

#include "plan/hardware/hardware.h"

struct device *target_device(const struct hardware *h, struct device_options options, struct error *err);
