/* Handing a prompt's cache from one engine to another: all of its tokens but the last, which the receiver
 * computes for the logits. The engines see only these two ends; what lies between them is the caller's.
 *
 * All the functions run on the engine's thread, and must be quick. Call engine_wake when one of them would
 * now answer differently. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* The rows of one page, in the disk cache's form, which is the same under every layout. Parcels go in order
 * of position. The last may be part-filled, and has the state after its rows, if the model has any. It is one
 * block from malloc. */
struct parcel {
    int position, n_tokens;
    bool has_state;
    size_t size_bytes;
    _Alignas(8) char payload[];
};

/* A job with a sink generates nothing. Parcels leave as their rows are computed, and it finishes with
 * JOB_STOPPED after the last. Its `start` comes before the first. Its prompt has at least two ids. */
struct parcel_sink {
    int first_position; /* the receiver has the pages before it; a multiple of 64, below n_prompt - 1 */
    /* Whether the next parcel may be made now. Each yes is followed by one `take` before the job finishes. */
    bool (*reserve)(struct parcel_sink *sink, size_t size_bytes);
    /* Takes it over. If it is not `is_valid`, the job is about to fail, and the parcel must only be freed. */
    void (*take)(struct parcel_sink *sink, struct parcel *parcel, bool is_valid);
};

struct job;

enum parcel_news { PARCEL_NONE_YET, PARCEL_ARRIVED, PARCEL_FAILED };

/* A job with a source asks it at most once, when it has its seat and its pages, and only if at least
 * `least_tokens` are in no cache. After a failure, or a parcel that is not the one due, it computes them. */
struct parcel_source {
    int least_tokens;
    int n_cached; /* that the sender had no need to compute; it must be set before the last parcel arrives */
    /* False is a failure, after which nothing else is called. */
    bool (*ask)(struct parcel_source *source, const struct job *job, int first_position);
    /* A parcel stays the source's, and is valid until the next call of this or of `end`. */
    enum parcel_news (*poll)(struct parcel_source *source, const struct parcel **parcel);
    /* Follows each successful `ask`, before the job finishes: after the last parcel, or a failure, or when
     * the job is cancelled or pre-empted. */
    void (*end)(struct parcel_source *source, bool is_complete);
};
