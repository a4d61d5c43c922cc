/* One exchange of bytes among the members of a group. */
#pragma once

#include "backend/cpu/operators.h"
#include "comm/fabric.h"

struct exchange {
    struct fabric *fabric;
    struct rank_group group;
    struct transfer *sends, *receives;
    int n_sends, n_receives;
};

struct exchange exchange_take(struct call *call, struct rank_group group);

/* Both leave out the caller itself. */
void exchange_send(struct exchange *x, int member, const void *bytes, size_t size_bytes);
void exchange_receive(struct exchange *x, int member, void *bytes, size_t size_bytes);

/* Runs what has been added, after which it may be used again. */
void exchange_run(struct exchange *x);
