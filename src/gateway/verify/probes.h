/* Probes: what a server is asked. Each is {"name": NAME, "requests": [BODY...]}, with the bodies of
 * Completions or Chat Completions as they are sent. A recording keeps its own, so those built in may change
 * freely. */
#pragma once

#include "gateway/verify/subject.h"

enum { DEFAULT_LONG_TOKENS = 8192, MIN_LONG_TOKENS = 64, MAX_LONG_TOKENS = 1 << 21, MAX_PROBES = 256 };

/* Reads a user's file of probes, as docs/verify.md describes it. Returns a new array. */
json_t *probes_read(const char *path, struct error *err);

/* A new array of those built in. The long one has `long_tokens`, or as many as the server's context allows;
 * the server tokenises it. With 0 it is left out. */
json_t *probes_built_in(struct subject *s, int long_tokens, struct error *err);
