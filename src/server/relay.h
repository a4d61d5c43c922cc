/* A relay carries one call through its protocol and the engine, and back.
 *
 * A thread of its own parses the body and starts the generation, so that no request waits behind a larger
 * one; the memory that each must hold bounds their number. From then on the loop's thread turns events into
 * bytes. The call may end early, but the relay lasts until the engine and any handovers have let go of its
 * requests. */
#pragma once

#include "server/visit.h"

/* Takes over the visit's call. */
void relay_start(const struct visit *v, const struct endpoint *endpoint);

/* Ends every reply in progress with an explicit error. `why` must outlive them. */
void relays_cut(struct server *s, const char *why);
