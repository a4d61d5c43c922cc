/* The flags of the commands that run a model. They are read as JSON fields, by the code that reads the
 * library's options and the API's requests, so each has one rule. */
#pragma once

#include "cli/command.h"
#include "request/service.h"

extern const struct flag model_flags[];
extern const struct flag draft_flags[]; /* of those that generate replies */

struct flag_fields {
    struct json_fields fields; /* --top-k 5 is the field "top_k": 5 */
    json_t *object;
    bool ok;
};

void flag_fields_open(struct flag_fields *f, const struct command *command, const struct arguments *args,
                      struct error *err);

/* Returns whether every read so far succeeded. If not, it makes the message name the flag. */
bool flag_fields_check(struct flag_fields *f);
void flag_fields_close(struct flag_fields *f);
