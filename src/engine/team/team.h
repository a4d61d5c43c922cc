/* All the ranks of a replica, as one thing that runs steps. No layer above knows how a model is divided:
 * pages and slots have one number in their data group, and their bytes one form.
 *
 * A call gives an order and returns. Every rank carries out its orders in turn, so a later one may rely on an
 * earlier one that has not run yet. A single rank is the caller's own thread, and has finished on return.
 *
 * With several ranks a failure is final, and every order fails from then on; but for a failed read of
 * streamed weights. One thread at a time may give orders. */
#pragma once

#include "comm/ranks.h"
#include "engine/profile/trace.h"
#include "engine/team/orders.h"

struct team_options {
    double timeout_s;     /* after which a rank has hung */
    bool chooses_threads; /* each rank takes its share of its host, and not the device's number */
    /* Both are optional, and run on any thread: when a receipt is done, and when a rank has failed. */
    void (*wake)(void *context);
    void (*on_failure)(void *context);
    void *context;
};

/* Follows one order or several. It starts as `{0}`, and must stay where it is until it is done. */
struct receipt {
    int n_awaited;
    double done_s; /* when its last reply came, if ranks sent any */
    struct error failure;
};

struct team;

/* Starts the ranks, and loads the weights. The model and the device must outlive the team. */
struct team *team_open(struct model *m, const struct device *device, const struct budget *budget,
                       struct team_options options, struct error *err);
void team_close(struct team *t);

/* One step for each data group; some may be empty. They may be changed once this returns. Group g's logits
 * begin at row g times the budget's most outputs. */
void team_step(struct team *t, struct step *const *steps, float *logits, struct receipt *r);

/* After a failed read, later steps fail too, and so do exports of what they computed, until this is called.
 */
void team_recover(struct team *t);

void team_encode(struct team *t, int group, const struct pass *pass, struct receipt *r);

/* The first needs its bytes only until it returns. */
void team_import(struct team *t, int group, struct cache_span span, const void *bytes, struct receipt *r);
void team_export(struct team *t, int group, struct cache_span span, void *bytes, struct receipt *r);

/* Brings the ranks' reports up to date. They are first made after loading. */
void team_refresh(struct team *t, struct receipt *r);

/* Records the orders between the two. After any outcome of the receipt, the caller frees the trace. */
void team_begin_trace(struct team *t, struct trace_wish wish);
void team_end_trace(struct team *t, struct trace *out, struct receipt *r);

/* Gives each rank's. They measure at the same time, since they work so. */
void team_measure(struct team *t, struct ceilings *out, struct receipt *r);

bool team_is_done(struct team *t, const struct receipt *r);

/* Waits, and leaves the receipt as new. */
bool team_wait(struct team *t, struct receipt *r, struct error *err);

/* Any thread may ask these. */
bool team_is_sound(struct team *t, struct error *err);
struct rank_report team_report(struct team *t, int rank);
struct rank_status team_status(struct team *t, int rank);
