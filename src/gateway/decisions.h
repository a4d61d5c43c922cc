/* The last things that a gateway decided, each with its reason. They are also logged. */
#pragma once

#include "base/json.h"

enum { MAX_DECISIONS = 256 };

struct decision {
    double time_s;    /* since 1970 */
    const char *part; /* that decided: "fleet", "config", or a part's name */
    char action[200], reason[400];
};

/* It starts as `{0}`. */
struct decisions {
    struct decision ring[MAX_DECISIONS];
    uint64_t count; /* of all time */
};

/* `part` must last for good. `action` is a few words, such as "ejected http://a:8080". Long texts are cut. */
void decisions_add(struct decisions *d, const char *part, const char *action, const char *reason_format, ...)
    PRINTF_LIKE(4, 5);

/* Puts back one from before a restart, and does not log it. */
void decisions_restore(struct decisions *d, double time_s, const char *part, const char *action,
                       const char *reason);

/* A new array, newest first. */
json_t *decisions_json(const struct decisions *d);
