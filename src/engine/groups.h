/* The data groups of a replica. Each has its own sequences, cache and tower; a new sequence goes to one of
 * them, and their steps fly together. The engine's thread alone uses them. */
#pragma once

#include "engine/pipeline.h"
#include "engine/port.h"
#include "engine/scheduler.h"
#include "engine/vision/encoder.h"

struct data_group {
    struct scheduler scheduler;
    struct cache_port port;
    struct encoder encoder;
};

struct groups {
    struct data_group *list;
    int count;
    struct offer *offers;
    struct pipeline pipeline;
    struct pace pace;
    int next_encoder;
    uint64_t total_steps;
};

/* What they share. The last three are optional. */
struct group_services {
    struct team *team;
    struct archive *archive;
    struct loader *loader;
    struct cache_key fingerprint;
};

void groups_init(struct groups *g, const struct model *m, const struct budget *budget,
                 struct group_services services);
void groups_free(struct groups *g); /* after those services */

void groups_add(struct groups *g, struct sequence *q);

/* Moves waiting sequences to groups that have come to have room for them. It also happens every few steps. */
void groups_balance(struct groups *g);

/* Plans the next flight, if the pipeline has room. Returns whether there is more to do even without one. */
bool groups_plan(struct groups *g);

/* Takes in the flights that are done. Returns whether there was one. */
bool groups_land(struct groups *g);

/* Gives one group's pictures their turn. Returns whether anything happened. */
bool groups_encode(struct groups *g, bool beside_steps);
