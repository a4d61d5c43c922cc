/* Keeps the fleet in step with the workers that flags and the config list, and with the addresses of the
 * names among them. Other workers, from the admin API or the launcher, are left alone. */
#pragma once

#include "base/json.h"
#include "gateway/fleet.h"

struct core;
struct discovery;

struct discovery *discovery_new(struct core *c);
void discovery_free(struct discovery *d); /* takes NULL */

/* Reads one worker: `url` or else `dns`, which sets the source to SOURCE_DNS; `version`; and `pool`. */
struct replica_spec discovery_read_worker(const struct json_fields *f, enum replica_source source);

/* Reads an item of `workers`: a URL, or such an object. */
struct replica_spec discovery_read_item(const struct json_fields *root, size_t index,
                                        enum replica_source source);

/* Checks the config's `workers`. */
void discovery_check(const struct json_fields *root);

/* Adds those that are listed, and removes those that no longer are, once they have drained. None is removed
 * while a new name awaits its first lookup. */
void discovery_sync(struct discovery *d, double now_s);

/* Starts the lookups that are due, and follows those that have ended. */
void discovery_tick(struct discovery *d, double now_s);

/* Whether each name has been looked up once. */
bool discovery_has_settled(const struct discovery *d);
