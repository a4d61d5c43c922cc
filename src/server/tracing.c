#include "server/tracing.h"

#include <stdio.h>

#include "base/alloc.h"
#include "base/clock.h"

enum { DEFAULT_STEPS = 8, MOST_STEPS = 1000, DEFAULT_WAIT_S = 30, MOST_WAIT_S = 600 };
enum { MOST_EVENTS = 1 << 18 }; /* of all ranks: about 45 MB of JSON */

struct tracing {
    struct visit visit;
    struct trace_job job;
    double deadline_s;
    struct alarm *check, *end;
};

void tracing_stop(struct server *s)
{
    if (!s->tracing)
        return;
    s->tracing->job.is_stopped = true;
    engine_wake(s->service->engine);
}

static void check(void *context)
{
    const struct tracing *t = context;
    const double left_s = t->deadline_s - clock_seconds();
    if (left_s <= 0 || http_call_is_abandoned(t->visit.call))
        tracing_stop(t->visit.server);
    else
        alarm_set(t->check, left_s);
}

static void on_end(void *context)
{
    alarm_ring(((struct tracing *)context)->end);
}

static void reply(void *context)
{
    struct tracing *t = context;
    struct buffer json = {0};
    t->visit.server->tracing = NULL;
    if (t->job.failure.code) {
        visit_refuse(&t->visit, 503, t->job.failure.message);
    } else {
        traces_write(&json, &t->job.trace, 1);
        visit_reply(&t->visit, 200, "application/json", json.data, json.length);
    }
    buffer_free(&json);
    trace_free(&t->job.trace);
    alarm_free(t->check);
    alarm_free(t->end);
    free(t);
}

/* Refuses the call if it returns false. */
static bool read_count(const struct visit *v, const char *name, int most, int *value)
{
    char *text = http_call_parameter(v->call, name);
    char *end = NULL;
    const long given = text ? strtol(text, &end, 10) : *value;
    const bool ok = (!end || !*end) && given >= 1 && given <= most;
    free(text);
    if (ok) {
        *value = (int)given;
        return true;
    }
    char message[80];
    snprintf(message, sizeof message, "%s must be a whole number from 1 to %d", name, most);
    visit_refuse(v, 400, message);
    return false;
}

void tracing_start(const struct visit *v)
{
    struct server *s = v->server;
    int n_steps = DEFAULT_STEPS;
    int wait_s = DEFAULT_WAIT_S;
    if (!read_count(v, "steps", MOST_STEPS, &n_steps) || !read_count(v, "seconds", MOST_WAIT_S, &wait_s))
        return;
    if (why_not_ready(s) || s->tracing) {
        visit_refuse(v, why_not_ready(s) ? 503 : 409,
                     why_not_ready(s) ? why_not_ready(s)
                                      : "another trace is being taken; try again when it ends");
        return;
    }
    struct tracing *t = s->tracing = xmalloc(sizeof *t);
    *t = (struct tracing){.visit = *v,
                          .job = {n_steps, MOST_EVENTS / layout_ranks(&s->service->budget.layout),
                                  .on_end = on_end, .context = t},
                          .deadline_s = clock_seconds() + wait_s,
                          .check = alarm_new(s->loop, check, t),
                          .end = alarm_new(s->loop, reply, t)};
    t->visit.is_routine = false;
    http_call_watch(v->call, t->check);
    engine_trace(s->service->engine, &t->job);
    check(t);
}
