#include "backend/ascend/plan.h"

#include <string.h>

enum {
    MEASURED_POSITION = 1 << 20,
    ROW_LISTS_BYTES = 12 << 20, /* for the most rows that a step may have, and the most taps */
    LISTS_PER_BATCH = 6, /* two as large as the batch's own, twice over by rounding, and the small ones */
    LIST_ALIGNMENT = 64,
};

struct plans {
    char *room;
    size_t room_bytes, used_bytes, batch_bytes;
    struct made {
        const void *sequences; /* tells batches apart */
        int n_past;
        struct view view;
    } made[PLAN_LISTS];
    int32_t *values;
    size_t capacity;
};

void plans_open(struct npu *n)
{
    n->plans = xcalloc(1, sizeof *n->plans);
}

void plans_close(struct npu *n)
{
    free(n->plans->values);
    free(n->plans);
}

void plans_forget(struct npu *n, bool room_too)
{
    memset(n->plans->made, 0, sizeof n->plans->made);
    n->plans->used_bytes = 0;
    if (room_too)
        n->plans->room_bytes = n->plans->batch_bytes = 0;
}

size_t plans_next_room(size_t batch_bytes, size_t room_bytes)
{
    const size_t needed = ROW_LISTS_BYTES + LISTS_PER_BATCH * batch_bytes;
    return needed <= room_bytes ? 0
                                : needed + ROW_LISTS_BYTES / 4; /* so that a small tensor needs no new room */
}

void plans_grow(struct npu *n, size_t size_bytes)
{
    struct plans *p = n->plans;
    p->batch_bytes += size_bytes;
    const size_t room_bytes = plans_next_room(p->batch_bytes, p->room_bytes);
    if (!room_bytes)
        return;
    p->room_bytes = room_bytes;
    p->room = npu_allocate(n, p->room_bytes);
    plans_forget(n, false);
}

const void *plan_on_host(struct tensor t)
{
    return t.memory->mirror + t.offset_bytes;
}

struct host_batch batch_on_host(const struct npu_call *c, const struct batch *batch, int n_rows)
{
    return (struct host_batch){batch, batch->sequences.n_rows, n_rows,
                               c->npu ? plan_on_host(batch->sequences) : NULL, NULL};
}

struct batch_sequence sequence_at(struct host_batch b, int index)
{
    if (b.sequences)
        return b.sequences[index];
    return (struct batch_sequence){.n_rows = b.n_rows, .position = MEASURED_POSITION, .source_slot = NO_SLOT};
}

int places_seen(struct host_batch b, int index, int row)
{
    return b.lengths ? b.lengths[index]
                     : context_places_before(b.batch->context, sequence_at(b, index).position + row + 1);
}

int64_t rounded_places(int64_t n_places)
{
    int64_t step = PAGE_TOKENS;
    while (step * 8 < n_places)
        step *= 2;
    return ROUND_UP(MAX(n_places, 1), step);
}

static int length_of(struct host_batch b, int index)
{
    return places_seen(b, index, sequence_at(b, index).n_rows - 1);
}

static int32_t page_of(struct host_batch b, int index, int page)
{
    return page * PAGE_TOKENS < length_of(b, index)
               ? ((const int32_t *)plan_on_host(b.batch->pages))[b.sequences[index].first_page + page]
               : 0;
}

static struct shape shape_of(struct host_batch b, enum plan_list list, int n_past)
{
    int longest = 0;
    switch (list) {
    case PLAN_PAGES:
    case PLAN_SHIFTS:
        for (int i = 0; i < b.n_sequences; i++)
            longest = MAX(longest, length_of(b, i));
        return SHAPE(b.n_sequences, rounded_places(longest) / PAGE_TOKENS);
    case PLAN_WINDOWS:
        return SHAPE(n_past + 1, b.n_rows);
    case PLAN_TAILS:
        return SHAPE(b.n_sequences, n_past);
    default:
        return SHAPE(list < PLAN_ROW_STARTS ? b.n_rows : b.n_sequences + (list == PLAN_ROW_STARTS));
    }
}

