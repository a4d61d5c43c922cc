/* An event loop, over libevent. All that is made on a loop belongs to the thread that runs it; other threads
 * reach it by ringing an alarm. */
#pragma once

#include "base/error.h"

struct io_loop;

/* From here on the process ignores SIGPIPE: a peer that leaves must not end it. */
struct io_loop *io_loop_new(struct error *err);
void io_loop_free(struct io_loop *loop);

void io_loop_run(struct io_loop *loop); /* until io_loop_stop */
void io_loop_stop(struct io_loop *loop);

/* Calls `on_signal` for each SIGTERM and SIGINT, until they are released or the loop is freed. */
void io_loop_catch_signals(struct io_loop *loop, void (*on_signal)(void *context), void *context);
void io_loop_release_signals(struct io_loop *loop);

/* Calls `on_hangup` for each SIGHUP, until the loop is freed. */
void io_loop_catch_hangup(struct io_loop *loop, void (*on_hangup)(void *context), void *context);

struct event_base *io_loop_base(struct io_loop *loop); /* for net/ alone */

/* A function that the loop calls when asked to. Several requests may be answered by one call. */
struct alarm;

struct alarm *alarm_new(struct io_loop *loop, void (*function)(void *context), void *context);
void alarm_free(struct alarm *a);

void alarm_ring(struct alarm *a);                /* at once, from any thread */
void alarm_set(struct alarm *a, double delay_s); /* later, in place of any earlier setting */
