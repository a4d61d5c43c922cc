/* The driver's thread. It lets the ranks in, reads all their lines all the time, and finds the first failure.
 *
 *     gathering -> working -> dismissing -> over          a failure leads to over at once
 *
 * A process has one watch, which lasts as long as it does: another thread may still be sending when the ranks
 * are dismissed. This file implements ranks_send, ranks_status and ranks_stop. */
#pragma once

#include "comm/mpi/door.h"
#include "comm/ranks.h"

/* Takes the door. If `starts_ranks`, it starts them too. It fails once watch_end has been called. */
bool watch_begin(struct door *door, int n_ranks, double timeout_s, bool starts_ranks, struct error *err);

/* Waits until all ranks are ready for orders. It may be called before watch_begin. */
bool watch_await_ranks(struct error *err);

/* Makes watch_await_ranks fail, if watch_begin is never to be called. */
void watch_abandon(const struct error *why);

/* Fails if a rank has failed already. */
struct ranks *watch_hand_over(double timeout_s, struct rank_handlers handlers, struct error *err);

/* Dismisses the ranks, if there are any, and returns when the thread has ended. Any thread may call it. */
void watch_end(void);
