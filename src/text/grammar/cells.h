/* The matcher's memory, shared by matcher.c, which builds it, and cells.c, which sums it up and tidies it. */
#pragma once

#include "text/grammar/matcher.h"

enum { NO_CELL, ROOT_CALL };

/* A cell is one of three things, and `next` links each kind of list:
 *
 *     a call            next is its first waiter
 *     a waiter          item goes on when the call returns
 *     a taken string    item.string.hash is its hash */
struct cell {
    struct item item;
    int32_t next;
    uint64_t returned; /* the step at which a call last did */
    uint64_t digest;   /* of all that it leads to, or 0 until that is asked for */
};

int32_t cell_add(struct matcher *m, struct item item, int32_t next);
void item_add(struct matcher *m, struct item item);

/* Drops the cells that `now` does not lead to, if enough have piled up. */
void cells_collect(struct matcher *m);
