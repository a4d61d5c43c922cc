/* The prefill server's end of a handover. A dispatch carries one order to the engine, and its parcels back.
 *
 * As in a relay, a thread of its own reads the order, since its pictures must be decoded. All the rest is the
 * loop's: it tags and sends a little of a parcel whenever the socket has taken the last, without a copy. */
#pragma once

#include "server/visit.h"

/* Judges a call to HANDOVER_PREFIX by its headers. Returns 200, or the status of a refusal. */
int dispatch_judge(struct server *s, const struct http_call *call, struct error *err);

/* Takes over the call of a visit that has just been judged. */
void dispatch_start(const struct visit *v);

/* Ends every handover in progress. */
void dispatches_cut(struct server *s, const char *why);
