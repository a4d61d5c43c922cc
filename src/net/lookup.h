/* Finds all of a name's addresses, on a thread of its own: a resolver may take many seconds. */
#pragma once

#include "base/json.h"

struct lookup;

struct lookup *lookup_start(const char *host);
void lookup_free(struct lookup *l); /* takes NULL, and does not wait */

bool lookup_is_over(const struct lookup *l);

/* Once it is over: an array of addresses as a URL would have them, which lasts as long as the lookup; or
 * NULL. If the name has IPv4 addresses, its IPv6 ones are left out, as they would be the same machines. */
const json_t *lookup_result(const struct lookup *l, struct error *err);
