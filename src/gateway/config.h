/* The config file: checking all of it, putting it in force, and noticing that it has changed. */
#pragma once

#include <sys/stat.h>

#include "base/json.h"

enum { CONFIG_FORMAT = 1 };

struct settings {
    double health_interval_s, health_timeout_s, stall_timeout_s, dns_interval_s;
    int max_requests;
};

struct config {
    json_t *root; /* that is in force */
    struct settings settings;
    struct error refusal; /* of the file as it is now; ERR_NONE if that is in force */
    struct stat seen;
    double look_at_s;
};

struct core;

/* Reads those that the object has. */
void settings_read(struct settings *s, const struct json_fields *f);

/* Has the gateway and each of its parts check a config. */
bool config_check(struct core *c, const json_t *root, struct error *err);

/* Puts one that has passed in force, and takes the reference. */
void config_apply(struct core *c, json_t *root);

/* Reads the file again. If that fails the old config stays, and the failure is among the decisions. */
bool config_reload(struct core *c, const char *why, struct error *err);

/* Reloads if the file has changed. */
void config_tick(struct core *c, double now_s);
