/* Reads tp, pp, ep, dp, cp and stage_layers. Whether a model allows them is for model_divide to say. */
#pragma once

#include "base/json.h"
#include "base/layout.h"

struct layout layout_read(const struct json_fields *f);
