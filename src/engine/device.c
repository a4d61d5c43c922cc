#include "engine/device.h"

#include "backend/cpu/cpu.h"

struct device *device_new(struct device_options options, struct error *err)
{
    return cpu_device_new(options, err);
}
