/* The config's `launcher` section: the commands for a replica of some pool and version, and their
 * placeholders. */
#pragma once

#include "base/json.h"

/* Its JSON belongs to the config. A command that is not given is NULL. */
struct recipe {
    const json_t *start, *locate, *stop; /* arrays of strings */
    const char *url;                     /* NULL if a command prints it */
    const json_t *hosts;                 /* or NULL for this one alone */
    int n_slots;                         /* on each host */
    int first_port;                      /* 0 for any free one */
    double command_s, start_s, dead_s, drain_s, stop_s;
    bool stops_on_exit;
};

/* Fails through `section`, whose object may be NULL. */
void recipes_check(const struct json_fields *section);

/* `section` has been checked, or is NULL. */
struct recipe recipe_for(const json_t *section, const char *pool, const char *version);

size_t recipe_count_hosts(const struct recipe *r);
const char *recipe_host(const struct recipe *r, size_t index);

/* What the placeholders stand for. Any text may be NULL, and a number 0, while it is unknown; but slots count
 * from 0. */
struct particulars {
    int64_t id;
    const char *pool, *version, *host, *job, *url;
    int slot, port;
};

/* Whether a value is safe even where ssh makes shell text of it, or a program looks for options or paths. */
bool recipe_takes_value(const char *value);

/* Both return NULL with ERR_USAGE if a placeholder's value is unknown, or not safe. */
char *recipe_fill(const char *text, const struct particulars *values, struct error *err);
char **recipe_fill_command(const json_t *command, const struct particulars *values, struct error *err);
void recipe_free_command(char **arguments);
