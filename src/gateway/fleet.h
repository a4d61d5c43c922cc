/* The replicas behind a gateway, and the share of new conversations that each version gets.
 *
 *     STARTING -> READY <-> EJECTED
 *         `---------`----------`-----> DRAINING -> DRAINED
 *
 * Only a READY replica is given requests, but for those that need a response which it has stored. A DRAINING
 * one finishes those that it has, and is DRAINED once it has none. This is plain data: it touches no socket
 * or clock, and each `now_s` is clock_seconds() or a test's. It belongs to the loop's thread. Read the fields
 * freely, and change them through the functions. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "net/fleet_wire.h"

enum { MAX_REPLICAS = 4096, MAX_SHARES = 8, MAX_URL_LENGTH = 512 };

#define DEFAULT_VERSION "default"

enum pool_kind { POOL_PLAIN, POOL_PREFILL, POOL_DECODE, N_POOLS };
enum replica_state {
    REPLICA_STARTING,
    REPLICA_READY,
    REPLICA_EJECTED,
    REPLICA_DRAINING,
    REPLICA_DRAINED,
    N_REPLICA_STATES
};
enum replica_source { SOURCE_FLAG, SOURCE_CONFIG, SOURCE_DNS, SOURCE_ADMIN, SOURCE_LAUNCHER };

/* In the enums' order, and then NULL: "plain", "starting", "flag"... */
extern const char *const pool_names[], *const replica_state_names[], *const replica_source_names[];

/* The gateway's own count of the requests that are open on a replica. */
struct replica_load {
    int n_requests;
    int n_unanswered;    /* of those, the ones without a first token */
    int64_t held_tokens; /* their prompts and what they have generated */
    int64_t due_tokens;  /* of their prompts, those that are thought to be still to compute */
};

/* What a replica said of itself at its last health check. A figure that it did not give is 0. */
struct replica_report {
    bool is_known; /* false for a worker that is not cairn */
    double time_s;
    int n_running, n_waiting, max_running;            /* sequences */
    int64_t due_tokens;                               /* of running prompts, yet to be computed */
    int64_t held_tokens, cached_tokens, cache_tokens; /* in use; kept for later; the capacity */
    uint64_t memory_bytes, memory_limit_bytes;        /* resident; the budget */
    uint64_t cache_memory_bytes; /* of the resident, what its pages and slots have come to take */
    uint64_t device_bytes;       /* of an NPU's own memory, all that it takes besides the cache */
};

struct replica {
    uint64_t id; /* from 1, and never used twice: keep this, not a pointer */
    char *url;   /* as url_base gives it */
    char *name;  /* if it came from DNS, the URL whose host was looked up; or NULL */
    enum pool_kind pool;
    char version[VERSION_BYTES];
    bool has_given_pool, has_given_version; /* or else each follows what the worker says: */
    enum pool_kind own_pool;
    char own_version[VERSION_BYTES];
    enum replica_source source;
    enum replica_state state;
    double added_s, since_s; /* when it joined; when it entered its state */
    char reason[160];        /* for its state, or why it is still STARTING; may be empty */
    bool is_leaving;         /* it is removed once it has drained */
    struct replica_load load;
    int n_claims; /* of a prefill replica: requests beyond its load that may still need it */
    struct replica_report report;
    uint64_t n_served, n_failed; /* requests that have ended; those by its own fault */

    /* health.h's */
    int n_strikes, n_ejections, n_misses; /* the last counts checks in a row that got no answer in time */
    bool passes_checks;                   /* by the last, though it may be ejected for a while yet */
    double back_s;                        /* the earliest return of an ejected one */
    int n_foreign;                        /* by its last report, the load that came from elsewhere */
    int64_t foreign_tokens;
    double full_until_s; /* after it has refused a request for want of room */

    uint64_t version_key, turn; /* a hash of `version`; balancer.h's count when it was last chosen */

    /* checks.h's */
    double check_at_s;
    bool is_being_checked, was_checked;
};

static inline bool replica_is_idle(const struct replica *r)
{
    return !r->load.n_requests && !r->n_claims;
}

struct replica_spec {
    const char *url, *name;
    const char *version; /* NULL for what the worker says, or else DEFAULT_VERSION */
    enum pool_kind pool;
    bool has_pool; /* false for what the worker says, or else POOL_PLAIN */
    enum replica_source source;
};

struct version_share {
    char version[VERSION_BYTES];
    double share;  /* of new conversations; shares are relative to their sum */
    double move_s; /* from this time on, its conversations are placed anew at their next turn; 0 for never */
};

struct fleet {
    struct replica **replicas; /* by id */
    struct replica **by_url;   /* the same ones */
    size_t n_replicas, capacity;
    uint64_t last_id;
    uint64_t n_changes; /* grows whenever a replica comes, goes, or changes its state, pool or version */
    struct version_share shares[MAX_SHARES];
    size_t n_shares;

    /* Unless NULL, hears of each change of state. It must not change the fleet. */
    void (*on_state)(void *context, const struct replica *r);
    void *context;
};

/* A fleet starts as `{0}`. */
void fleet_free(struct fleet *f);

/* The URL as a replica would have it, for the caller to free; or NULL with ERR_INVALID. */
char *replica_url(const char *text, struct error *err);
uint64_t version_key(const char *version);

/* The replica is STARTING until it passes a health check. Fails with ERR_INVALID for a faulty URL or version,
 * and with ERR_BUSY if the URL is there already or the fleet is full. */
struct replica *fleet_add(struct fleet *f, const struct replica_spec *spec, double now_s, struct error *err);

/* Each returns NULL if there is none. The URL may be in any form that url_base takes. */
struct replica *fleet_get(const struct fleet *f, uint64_t id);
struct replica *fleet_find(const struct fleet *f, const char *url);

/* Counts the replicas in a state. `version` may be NULL for any, and `pool` N_POOLS. */
size_t fleet_count(const struct fleet *f, const char *version, enum pool_kind pool, enum replica_state state);

void fleet_set_state(struct fleet *f, struct replica *r, enum replica_state state, const char *reason,
                     double now_s);
void fleet_label(struct fleet *f, struct replica *r, enum pool_kind pool, const char *version);

/* Gives it no more requests. Its conversations move at their next turn, within their version if they can. An
 * idle one is DRAINED at once, and stays in the fleet: neither a reload nor DNS brings it back. */
void fleet_drain(struct fleet *f, struct replica *r, const char *reason, double now_s);

/* Makes one that is draining, drained or leaving STARTING again. */
void fleet_resume(struct fleet *f, struct replica *r, const char *reason, double now_s);

/* Drains it, and has it removed after that. It is never freed within this call, but between two ticks. A URL
 * that a flag, the config or DNS still names comes back at the next reload or lookup. */
void fleet_remove(struct fleet *f, struct replica *r, const char *reason, double now_s);

/* Frees a replica that has no requests. For the gateway itself, and for simulations. */
void fleet_forget(struct fleet *f, struct replica *r);

/* Divides new conversations among up to MAX_SHARES versions. One that is not listed, or has a share of 0,
 * gets none; those that it has go on until its `move_s`. The share of a version with no ready replica goes to
 * the others that have one. With no shares, as at first, all ready replicas are equal whatever their
 * versions. */
void fleet_split(struct fleet *f, const struct version_share *shares, size_t n_shares);

/* The version's entry, or NULL. */
const struct version_share *fleet_share(const struct fleet *f, const char *version);
