/* The gateway's status as JSON, which docs/gateway.md describes. Each function returns a new reference. */
#pragma once

#include "gateway/core.h"

json_t *status_json(struct core *c);
json_t *status_of_replica(const struct replica *r);
json_t *status_of_replicas(const struct fleet *f);

/* An array of the versions that have a replica or a share. */
json_t *status_of_versions(struct core *c);
