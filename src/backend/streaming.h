/* Weights that stay on the disk, and are read in each step that needs them. docs/streaming.md has the whole.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum streaming_mode { STREAMING_DIRECT, STREAMING_BUFFERED, STREAMING_OFF };

/* The memory that a back end gets for it. It is all zeros if nothing is streamed. */
struct streaming_sizes {
    size_t least_piece_bytes;         /* the most that the device's `piece_bytes` gave for any weight */
    size_t piece_bytes, window_bytes; /* of one read; of all that are under way, and at least two pieces */
    bool has_matrices;                /* besides experts and looked-up rows: they are read ahead */
    size_t expert_bytes;              /* of the largest, with its three matrices packed */
    int n_layers, n_experts,
        n_cached; /* layers with experts; experts in each; those in memory, of all layers */

    /* A small step uses only the start of its stream's scratch and workspace. More experts are cached in the
     * rest, until a large step comes. */
    size_t kept_scratch_bytes, kept_workspace_bytes;
    int n_borrowed;
};

enum { SMALL_STEP_ROWS = 64, EXPERT_RECORD_BYTES = 32 };

static inline uint64_t streaming_bytes(const struct streaming_sizes *s, int n_threads)
{
    const uint64_t for_matrices = s->has_matrices ? s->window_bytes + 2 * s->piece_bytes : 0;
    /* One more expert is on its way through, and each thread has a panel as stored and as packed. */
    return s->window_bytes + for_matrices + (uint64_t)n_threads * 2 * s->least_piece_bytes +
           ((uint64_t)s->n_cached + 1) * s->expert_bytes +
           (uint64_t)s->n_layers * s->n_experts * EXPERT_RECORD_BYTES;
}

/* Since loading. An expert counts once in each step that uses it. */
struct streaming_counts {
    uint64_t read_bytes;
    uint64_t expert_hits, expert_misses;
    uint64_t most_expert_reads; /* of any one */
    double waited_s;
};

/* As found while loading. The rate is 0 for random weights, which are drawn and not read. */
struct disk_facts {
    double bytes_per_s;
    bool is_direct, has_ring;
};
