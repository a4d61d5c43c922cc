/* Carries one request to a replica, and its reply back.
 *
 *     reading -> trying -> passing on -> ended
 *                  `--'  on another replica, while the client has been sent nothing
 *
 * A stream is passed on in whole events, so an error can always follow. A reply that is no stream is held
 * until it is whole, unless it is large. Nothing more is read while the client is behind. */
#pragma once

#include "gateway/inquiry.h"

void gateway_relay(const struct inquiry *q);

/* Ends all relays soon, each with an error. `why` must last for good. */
void gateway_cut_relays(struct core *c, const char *why);
