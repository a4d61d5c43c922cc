/* The feature cache: pictures that are encoded, or on their way, by their content.
 *
 *     queued -> loading -> encoding -> ready
 *                  `----------`------> failed
 *
 * An entry has pages for its features from the start, and pages for its patches from loading until it is
 * ready. One that nobody holds is not worked on, but keeps its progress for a retry until its pages are
 * needed. The engine's thread alone uses the gallery. */
#pragma once

#include "base/buffer.h"
#include "engine/cache/key.h"
#include "engine/vision/loader.h"
#include "plan/budget.h"

struct encoding {
    struct cache_key key; /* of the picture and the tenant */
    enum { ENCODING_QUEUED, ENCODING_LOADING, ENCODING_RUNNING, ENCODING_READY, ENCODING_FAILED } state;
    int n_holders, n_overtaken;
    int patch_rows, patch_columns, view;
    struct load load;  /* has the source until the pixels have been used, and the cause of a failure */
    int stage, n_done; /* patches of that stage */
    struct id_list feature_pages, patch_pages;
    TAILQ_ENTRY(encoding) link;
};

static inline int encoding_patches(const struct encoding *e)
{
    return e->patch_rows * e->patch_columns;
}

struct gallery {
    struct loader *loader;
    TAILQ_HEAD(, encoding) held, idle; /* in order of holding, and of release */
    struct id_list free_feature_pages, free_patch_pages;
    int n_held_feature_pages, n_feature_pages;
};

/* Galleries may share a loader. */
struct gallery *gallery_new(const struct budget *budget, struct loader *loader);
void gallery_free(struct gallery *g); /* after its loader; nothing may be held */

/* NULL if the features that others hold leave no room. */
struct encoding *gallery_hold(struct gallery *g, const struct cache_key *tenant,
                              const struct picture *picture);
void gallery_release(struct gallery *g, struct encoding *e);

/* Starts the loads that there is room for, and takes in those that have ended. Returns whether any has. */
bool gallery_tend(struct gallery *g);

/* The encoder's news of a running entry. */
void gallery_end_stage(struct gallery *g, struct encoding *e, bool is_last);
void gallery_fail(struct gallery *g, struct encoding *e, const struct error *failure);
