/* What the driver and a rank say to each other. Both are the same release of cairn, so these go as they lie
 * in memory. A rank carries out its orders, and replies, in the order that they were sent.
 *
 *     order     is followed by                  the reply is
 *     LOAD      an assignment                   a report
 *     REPORT                                    a report
 *     STEP      a step                          this rank's share of the logits; none before the last stage
 *     ENCODE    a pass                          its failure, which is none unless a read failed
 *     IMPORT    its portion of the span         empty
 *     EXPORT                                    its portion of the span
 *     TRACE     a trace_wish                    none
 *     RECOUNT                                   its trace, which ends
 *     MEASURE                                   its ceilings
 *     ACCOUNT                                   an account
 *     RECOVER                                   none
 *
 * A failed read of streamed weights does not end a rank. It finishes the step with worthless results, and
 * names the failure in each account until it is told to recover. */
#pragma once

#include "engine/runner.h"

struct order {
    enum order_kind {
        ORDER_LOAD,
        ORDER_REPORT,
        ORDER_STEP,
        ORDER_ENCODE,
        ORDER_IMPORT,
        ORDER_EXPORT,
        ORDER_TRACE,
        ORDER_RECOUNT,
        ORDER_MEASURE,
        ORDER_ACCOUNT,
        ORDER_RECOVER
    } kind;
    struct cache_span span;
    _Alignas(16) char body[];
};

struct assignment {
    struct model_options model;
    struct device_options device; /* no threads means the rank's share of its host */
    char kernels[40];
    uint64_t config_checksum;
    struct budget budget;
    char folder[];
};

struct rank_report {
    uint64_t weight_bytes, peak_memory_bytes;
    int n_threads;
    struct loss experts_loss;
    struct disk_facts disk;
    struct streaming_counts streamed;
};

struct account {
    struct streaming_counts streamed;
    struct error failure;
};

struct rank_report rank_report(const struct runner *runner, const struct device *device);
