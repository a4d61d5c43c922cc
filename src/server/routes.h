/* Which call goes where, and who is let in. */
#pragma once

#include "server/state.h"

struct http_handlers routes_handlers(struct server *s);
