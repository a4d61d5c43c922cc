/* An event loop, over libevent. All that is made on a loop belongs to the thread that runs it; other threads
 * reach it by ringing an alarm. */
#pragma once

#include "base/error.h"

struct loop;

/* From here on the process ignores SIGPIPE: a peer that leaves must not end it. */
struct loop *loop_new(struct error *err);
void loop_free(struct loop *loop);

void loop_dispatch(struct loop *loop); /* until loop_stop */
void loop_stop(struct loop *loop);

/* Calls `on_signal` for each SIGTERM and SIGINT, until the loop is freed. */
void loop_catch_signals(struct loop *loop, void (*on_signal)(void *context), void *context);

struct event_base *loop_base(struct loop *loop); /* for net/ alone */

/* A function that the loop calls when asked to. Several requests may be answered by one call. */
struct alarm;

struct alarm *alarm_new(struct loop *loop, void (*function)(void *context), void *context);
void alarm_free(struct alarm *a);

void alarm_ring(struct alarm *a);                /* at once, from any thread */
void alarm_set(struct alarm *a, double delay_s); /* later, in place of any earlier setting */
