/* GET /trace: answers with a trace of the engine's next steps. There is one at a time. */
#pragma once

#include "server/visit.h"

void tracing_start(const struct visit *v);

/* Has any trace end with the steps that it has. */
void tracing_stop(struct server *s);
