/* What every entry point does: the lock, the thread's context, and the thread's error messages. */
#include "core.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
bool standin_initialised;

static _Thread_local struct {
    struct context *context;
    const char *name, *suffix;
    char messages[4 * MESSAGE_SIZE];
    bool taken, names_device;
    int named_device;
} thread;

void standin_lock(void)
{
    pthread_mutex_lock(&lock);
}

void standin_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

bool standin_wait(pthread_cond_t *condition, double deadline)
{
    /* A day stands for ever: every caller waits in a loop. */
    double until = isinf(deadline) ? standin_seconds() + 86400 : deadline;
    struct timespec time = {(time_t)until, (long)((until - floor(until)) * 1e9)};
    return pthread_cond_clockwait(condition, &lock, CLOCK_MONOTONIC, &time) != ETIMEDOUT || isinf(deadline);
}

struct context *context_current(void)
{
    return object_is(thread.context, CONTEXT) ? thread.context : NULL;
}

void context_set(struct context *context)
{
    thread.context = context;
}

void call_concerns(int device)
{
    thread.names_device = true;
    thread.named_device = device;
}

int call_enter(const char *name, enum table table, enum needs needs)
{
    standin_lock();
    settings();
    thread.name = name;
    thread.suffix = table == PHASE_ONE_CALLS ? "GetWorkspaceSize" : "";
    count_name(table, name);
    const struct context *context = context_current();
    int device = context ? context->device : -1;
    int code = fault_due(name, thread.suffix, AT_CALL, thread.names_device ? thread.named_device : device);
    thread.names_device = false;
    if (code)
        return REFUSE(code, "failed on demand");
    bool is_hccl = name[0] == 'H';
    if (needs != NEEDS_NOTHING && !standin_initialised)
        return REFUSE(is_hccl ? HCCL_RUNTIME : ACL_UNINITIALISED, "aclInit has not been called");
    if (needs == NEEDS_CONTEXT && !context) {
        code = table == CALLS ? RT_CONTEXT_NULL : ERR_RUNTIME;
        return REFUSE(is_hccl ? HCCL_RUNTIME : code,
                      "this thread has no context; call aclrtSetDevice or aclrtSetCurrentContext on it");
    }
    return 0;
}

void call_leave(const int *unused)
{
    (void)unused;
    standin_unlock();
}

const char *call_name(void)
{
    return thread.name;
}

/* Messages add up until they are read, because one refusal often causes the next. */
void call_vexplain(const char *format, va_list arguments)
{
    char text[MESSAGE_SIZE + 128];
    vsnprintf(text, sizeof text, format, arguments);
    size_t at = thread.taken ? 0 : strlen(thread.messages);
    if (at > sizeof thread.messages / 2)
        at = 0;
    thread.taken = false;
    snprintf(thread.messages + at, sizeof thread.messages - at, "%s%s%s: %s", at ? "\n" : "", thread.name,
             thread.suffix, text);
    count_add(REFUSALS, 1);
}

void call_explain(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    call_vexplain(format, arguments);
    va_end(arguments);
}

const char *call_take_messages(void)
{
    bool any = !thread.taken && thread.messages[0];
    thread.taken = true;
    return any ? thread.messages : NULL;
}
