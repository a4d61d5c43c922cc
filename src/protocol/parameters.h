/* Parameters that cairn does not implement. One that would change the result is refused by name, unless it
 * has the value at which it changes nothing. */
#pragma once

#include "base/json.h"

struct refusal {
    const char *key;
    /* A JSON array of the values that pass, or NULL. Null always does. Numbers compare by value. */
    const char *neutral;
    const char *advice; /* optional: what to send instead */
};

/* Fails, with ERR_UNSUPPORTED, on the first field of `f` that the table refuses. It ends in `{0}`. */
void parameters_refuse(const struct json_fields *f, const struct refusal *table);
