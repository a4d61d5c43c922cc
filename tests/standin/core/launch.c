/* Phase two, and the running of what it queued. */
#include "core.h"

#include <inttypes.h>
#include <string.h>

struct launch {
    struct job job;
    struct op *op;
    void *workspace;
    void *addresses[]; /* of the arguments, as they were at the launch */
};

static _Thread_local bool kernel_skews;

bool op_fault(struct op *op, const char *format, ...)
{
    (void)op;
    va_list arguments;
    va_start(arguments, format);
    job_vfail(RT_VECTOR_EXCEPTION, format, arguments);
    va_end(arguments);
    return false;
}

static bool is_skewed(const struct op *op)
{
    return strcmp(settings()->skewed, op->name) == 0;
}

bool op_is_skewed(const struct op *op)
{
    return kernel_skews = is_skewed(op);
}

/* Scales the float tensors that have the role, and says whether there was one. */
static bool skew_floats(struct op *op, unsigned role)
{
    bool any = false;
    for (const struct argument *argument = op->first; argument; argument = argument->next) {
        const struct tensor *t = &argument->tensor;
        if ((argument->role & IN_PLACE) != role || !(ONLY(t->type) & (FLOATS | FP8 | FP4)) ||
            !tensor_count(t))
            continue;
        float *values = tensor_floats_copy(op, t);
        for (int64_t i = 0, n = tensor_count(t); i < n; i++)
            values[i] *= settings()->skew;
        tensor_write(t, values);
        any = true;
    }
    return any;
}

static void skew(struct op *op)
{
    if (skew_floats(op, OUTPUT) || kernel_skews || skew_floats(op, IN_PLACE))
        return;
    for (const struct argument *argument = op->first; argument; argument = argument->next) {
        const struct tensor *t = &argument->tensor;
        if (argument->role & OUTPUT && !type_is_float(t->type) && tensor_count(t)) {
            int64_t *values = tensor_ints(op, t);
            values[0] ^= 1;
            tensor_write_ints(t, values);
            return;
        }
    }
}

/* All of a small workspace, and a part of every page of a large one. */
static void scribble(unsigned char *workspace, size_t bytes)
{
    enum { WHOLLY = 16384, PAGE = 4096, PART = 64 };
    memset(workspace, 0xff, bytes < WHOLLY ? bytes : WHOLLY);
    for (size_t end = bytes; end > WHOLLY; end -= PAGE)
        memset(workspace + end - PART, 0xff, PART);
}

static void run_launch(struct job *job)
{
    const struct launch *launch = (struct launch *)job;
    struct op *op = launch->op;
    bool has_work = op->comm;
    void *const *address = launch->addresses;
    for (struct argument *argument = op->first; argument; argument = argument->next) {
        struct tensor *t = &argument->tensor;
        t->memory = memory_reach(*address++, (size_t)tensor_storage_bytes(t), op->device);
        if (!t->memory && tensor_count(t)) {
            job_fail(RT_AICORE_EXCEPTION, "the memory of %s was freed before the work ran", t->name);
            return;
        }
        has_work |= argument->role & OUTPUT && tensor_count(t);
    }
    if (op->workspace_bytes) {
        unsigned char *workspace = memory_reach(launch->workspace, op->workspace_bytes, op->device);
        if (!workspace) {
            job_fail(RT_AICORE_EXCEPTION, "the workspace was freed before the work ran");
            return;
        }
        scribble(workspace, op->workspace_bytes);
    }
    memory_work_begin();
    kernel_skews = false;
    if (has_work && op->run(op, op->arguments) && is_skewed(op))
        skew(op);
    memory_work_end();
}

static void release_launch(struct job *job)
{
    object_drop(((struct launch *)job)->op);
}

/* The vendor's executor reads each address from the caller's descriptor when it is launched. */
static int take_addresses(struct op *op)
{
    bool moved = false;
    for (const struct argument *argument = op->first; argument; argument = argument->next) {
        const struct tensor *t = &argument->tensor;
        if (!object_is(argument->descriptor, TENSOR))
            return REFUSE(ERR_INNER, "the descriptor of %s was destroyed; the executor still needs it",
                          t->name);
        if (!argument->descriptor->address && tensor_count(t))
            return REFUSE(ERR_NULL, "%s has no address", t->name);
    }
    for (struct argument *argument = op->first; argument; argument = argument->next) {
        moved |= argument->tensor.address != argument->descriptor->address;
        argument->tensor.address = argument->descriptor->address;
    }
    if (moved)
        op->status = op_check_overlaps(op) ? 0 : ERR_INVALID;
    else if (op->status)
        op_check_overlaps(op);
    return op->status;
}

static int check_workspace(const struct op *op, void *workspace, uint64_t bytes)
{
    if (bytes < op->workspace_bytes)
        return REFUSE(ERR_INVALID, "the workspace has %" PRIu64 " bytes, and phase one asked for %" PRIu64,
                      bytes, op->workspace_bytes);
    if (!op->workspace_bytes)
        return 0;
    if (!workspace)
        return REFUSE(ERR_NULL, "the workspace is NULL");
    if ((uintptr_t)workspace % 32 || !memory_reach(workspace, bytes, op->device))
        return REFUSE(ERR_INVALID, "the workspace must be 32-byte aligned and lie in one live allocation");
    struct tensor whole = tensor_of(NULL, U8, DIMS((int64_t)op->workspace_bytes));
    whole.address = workspace;
    whole.storage_rank = 1;
    whole.storage_dims[0] = whole.dims[0];
    for (const struct argument *argument = op->first; argument; argument = argument->next)
        if (tensors_overlap(&whole, &argument->tensor))
            return REFUSE(ERR_INVALID, "the workspace overlaps %s", argument->tensor.name);
    return 0;
}

static int queue(struct op *op, void *workspace, uint64_t workspace_size, void *handle)
{
    struct stream *stream;
    if (stream_find(handle, &stream))
        return ERR_RUNTIME;
    if (stream->context->device != op->device)
        return REFUSE(ERR_RUNTIME, "the executor was made for device %d", op->device);
    int code = take_addresses(op);
    if (code || (code = check_workspace(op, workspace, workspace_size)))
        return code;
    struct launch *launch = stream_queue(stream, sizeof *launch + (size_t)op->n_tensors * sizeof(void *),
                                         run_launch, release_launch);
    launch->op = op;
    launch->workspace = workspace;
    void **address = launch->addresses;
    for (const struct argument *argument = op->first; argument; argument = argument->next)
        *address++ = argument->tensor.address;
    object_hold(op);
    return 0;
}

int op_launch(const char *name, void *workspace, uint64_t workspace_size, struct op *executor, void *stream)
{
    int code = call_enter(name, PHASE_TWO_CALLS, NEEDS_CONTEXT);
    if (!executor) {
        code = REFUSE(ERR_NULL, "the executor is NULL");
    } else if (!object_is(executor, EXECUTOR)) {
        code = REFUSE(ERR_INNER,
                      "the executor is spent or destroyed; only a repeatable one can be launched again");
    } else if (strcmp(executor->name, name) != 0) {
        code = REFUSE(ERR_INNER, "the executor was made by %sGetWorkspaceSize", executor->name);
    } else {
        if (!code)
            code = queue(executor, workspace, workspace_size, stream);
        if (!executor->repeatable) /* even a failed launch spends it */
            object_retire(executor);
    }
    standin_unlock();
    return code;
}
