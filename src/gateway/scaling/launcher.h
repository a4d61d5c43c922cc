/* Starts and stops replicas through the commands of the config's `launcher` section, for the scaler and for
 * rollouts. A replica that it starts is a *launch*.
 *
 *     starting -> running -> draining -> stopping -> ended
 *
 * A launch joins the fleet as soon as its URL is known, and is running once the fleet finds it ready. One
 * that fails to start, or dies, goes straight to stopping, so its stop command runs and no process is left.
 *
 * No call waits for a command: the launcher's own tick moves each launch on, and logs each move as a
 * decision. Callers look at their launches from their own ticks. Replicas outlive the gateway. The launcher
 * keeps them in its own file, `launches.json` in the gateway's state folder, and after a restart they are
 * back, under the same ids and in the fleet, before any part's first tick. So a caller need store only ids,
 * or nothing: it can find its launches by their version.
 *
 * Pools go by their names: "plain", "prefill" and "decode". The loop's thread only. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "gateway/part.h"

enum launch_state { LAUNCH_STARTING, LAUNCH_RUNNING, LAUNCH_DRAINING, LAUNCH_STOPPING, LAUNCH_ENDED };

enum launch_fault {
    LAUNCH_NO_FAULT,
    LAUNCH_NEVER_READY, /* its command failed, or it passed `start_timeout` */
    LAUNCH_DIED,        /* it had run; its process ended, or it failed its checks for `dead_after` */
};

/* It lives until the caller returns to the loop; keep the id. */
struct launch {
    int64_t id; /* from 1, and never used again */
    const char *pool, *version;
    const char *url; /* as the fleet has it; NULL until it is known */
    enum launch_state state;
    enum launch_fault fault;
    const char *reason; /* of the fault, or else of the last move */
    double began_s;     /* by calendar_seconds */
    double start_s;     /* how long it took to become ready, or 0 */
};

struct launcher;

/* Its `self` is the launcher. It comes before the parts that use it. */
extern const struct gateway_part launcher_part;

/* Whether the config has a start command for such a replica. On Kubernetes it has none. */
bool launcher_can_start(const struct launcher *l, const char *pool, const char *version);

/* How many more of them the config's `slots` and `hosts` allow. A launch keeps its place until it has ended.
 * With 0, no devices are spare. */
int launcher_room(const struct launcher *l, const char *pool, const char *version);

/* Returns the new launch's id. Returns 0 with ERR_USAGE if there is no command or the version cannot stand in
 * one, ERR_NO_ROOM, or ERR_IO. A command that fails shows later, as a fault. `reason` is for the log. */
int64_t launcher_start(struct launcher *l, const char *pool, const char *version, const char *reason,
                       struct error *err);

/* Whether launcher_retire could stop the fleet's replica at `url`: it is a launch; or it is at the URL of a
 * slot, and there is a stop command that needs no {id} or {job}. */
bool launcher_can_stop(const struct launcher *l, const char *url);

/* Drains the fleet's replica at `url`, stops it once its last request has ended or `drain_timeout` has
 * passed, and removes it from the fleet. A replica from elsewhere becomes a launch for this. Returns the
 * launch's id, also if it is on its way out already; or 0. */
int64_t launcher_retire(struct launcher *l, const char *url, const char *reason, struct error *err);

/* The same by id, in any state: one that is still starting is given up. */
void launcher_cancel(struct launcher *l, int64_t id, const char *reason);

/* Oldest first. The last 64 that have ended are among them, until a restart. */
size_t launcher_count(const struct launcher *l);
const struct launch *launcher_at(const struct launcher *l, size_t index);

/* NULL if it has ended and is forgotten. */
const struct launch *launcher_find(const struct launcher *l, int64_t id);

/* What a rollout tells the scaler; it says so again after a restart. The scaler starts replicas of
 * `stable_version`; NULL, as at first, leaves that to the config. While `is_rolling_out` it stops none and
 * leaves the pools' sizes to the rollout, but for growing under load into room that is spare. */
void launcher_steer(struct launcher *l, const char *stable_version, bool is_rolling_out);

/* For the scaler: what it was told; and one function that hears when a launch first runs, or has a fault. */
const char *launcher_stable_version(const struct launcher *l);
bool launcher_is_rolling_out(const struct launcher *l);
void launcher_watch(struct launcher *l, void (*on_news)(void *context, const struct launch *launch),
                    void *context);
