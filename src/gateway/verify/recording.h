/* A recording: probes, with a trusted server's replies. It is the JSON that docs/verify.md describes.
 *
 * It also holds the model's sensitivity: the median error in the last quarter of the short texts, once two
 * of their first tokens have changed places. */
#pragma once

#include "gateway/verify/subject.h"

enum { RECORDING_VERSION = 1 };

/* Asks the built-in probes, then `own_probes`, which may be NULL. A built-in one that the server refuses is
 * kept as skipped; any other trouble fails the whole. Returns a new recording. */
json_t *recording_make(struct subject *s, int long_tokens, json_t *own_probes, struct error *err);

/* Replaces the file in one step. */
bool recording_write(const json_t *recording, const char *path, struct error *err);

/* Returns a new recording that is sound throughout. */
json_t *recording_read(const char *path, struct error *err);
