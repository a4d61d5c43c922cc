/* Asks each replica whether it is ready, and for its report. A worker without /ready is asked for /health. */
#pragma once

#include <stdbool.h>

struct core;
struct checks;

struct checks *checks_new(struct core *c);
void checks_free(struct checks *all); /* takes NULL */

/* Starts the checks that are due, and ends those that have taken too long. */
void checks_tick(struct checks *all, double now_s);

/* Whether a request with this id is one of these checks, and so has come round to its sender. */
bool checks_have_sent(const struct checks *all, const char *request_id);

/* Whether each replica has had one. */
bool checks_have_settled(const struct checks *all);
