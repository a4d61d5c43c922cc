/* Judging a server against a recording of `cairn verify`, on a thread of its own, for the gateway's loop.
 * All calls belong to the loop's thread, and none but verification_check_recording touches a file. */
#pragma once

#include "base/error.h"

struct verification_options {
    const char *url;       /* of the server */
    const char *api_key;   /* or NULL */
    const char *recording; /* a path */
    double tolerance;      /* 0 for the default */
};

enum verification_state {
    VERIFICATION_RUNNING,
    VERIFICATION_PASSED,
    VERIFICATION_FAILED,   /* the server answered, and not as the trusted one did */
    VERIFICATION_UNJUDGED, /* the server is unreachable or refuses the key, or the file is damaged */
};

struct verification;

/* Whether the file is a sound recording. It reads the file at once, for refusing a faulty setting early. */
bool verification_check_recording(const char *path, struct error *err);

/* Copies the options. */
struct verification *verification_start(const struct verification_options *options);

enum verification_state verification_state(const struct verification *v);

/* Once it has ended: one line that says why. It belongs to `v`. */
const char *verification_reason(const struct verification *v);

/* In any state, and without waiting: a thread that still runs hangs up. Takes NULL. */
void verification_free(struct verification *v);
