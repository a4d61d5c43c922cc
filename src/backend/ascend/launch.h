/* Calling a vendor's operator: `LAUNCH(c, Mul, T(a), T(b), T(y))`.
 *
 * Its first phase is slow, so executors are kept, under a key made of the arguments. A step that has the
 * shapes of an earlier one has its addresses too, and only queues what was prepared then. LAUNCH evaluates
 * its arguments once for the key, and once more if it must make descriptors. So they may have no effects, and
 * all but constants must be wrapped in one of the macros below. */
#pragma once

#include "backend/ascend/call.h"

struct launch {
    struct npu_call *call;
    const struct cann *cann;
    enum aclnn number;
    bool is_describing; /* or else it is making the key */
    uint64_t workspace_bytes;
    aclOpExecutor *executor;
};

/* Returns false if nothing is to be launched. `site` tells the callers apart. */
bool launch_begin(struct launch *l, struct npu_call *c, enum aclnn number, const void *site);

/* Queues the executor that is kept for the key; or else returns false. */
bool launch_again(struct launch *l, ...);
void launch_first(struct launch *l, aclnnStatus status);

#define LAUNCH(c, name, ...)                                                                         \
    do {                                                                                             \
        static char site;                                                                            \
        struct launch launch;                                                                        \
        if (launch_begin(&launch, c, ACLNN_##name, &site) && !launch_again(&launch, __VA_ARGS__))    \
            launch_first(&launch,                                                                    \
                         launch.cann->name(__VA_ARGS__, &launch.workspace_bytes, &launch.executor)); \
    } while (0)

aclTensor *launch_tensor(struct launch *l, struct view v); /* NULL for no view */
aclTensorList *launch_list(struct launch *l, struct view v);
aclScalar *launch_scalar(struct launch *l, double value, aclDataType beside);
aclIntArray *launch_array(struct launch *l, struct shape values);
int64_t launch_integer(struct launch *l, int64_t value);
double launch_real(struct launch *l, double value);

#define T(view) launch_tensor(&launch, view)
#define LIST(view) launch_list(&launch, view)
#define SCALAR(value, beside) launch_scalar(&launch, value, (beside).type)
#define ARRAY(...) launch_array(&launch, SHAPE(__VA_ARGS__))
#define INT(value) launch_integer(&launch, value)
#define REAL(value) launch_real(&launch, value)

void executors_open(struct npu *n);
void executors_close(struct npu *n);

/* After a wait: drops those that the last step did not use, if there are many; or else all of them. */
void executors_trim(struct npu *n, bool all);
