/* The admin API: its token, the gateway's own routes, and those of its parts. */
#pragma once

#include "gateway/inquiry.h"

/* Returns 200, or the status of a refusal. */
int admin_judge(const struct core *c, const struct http_call *call, struct error *err);

void admin_serve(const struct inquiry *q);
