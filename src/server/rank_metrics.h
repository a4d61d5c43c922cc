/* The part of /metrics that tells of each rank. A server without a layout has one. */
#pragma once

#include "request/service.h"

void rank_metrics_write(struct buffer *out, const struct service *s);
