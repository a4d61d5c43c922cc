/* Shares the memory for parcels among handovers. It only keeps the books: its user locks and waits.
 *
 * A parcel that has been given room never needs another's to go on its way, so there is no deadlock. Three
 * rules see that nobody starves:
 *
 *   - Plain pages leave room for the largest parcel, which is one with a state.
 *   - Handovers share the rest equally.
 *   - Whatever one handover holds, it leaves room for the largest parcel. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* It starts with these three set. The first is at least twice the sum of the others. */
struct room {
    uint64_t capacity_bytes, page_bytes, slot_bytes;
    uint64_t used_bytes, plain_bytes; /* the second is among the first */
    int n_guests;
};

/* A handover. It starts as `{0}`, and is counted from its first wish until it leaves. */
struct guest {
    uint64_t held_bytes;
    bool has_come;
};

bool room_take(struct room *r, struct guest *g, uint64_t size_bytes);
void room_give_back(struct room *r, struct guest *g, uint64_t size_bytes); /* as it was taken */
void room_leave(struct room *r, struct guest *g);                          /* it will take no more */
