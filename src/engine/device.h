/* Choosing the device that an engine runs on, so that no layer above names a back end. */
#pragma once

#include "backend/backend.h"

/* Release it with free. */
struct device *device_new(struct device_options options, struct error *err);
