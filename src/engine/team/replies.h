/* The replies that ranks owe. The driver notes where each must go before it gives the order, and the thread
 * that reads the ranks' sockets puts it there. */
#pragma once

#include <pthread.h>
#include <sys/queue.h>

#include "engine/team/team.h"

struct debt {
    enum order_kind kind;
    struct cache_span span; /* for a step, only its rows of logits */
    void *destination;
    struct receipt *receipt;
    STAILQ_ENTRY(debt) link;
};

struct replies {
    const struct model *model;
    const struct device *device;
    struct team_options options;

    /* The lock guards the rest, and all receipts. */
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct debtor {
        STAILQ_HEAD(, debt) debts;
        struct rank_report report;
    } * ranks;
    struct error failure;
};

void replies_init(struct replies *r, const struct model *m, const struct device *device,
                  struct team_options options);
void replies_free(struct replies *r);

struct rank_handlers replies_handlers(struct replies *r);

/* After a rank's failure, this fails the receipt at once. */
void replies_expect(struct replies *r, int rank, struct debt debt);

/* Returns whether the receipt is done. A time of 0 only asks, and HUGE_VAL waits until it is. */
bool replies_await(struct replies *r, const struct receipt *receipt, double most_s);
