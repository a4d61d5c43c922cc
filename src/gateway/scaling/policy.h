/* How many replicas a pool wants, and what to do about it. Plain data and the time: no socket, clock or
 * fleet.
 *
 * Load becomes a *need*, in replicas, averaged over periods of a quarter of `grow_after_s`. The wanted count
 * rises when three of the last four periods need more. It falls only when fewer would have had room to spare
 * for a long time. Between those two lies a band in which nothing moves.
 *
 * A need is measured against the replicas that are ready, and those that are starting count toward the wanted
 * number. So a queue that lengthens during a slow start orders no more of them, and a start that hangs
 * holds up no decision. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct scaling_rules {
    int min, max;
    double requests;      /* open on each replica; 0 for a part of what it can run at once */
    double queue;         /* sequences that wait, on each replica */
    double cache;         /* the part of its cache that sequences hold */
    double first_token_s; /* medians; 0 for no target */
    double between_tokens_s;
    double grow_after_s, shrink_after_s;
    double start_s; /* how long a start takes, until one has been timed */
    double retry_after_s;
};

/* A pool at one moment. Sums are over all its replicas, draining ones too. */
struct pool_view {
    int n_ready;
    int n_coming; /* starting, or failing their checks but not yet given up */
    double n_requests, n_waiting, held_tokens;
    double n_seats, cache_tokens; /* of a mean replica; 0 if none has said */
    bool is_asked;                /* since the last view, a request found no replica */

    /* What the launcher could do for it. */
    bool has_launcher, is_rolling_out;
    int n_own; /* of the ready and the coming, those of the version that it starts */
    int n_stoppable, n_leaving;
};

enum scaling_signal {
    SIGNAL_REQUESTS,
    SIGNAL_CACHE,
    SIGNAL_QUEUE,
    SIGNAL_LATENCY,
    SIGNAL_REFUSALS,
    N_SIGNALS
};
enum { SCALING_PERIODS = 4 };

extern const char *const scaling_signal_names[N_SIGNALS];

/* Time averages, or while a period is open, integrals. */
struct scaling_period {
    double needs[N_SIGNALS];
    double n_requests;
};

/* It starts as `{0}`. Others read only the first group. */
struct pool_policy {
    int wanted;
    char reason[200];        /* for `wanted` */
    double needs[N_SIGNALS]; /* over the last periods */
    double ahead;            /* what a steady rise will add while a replica starts */
    double start_s;          /* as timed; 0 before the first */
    double retry_s;          /* no start before this */

    bool has_begun;
    double begun_s, seen_s;
    int n_ready, n_present; /* at the last view */

    struct scaling_period open, periods[SCALING_PERIODS]; /* newest first */
    double open_s;
    int n_ended, n_refused; /* requests, in the open period */

    double n_timed, n_late; /* fading counts of requests that began after `timed_from_s` */
    double timed_from_s;

    double marks[SCALING_PERIODS + 1]; /* the load over each quarter of a start's time, newest first */
    double mark_sum, mark_s;
    int n_marks;

    double strain,
        strain_s; /* the fewest requests for each replica at which the pool was too slow, and when */
    double low_s; /* for how long fewer replicas would have done */
    int low_peak; /* the most that were needed in that time */

    double shrunk_s; /* when it last shrank; 0 once it has grown again */
    int n_regrets;   /* times in a row that it had to grow again soon after */

    int n_failures, n_deaths; /* in a row */
    double failure_s, death_s;
    int n_owed; /* starts that a rollout leaves to the scaler */
};

/* A request that has ended. A time that is unknown, or not this pool's doing, is negative. */
struct served_request {
    double started_s, first_token_s, between_tokens_s;
    bool was_refused; /* its replica was full */
};

void policy_count_request(struct pool_policy *p, const struct scaling_rules *rules,
                          const struct served_request *request);

/* What became of a launch. `took_s` is 0 if it was not timed. A fault lengthens the back-off only if the
 * launch began after the last that did: replicas that one cause strikes together have not been tried again.
 */
void policy_count_start(struct pool_policy *p, double took_s);
void policy_count_failed_start(struct pool_policy *p, const struct scaling_rules *rules, double began_s,
                               double now_s);
void policy_count_death(struct pool_policy *p, const struct scaling_rules *rules, double began_s,
                        double now_s);
void policy_forgive(struct pool_policy *p); /* ends any back-off */

/* Call it often, at any intervals. Returns whether `wanted` has changed. */
bool policy_observe(struct pool_policy *p, const struct scaling_rules *rules, const struct pool_view *view,
                    double now_s);

enum scaling_move { MOVE_NONE, MOVE_START, MOVE_STOP };

/* One replica at a time. After a start, call policy_count_launch. */
enum scaling_move policy_move(const struct pool_policy *p, const struct pool_view *view, double now_s);
void policy_count_launch(struct pool_policy *p, const struct scaling_rules *rules, double now_s);

/* A replica that could be stopped. */
struct spare_replica {
    bool is_ready, is_last_of_version;
    double began_s;
    int n_requests;
    int64_t held_tokens, cached_tokens;
};

/* The index of the one whose loss costs least. `count` is at least 1. */
size_t policy_cheapest(const struct spare_replica *spares, size_t count);