/* Row t of a sequence's input to a convolution, where t < 0 reaches into its past. */
static int32_t input_row(struct host_batch b, int index, int t, int n_past)
{
    return t < 0 ? (index + 1) * n_past + t : b.n_sequences * n_past + b.sequences[index].first_row + t;
}

/* Adds one sequence's entries to a list of rows, and returns the new length. */
static int add_rows(int32_t *values, int count, struct host_batch b, enum plan_list list, int index)
{
    const struct batch_sequence q = b.sequences[index];
    for (int row = 0; row < q.n_rows; row++) {
        const int position = q.position + row;
        const int place = context_places_before(b.batch->context, position);
        if (list == PLAN_POSITIONS)
            values[count++] = position;
        else if (list == PLAN_SEEN)
            values[count++] = places_seen(b, index, row);
        else if (list == PLAN_SEQUENCE_OF)
            values[count++] = index;
        else if (context_has(b.batch->context, position))
            values[count++] = list == PLAN_OWN_ROWS ? q.first_row + row
                                                    : page_of(b, index, place / PAGE_TOKENS) * PAGE_TOKENS +
                                                          place % PAGE_TOKENS;
    }
    return count;
}

static int32_t sequence_value(struct host_batch b, enum plan_list list, int index, int column, int n_past)
{
    const struct batch_sequence q = b.sequences[MIN(index, b.n_sequences - 1)];
    switch (list) {
    case PLAN_ROW_STARTS:
        return index < b.n_sequences ? q.first_row : b.n_rows;
    case PLAN_LENGTHS:
        return length_of(b, index);
    case PLAN_PAGES:
        return page_of(b, index, column);
    case PLAN_SHIFTS:
        return (page_of(b, index, column) - column) * PAGE_TOKENS;
    case PLAN_SOURCES:
        return q.source_slot == NO_SLOT ? q.target_slot : q.source_slot;
    case PLAN_TARGETS:
        return q.target_slot;
    case PLAN_IS_FRESH:
        return q.source_slot == NO_SLOT;
    default:
        return input_row(b, index, q.n_rows - n_past + column, n_past);
    }
}

/* Returns its length. */
static int64_t make_list(int32_t *values, struct view v, struct host_batch b, enum plan_list list, int n_past)
{
    int count = 0;
    if (list < PLAN_ROW_STARTS) {
        for (int i = 0; i < b.n_sequences; i++)
            count = add_rows(values, count, b, list, i);
        return count;
    }
    if (list == PLAN_WINDOWS) {
        for (int tap = 0; tap <= n_past; tap++)
            for (int i = 0; i < b.n_sequences; i++)
                for (int t = 0; t < b.sequences[i].n_rows; t++)
                    values[count++] = input_row(b, i, t - n_past + tap, n_past);
        return v.dims[0];
    }
    for (int i = 0; i < v.dims[0]; i++)
        for (int column = 0; column < (v.rank == 2 ? v.dims[1] : 1); column++)
            *values++ = sequence_value(b, list, i, column, n_past);
    return v.dims[0];
}

struct view plan_list(struct npu_call *c, struct host_batch b, enum plan_list list, int n_past)
{
    if (!c->npu)
        return view_dense(c->arena, ACL_INT32, shape_of(b, list, n_past));
    struct plans *p = c->npu->plans;
    struct made *made = &p->made[list];
    if (made->sequences == b.sequences && made->n_past == n_past)
        return made->view;
    struct view v = view_dense(p->room + p->used_bytes, ACL_INT32, shape_of(b, list, n_past));
    p->used_bytes += ROUND_UP(view_bytes(v), LIST_ALIGNMENT);
    assert(p->used_bytes <= p->room_bytes);
    p->values = xgrow(p->values, &p->capacity, (size_t)view_count(v), sizeof *p->values);
    v.dims[0] = make_list(p->values, v, b, list, n_past);
    npu_upload(c->npu, v.address, p->values, view_bytes(v));
    *made = (struct made){b.sequences, n_past, v};
    return v;
}
