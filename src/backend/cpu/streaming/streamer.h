/* Computing with weights that stay on the disk.
 *
 * A piece is some panels of one matrix. It is read as the checkpoint has it, and then the pool packs it as
 * loading would have, so its products have the same bits. Experts and looked-up rows are read on demand.
 * Other matrices are read ahead, in the order in which they were last used.
 *
 * After a failed read the call's `failure` is set, and until the next fence operators leave out their
 * streamed products. They still exchange all that other ranks expect. */
#pragma once

#include "backend/cpu/experts.h"
#include "backend/cpu/streaming/expert_cache.h"
#include "backend/cpu/streaming/feed.h"

struct streamed_weight {
    struct cpu_weight handle; /* without data */
    struct weight_source source;
    int layer; /* among those with experts; only for a gate, and once it has been used */
    /* As last used: the second factor of its product, and the first of the next. Both may be NULL. */
    struct streamed_weight *partner, *successor;
    struct streamed_weight *added_before;
};

/* The next piece to be read ahead. */
struct next_piece {
    struct streamed_weight *weight; /* NULL if it is not known */
    int matrix, first;
    bool at_partner;
};

enum { EXPERT_PARTS = 3, EXPERT_UNUSED = NOT_CACHED - 1 };

/* One layer's experts in one step. */
struct round {
    const struct streamed_weight *parts[EXPERT_PARTS]; /* gate, up and down; NULL between rounds */
    int n_experts;
    int32_t *slots; /* for each, as the round began: a slot, NOT_CACHED or EXPERT_UNUSED */
    struct expert_piece {
        int expert, part, first;
    } to_read;
    int next_hit; /* after the last of either, the expert is `n_experts` */
};

struct streamer {
    struct streaming_sizes sizes;
    bool direct;
    struct disk disk;
    struct streamed_weight *last_added;
    struct worker_areas stored; /* a panel's rows for each worker, */
    struct worker_areas panels; /* and the panel */
    struct pool *alone;         /* of one worker: it runs a job inside a task */
    struct feed demanded;

    struct feed ahead;
    struct next_piece lookahead;
    struct streamed_weight *last_used;
    char *packed[2]; /* a piece of each factor */

    struct expert_cache *cache;
    char *transit; /* for an expert that is not admitted */
    char **slots;  /* the borrowed ones come last */
    int n_known_layers;
    struct round round;
};

size_t cpu_piece_bytes(const struct device *device, const struct weight_source *source);

/* `memory` has streaming_bytes, and starts on a block. */
struct streamer *streamer_new(struct stream *stream, struct streaming_sizes sizes, char *memory,
                              struct error *err);
void streamer_free(struct streamer *s); /* takes NULL */

/* Before each operator: borrows the spare ends of the stream's memory, or gives them back. */
void streamer_borrow(struct streamer *s, bool may);

struct weight *streamer_add(struct streamer *s, const struct weight_source *source, struct error *err);

/* Reads for a moment, once all weights have been added. */
bool streamer_measure(struct streamer *s, const struct cpu_device *device, struct disk_facts *out,
                      struct error *err);

/* The operators' parts. The first is products_run for any weights, and reorders the list. A weight's matrices
 * must all be in it, in order. */
void streamer_run_products(const struct call *call, struct worker_areas areas, struct product *products,
                           int count);
void streamer_look_up(const struct call *call, const struct embed_op *op); /* the rows that the table has */

/* Fills the pairs' `results`. Their reading may have been started earlier, for the same choices. */
void streamer_run_experts(const struct call *call, struct pairs *pairs, struct routed_tokens tokens);
void streamer_send_for_experts(const struct call *call, const struct experts_op *op, struct share held,
                               struct tensor chosen);

/* For those. */

static inline struct streamed_weight *as_streamed(const struct weight *w)
{
    return w && w->is_streamed ? (struct streamed_weight *)w : NULL;
}

static inline bool call_has_failed(const struct call *call)
{
    return call->failure->code != ERR_NONE;
}

/* A multiple of PANEL_OUTPUTS. */
int piece_rows(const struct streamer *s, const struct cpu_device *device, const struct streamed_weight *w);

/* Packs the feed's oldest piece, and drops it. A failure clears the feed. */
bool pack_piece(const struct call *call, struct feed *feed, char *to);

/* The same, and computes that piece's outputs of a product of one factor and up to FEW_STREAMED_ROWS. Each
 * panel is used while it is still in its worker's cache, and without `to` it never reaches memory. */
bool multiply_piece(const struct call *call, struct feed *feed, char *to, const struct product *product,
                    struct worker_areas areas);

/* Narrows a factor to `n` outputs from `first`, which lie packed at `data`. It then needs the views. */
void narrow_factor(struct factor *f, struct cpu_weight views[2], int first, int n, char *data);

/* A handle on one matrix of `n_outputs`, which lies packed at `data`. */
static inline struct cpu_weight packed_view(const struct weight *w, int n_outputs, char *data)
{
    struct cpu_weight view = {.weight = *w};
    view.data = data;
    view.weight.count = 1;
    view.weight.n_outputs = n_outputs;
    view.weight.is_streamed = false;
    return view;
}
