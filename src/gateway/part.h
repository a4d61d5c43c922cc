/* A part of the gateway, such as rollouts or scaling: what it is told, and what it may use.
 *
 * To add one, define its record and list it in parts.c. Every function of the record may be NULL, and all run
 * on the loop's thread, so none may block. Parts open in the list's order and close in reverse. */
#pragma once

#include "gateway/decisions.h"
#include "gateway/outcome.h"
#include "net/loop.h"
#include "net/web_file.h"

#define GATEWAY_TICK_S 0.1

/* What the parts share. */
struct gateway {
    struct io_loop *loop;
    struct fleet fleet;
    struct decisions decisions;
    const char *config_path; /* NULL without --config */
    const char *state_dir;   /* where parts keep files; whoever writes there makes it. It is --state-dir, the
                                config's `state_dir`, or the config's path and ".state"; NULL without any. */
    const char *worker_key;  /* the API key that workers want, or NULL */
    const char *url;         /* the gateway's own */
    uint64_t n_unplaced;     /* requests so far that got 503 because no replica was ready */
    bool has_settled;        /* each worker has had its first check, or the time for that is up */
    bool is_stopping;        /* after SIGTERM: start nothing new */
};

/* A route of the admin API. The gateway has checked the token, and parsed the body. */
struct admin_route {
    const char *method, *path; /* "POST", "/admin/rollout/start"; a NULL method ends a table */
    /* `body` is an object, and empty if none was sent; its `ok` and `err` are set up, with this `err`.
     * Returns the reply, or NULL with an error: ERR_INVALID and ERR_USAGE give 400, ERR_NOT_FOUND 404,
     * ERR_BUSY 409, and any other 500. The client then gets {"error": {"message": ...}}. */
    json_t *(*serve)(void *self, const struct json_fields *body, struct error *err);
};

struct gateway_part {
    const char *name;               /* its key in the status */
    const char *const *config_keys; /* the config's top-level keys that it reads, and then NULL */

    /* Returns `self`, or NULL with an error, which stops the gateway. It runs after the first check_config
     * and before the first apply_config. If it is NULL, `self` is the gateway. */
    void *(*open)(struct gateway *g, struct error *err);
    void (*close)(void *self);

    /* `root` is the whole config, and an empty object if there is no file. Every part checks it, and fails
     * through json_field_fail; only if all agree is it applied, which cannot fail. `self` is NULL in the
     * first check. The JSON lives until the next apply_config has returned, and the fleet has its workers by
     * then. */
    void (*check_config)(void *self, const struct json_fields *root);
    void (*apply_config)(void *self, const struct json_fields *root);

    /* Runs once, after the first apply_config and before any request. A failure stops the gateway. */
    bool (*start)(void *self, struct error *err);

    /* Every GATEWAY_TICK_S or so, also while stopping. This and admin routes may change the fleet. */
    void (*tick)(void *self, double now_s);

    /* It only watches. */
    void (*on_outcome)(void *self, const struct request_outcome *outcome);

    /* Asked after SIGTERM, once the requests have ended: the gateway goes on ticking while this is true,
     * until a second signal. */
    bool (*is_busy)(void *self);

    const struct admin_route *routes;
    json_t *(*status)(void *self); /* a new reference, or NULL for null */
    void (*write_metrics)(void *self, struct buffer *out);

    /* A file of a page, or NULL. These need no token, and come before the workers' own. */
    const struct web_file *(*find_file)(const char *path);
};

extern const struct gateway_part *const gateway_parts[]; /* ends in NULL */

/* The `self` of a part that has opened. */
void *gateway_part_self(struct gateway *g, const struct gateway_part *part);

/* Fails, with the nearest name, for a member of the object that is not among `keys`, which end in NULL. */
void config_refuse_unknown(const struct json_fields *f, const char *const *keys);
/* A version's name; NULL if the field is absent, or if it is faulty, which fails. */
const char *config_read_version(const struct json_fields *f, const char *key);
