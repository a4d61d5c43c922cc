#include "engine/profile/watch.h"

#include "base/clock.h"

void trace_watch_turn(struct trace_watch *w, struct team *team, uint64_t n_steps)
{
    struct trace_job *job = w->job;
    if (!job)
        return;
    if (!w->has_begun) {
        team_begin_trace(team, (struct trace_wish){calendar_seconds(), job->most_events});
        w->end_step = n_steps + (uint64_t)job->n_steps;
        w->has_begun = true;
    }
    if (!w->has_ended && (n_steps >= w->end_step || job->is_stopped)) {
        team_end_trace(team, &job->trace, &w->receipt);
        w->has_ended = true;
    }
    if (w->has_ended && team_is_done(team, &w->receipt)) {
        team_wait(team, &w->receipt, &job->failure);
        *w = (struct trace_watch){0};
        job->on_end(job->context);
    }
}
