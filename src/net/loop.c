#include "net/loop.h"

#include <assert.h>
#include <event2/event.h>
#include <event2/thread.h>
#include <signal.h>

#include "base/alloc.h"

/* Alarms that other threads keep ringing must not starve the sockets. */
enum { MAX_CALLS_BETWEEN_POLLS = 64 };

static const int STOP_SIGNALS[] = {SIGTERM, SIGINT};

struct callback {
    void (*function)(void *context);
    void *context;
};

struct io_loop {
    struct event_base *base;
    struct event *signals[COUNT_OF(STOP_SIGNALS)], *hangup;
    struct callback on_signal, on_hangup;
};

struct alarm {
    struct callback callback;
    struct event *bell, *timer; /* apart, since setting a timer withdraws its pending call */
};

static void call_back(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    const struct callback *callback = context;
    callback->function(callback->context);
}

struct io_loop *io_loop_new(struct error *err)
{
    signal(SIGPIPE, SIG_IGN);
    evthread_use_pthreads();
    struct event_config *config = event_config_new();
    event_config_set_max_dispatch_interval(config, NULL, MAX_CALLS_BETWEEN_POLLS, 0);
    struct event_base *base = event_base_new_with_config(config);
    event_config_free(config);
    if (!base) {
        error_set(err, ERR_IO, "cannot start an event loop; the process may be out of descriptors");
        return NULL;
    }
    struct io_loop *loop = xcalloc(1, sizeof *loop);
    loop->base = base;
    return loop;
}

void io_loop_free(struct io_loop *loop)
{
    if (!loop)
        return;
    io_loop_release_signals(loop);
    if (loop->hangup)
        event_free(loop->hangup);
    event_base_free(loop->base);
    free(loop);
}

void io_loop_run(struct io_loop *loop)
{
    event_base_loop(loop->base, EVLOOP_NO_EXIT_ON_EMPTY);
}

void io_loop_stop(struct io_loop *loop)
{
    event_base_loopbreak(loop->base);
}

void io_loop_catch_signals(struct io_loop *loop, void (*on_signal)(void *context), void *context)
{
    loop->on_signal = (struct callback){on_signal, context};
    for (size_t i = 0; i < COUNT_OF(STOP_SIGNALS); i++) {
        loop->signals[i] = evsignal_new(loop->base, STOP_SIGNALS[i], call_back, &loop->on_signal);
        assert(loop->signals[i]);
        event_add(loop->signals[i], NULL);
    }
}

void io_loop_release_signals(struct io_loop *loop)
{
    for (size_t i = 0; i < COUNT_OF(loop->signals); i++) {
        if (loop->signals[i])
            event_free(loop->signals[i]);
        loop->signals[i] = NULL;
    }
}

void io_loop_catch_hangup(struct io_loop *loop, void (*on_hangup)(void *context), void *context)
{
    loop->on_hangup = (struct callback){on_hangup, context};
    loop->hangup = evsignal_new(loop->base, SIGHUP, call_back, &loop->on_hangup);
    assert(loop->hangup);
    event_add(loop->hangup, NULL);
}

struct event_base *io_loop_base(struct io_loop *loop)
{
    return loop->base;
}

struct alarm *alarm_new(struct io_loop *loop, void (*function)(void *context), void *context)
{
    struct alarm *a = xmalloc(sizeof *a);
    a->callback = (struct callback){function, context};
    a->bell = evtimer_new(loop->base, call_back, &a->callback);
    a->timer = evtimer_new(loop->base, call_back, &a->callback);
    assert(a->bell && a->timer);
    return a;
}

void alarm_free(struct alarm *a)
{
    if (!a)
        return;
    event_free(a->bell);
    event_free(a->timer);
    free(a);
}

void alarm_ring(struct alarm *a)
{
    event_active(a->bell, 0, 0);
}

void alarm_set(struct alarm *a, double delay_s)
{
    const int64_t delay_us = (int64_t)(MAX(delay_s, 0) * 1e6);
    event_add(a->timer, &(struct timeval){delay_us / 1000000, delay_us % 1000000});
}
