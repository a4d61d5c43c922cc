/* Judging a server against a recording of `cairn verify`, on a thread of its own, for the gateway's loop.
 * All calls belong to the loop's thread, and none but verification_check_recording touches a file. */
#pragma once

#include "base/json.h"
#include "net/loop.h"

struct verification_options {
    const char *url;       /* of the server */
    const char *api_key;   /* or NULL */
    const char *recording; /* a path */
    double tolerance;      /* 0 for the default */
    double timeout_s;      /* for each request; 0 for the default */
};

enum verification_state {
    VERIFICATION_RUNNING,
    VERIFICATION_PASSED,
    VERIFICATION_FAILED,   /* the server answered, and not as the trusted one did */
    VERIFICATION_UNJUDGED, /* no verdict: the server is unreachable or refuses the key, or the file is damaged
                            */
};

struct verification;

/* Whether the file is a sound recording. It reads the file at once, for refusing a faulty setting early. */
bool verification_check_recording(const char *path, struct error *err);

/* Copies the options. `done`, unless NULL, rings once the state has changed, and must outlive the result. */
struct verification *verification_start(const struct verification_options *options, struct alarm *done);

enum verification_state verification_state(const struct verification *v);

/* Once it has ended: one line that says why, and what `cairn verify --json` prints, or NULL if unjudged.
 * Both belong to `v`. */
const char *verification_reason(const struct verification *v);
json_t *verification_report(const struct verification *v);

/* In any state, and without waiting: a thread that still runs hangs up, and rings nothing. Takes NULL. */
void verification_free(struct verification *v);
