/* Moving bytes between ranks. Every collective is made of this one call. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/clock.h"

struct transfer {
    int rank;
    void *bytes;
    size_t size_bytes; /* both sides know it; nothing is sent for 0 */
};

struct fabric {
    /* Runs them all at once, and returns when all have ended. Each list names a rank at most once, and never
     * the caller's own. Transfers between two ranks match in the order of the calls. It cannot fail: if it
     * cannot finish, the driver finds that out, and ends the ranks. */
    void (*exchange)(struct fabric *f, const struct transfer *sends, int n_sends,
                     const struct transfer *receives, int n_receives);

    /* A device that waits with a time limit of its own raises this before and after, so it is odd meanwhile.
     * That counts as progress, and leaves it to the device to say what has hung. */
    _Atomic uint64_t device_waits;

    double exchange_s; /* all the time spent in fabric_exchange */
};

static inline void fabric_exchange(struct fabric *f, const struct transfer *sends, int n_sends,
                                   const struct transfer *receives, int n_receives)
{
    const double started_s = clock_seconds();
    f->exchange(f, sends, n_sends, receives, n_receives);
    f->exchange_s += clock_seconds() - started_s;
}
