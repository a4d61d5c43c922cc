/* Which paths the gateway answers itself, which it passes on, and who may ask for each. */
#pragma once

#include "gateway/core.h"

struct http_handlers gateway_handlers(struct core *c);
