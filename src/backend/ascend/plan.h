/* A step's plan: the lists through which its lengths, pages and slots reach the device.
 *
 * The batch itself stays on the host, where it decides the shapes. Each list is made from it when an operator
 * first asks, and serves all layers. In a run of like steps the lists fall at the same addresses, and lengths
 * that grow are rounded up, so the same executors serve them all. */
#pragma once

#include "backend/ascend/call.h"

/* While measuring, a batch is one long sequence with all the rows. */
struct host_batch {
    const struct batch *batch;
    int n_sequences, n_rows;
    const struct batch_sequence *sequences; /* NULL while measuring */
    const int32_t *lengths;                 /* optional, as in attention_op */
};

/* The values of a tensor in MEMORY_PLAN. */
const void *plan_on_host(struct tensor t);

struct host_batch batch_on_host(const struct npu_call *c, const struct batch *batch, int n_rows);
struct batch_sequence sequence_at(struct host_batch b, int index);

/* How many of this rank's keys a sequence's row sees. */
int places_seen(struct host_batch b, int index, int row);

/* A count of places, rounded up to whole pages and to one of few values. */
int64_t rounded_places(int64_t n_places);

/* All are I32. */
enum plan_list {
    PLAN_POSITIONS,   /* [rows] */
    PLAN_SEEN,        /* [rows]: places_seen */
    PLAN_SEQUENCE_OF, /* [rows] */
    PLAN_OWN_ROWS,    /* the rows whose positions this rank has, */
    PLAN_CACHE_ROWS,  /* and where each of those goes */
    PLAN_ROW_STARTS,  /* [sequences + 1] */
    PLAN_LENGTHS,     /* [sequences]: places seen by the last row */
    PLAN_PAGES,       /* [sequences, rounded pages], padded with page 0 */
    PLAN_SHIFTS,      /* likewise: what turns a place in that page into a row of the cache */
    PLAN_SOURCES,     /* [sequences]: slots, where NO_SLOT is the target */
    PLAN_TARGETS,
    PLAN_IS_FRESH, /* [sequences]: 1 for NO_SLOT */
    /* These two count rows in a convolution's input: each sequence's `n_past` rows, and then the step's. */
    PLAN_WINDOWS, /* [n_past + 1, rows] */
    PLAN_TAILS,   /* [sequences, n_past]: the next step's past */
    PLAN_LISTS
};

struct view plan_list(struct npu_call *c, struct host_batch b, enum plan_list list, int n_past);

void plans_open(struct npu *n);
void plans_close(struct npu *n);

/* Makes room on the device for the lists of a batch whose tensors take so many more bytes. */
void plans_grow(struct npu *n, size_t size_bytes);

/* For a new batch; and with `room_too` for when the device's memory has been released. */
void plans_forget(struct npu *n, bool room_too);

/* The room that is allocated once the batches' tensors come to so much; or 0, if the present one will do. */
size_t plans_next_room(size_t batch_bytes, size_t room_bytes);
