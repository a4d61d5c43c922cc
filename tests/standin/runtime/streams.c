/* libacl_rt.so: streams, events and graphs. */
#include "core/core.h"

#include <math.h>

/* ---- Streams ---- */

EXPORT int aclrtCreateStream(struct stream **stream)
{
    ENTER(NEEDS_CONTEXT);
    if (!stream)
        return REFUSE(ACL_INVALID_PARAM, "stream is NULL");
    *stream = stream_new(context_current());
    return 0;
}

static int forbid_capture(const struct stream *stream)
{
    if (!stream->capture)
        return 0;
    stream->capture->spoiled = true;
    return REFUSE(RT_STREAM_CAPTURED, "the stream is being captured");
}

static int find_uncaptured(void *handle, struct stream **stream)
{
    int refused = stream_find(handle, stream);
    return refused ? refused : forbid_capture(*stream);
}

static int synchronise(void *handle, double deadline)
{
    struct stream *stream;
    int code = find_uncaptured(handle, &stream);
    if (code)
        return code;
    code = stream_wait(stream, stream->n_queued, deadline);
    counts_end_interval();
    return code;
}

EXPORT int aclrtSynchronizeStream(void *stream)
{
    ENTER(NEEDS_CONTEXT);
    return synchronise(stream, INFINITY);
}

EXPORT int aclrtSynchronizeStreamWithTimeout(void *stream, int32_t timeout_ms)
{
    ENTER(NEEDS_CONTEXT);
    if (timeout_ms < -1 || timeout_ms == 0)
        return REFUSE(RT_PARAM_INVALID, "the timeout must be -1 or positive");
    return synchronise(stream, timeout_ms < 0 ? INFINITY : standin_seconds() + timeout_ms * 1e-3);
}

EXPORT int aclrtSynchronizeDevice(void)
{
    ENTER(NEEDS_CONTEXT);
    const struct context *context = context_current();
    for (struct stream *stream = streams(); stream; stream = stream->next)
        if (stream->context == context && forbid_capture(stream))
            return RT_STREAM_CAPTURED;
    for (struct stream *stream = streams(); stream; stream = stream->next)
        if (stream->context == context)
            stream_release(stream, stream->n_queued);
    int first_error = 0;
    for (struct stream *stream = streams(); stream; stream = stream->next) {
        int error = stream->context == context ? stream_wait(stream, stream->n_released, INFINITY) : 0;
        first_error = first_error ? first_error : error;
    }
    counts_end_interval();
    return first_error;
}

static int find_own(void *handle, struct stream **stream)
{
    return handle ? stream_find(handle, stream) : REFUSE(ACL_INVALID_PARAM, "stream is NULL");
}

EXPORT int aclrtDestroyStream(void *handle)
{
    ENTER(NEEDS_CONTEXT);
    struct stream *stream;
    int refused = find_own(handle, &stream);
    if (refused || (refused = forbid_capture(stream)))
        return refused;
    if (stream->n_done < stream->n_queued && !stream->error)
        synchronise(stream, INFINITY);
    stream_destroy(stream);
    return 0;
}

EXPORT int aclrtDestroyStreamForce(void *handle)
{
    ENTER(NEEDS_CONTEXT);
    struct stream *stream;
    int refused = find_own(handle, &stream);
    if (!refused)
        stream_destroy(stream);
    return refused;
}

EXPORT int aclrtStreamAbort(void *handle)
{
    ENTER(NEEDS_CONTEXT);
    struct stream *stream;
    int refused = stream_find(handle, &stream);
    if (!refused)
        stream_abort(stream);
    return refused;
}

/* ---- Events ---- */

/* A place in a stream, which is held. */
struct mark {
    struct stream *stream;
    uint64_t position;
};

struct event {
    struct mark mark;
    double seconds; /* when the stream last reached it */
};

struct event_job {
    struct job job;
    struct event *event;
    struct mark mark;
};

static void clear_event(void *object)
{
    const struct event *event = object;
    if (event->mark.stream)
        object_drop(event->mark.stream);
}

static void run_record(struct job *job)
{
    ((struct event_job *)job)->event->seconds = standin_seconds();
}

static void release_record(struct job *job)
{
    object_drop(((struct event_job *)job)->event);
}

static void run_wait(struct job *job)
{
    const struct mark *mark = &((struct event_job *)job)->mark;
    job_follow(mark->stream, mark->position);
}

static void release_wait(struct job *job)
{
    object_drop(((struct event_job *)job)->mark.stream);
}

static int check_event(const struct event *event)
{
    return object_is(event, EVENT) ? 0 : REFUSE(ACL_INVALID_PARAM, "the event is NULL or destroyed");
}

EXPORT int aclrtCreateEvent(struct event **event)
{
    ENTER(NEEDS_CONTEXT);
    if (!event)
        return REFUSE(ACL_INVALID_PARAM, "event is NULL");
    *event = object_new(EVENT, sizeof **event, clear_event);
    return 0;
}

EXPORT int aclrtDestroyEvent(struct event *event)
{
    ENTER(NEEDS_CONTEXT);
    int refused = check_event(event);
    if (!refused)
        object_retire(event);
    return refused;
}

EXPORT int aclrtRecordEvent(struct event *event, void *handle)
{
    ENTER(NEEDS_CONTEXT);
    struct stream *stream;
    int refused = check_event(event);
    if (refused || (refused = find_uncaptured(handle, &stream)))
        return refused;
    struct event_job *job = stream_queue(stream, sizeof *job, run_record, release_record);
    object_hold(job->event = event);
    object_hold(stream);
    clear_event(event);
    event->mark = (struct mark){stream, stream->n_queued};
    return 0;
}

EXPORT int aclrtStreamWaitEvent(void *handle, struct event *event)
{
    ENTER(NEEDS_CONTEXT);
    struct stream *stream;
    int refused = check_event(event);
    if (refused || (refused = find_uncaptured(handle, &stream)))
        return refused;
    if (!event->mark.stream)
        return REFUSE(RT_PARAM_INVALID, "the event has not been recorded");
    struct event_job *job = stream_queue(stream, sizeof *job, run_wait, release_wait);
    job->mark = event->mark;
    object_hold(job->mark.stream);
    return 0;
}

EXPORT int aclrtSynchronizeEvent(struct event *event)
{
    ENTER(NEEDS_CONTEXT);
    int error = check_event(event);
    if (error || !event->mark.stream)
        return error;
    error = stream_wait(event->mark.stream, event->mark.position, INFINITY);
    counts_end_interval();
    return error;
}

static bool is_reached(const struct event *event)
{
    return object_is(event, EVENT) && event->mark.stream &&
           event->mark.stream->n_done >= event->mark.position;
}

EXPORT int aclrtEventElapsedTime(float *ms, struct event *start, struct event *end)
{
    ENTER(NEEDS_CONTEXT);
    if (!ms || !is_reached(start) || !is_reached(end))
        return REFUSE(RT_PARAM_INVALID, "ms is NULL, or an event has not been recorded and waited for");
    *ms = (float)((end->seconds - start->seconds) * 1e3);
    return 0;
}

/* ---- Graphs ---- */

struct replay {
    struct job job;
    struct graph *graph;
};

static void clear_graph(void *object)
{
    jobs_free(((struct graph *)object)->first);
}

static void run_replay(struct job *job)
{
    jobs_replay(((struct replay *)job)->graph);
}

static void release_replay(struct job *job)
{
    struct graph *graph = ((struct replay *)job)->graph;
    graph->n_queued--;
    object_drop(graph);
}

EXPORT int aclmdlRICaptureBegin(void *handle, int mode)
{
    ENTER(NEEDS_CONTEXT);
    struct stream *stream;
    int refused = find_own(handle, &stream);
    if (refused || (refused = forbid_capture(stream)))
        return refused;
    if (mode < 0 || mode > 2)
        return REFUSE(ACL_INVALID_PARAM, "there is no mode of capture %d", mode);
    struct graph *graph = stream->capture = object_new(GRAPH, sizeof *graph, clear_graph);
    *graph = (struct graph){
        .context = stream->context, .last = &graph->first, .mode = mode, .thread = pthread_self()};
    return 0;
}

EXPORT int aclmdlRICaptureEnd(void *handle, struct graph **result)
{
    enum { RELAXED = 2 };
    ENTER(NEEDS_CONTEXT);
    struct stream *stream;
    int refused = result ? find_own(handle, &stream) : REFUSE(ACL_INVALID_PARAM, "modelRI is NULL");
    if (refused)
        return refused;
    struct graph *graph = stream->capture;
    if (!graph)
        return REFUSE(RT_STREAM_NOT_CAPTURED, "the stream is not being captured");
    if (graph->mode != RELAXED && !pthread_equal(graph->thread, pthread_self()))
        return REFUSE(RT_CAPTURE_WRONG_THREAD, "the capture began on another thread");
    stream->capture = NULL;
    *result = graph->spoiled ? NULL : graph;
    if (*result)
        return 0;
    object_retire(graph);
    return REFUSE(RT_CAPTURE_SPOILED, "a call that is not allowed during a capture has spoiled it");
}

EXPORT int aclmdlRIExecuteAsync(struct graph *graph, void *handle)
{
    ENTER(NEEDS_CONTEXT);
    struct stream *stream;
    int refused = find_uncaptured(handle, &stream);
    if (refused)
        return refused;
    if (!object_is(graph, GRAPH) || graph->context != stream->context)
        return REFUSE(RT_PARAM_INVALID, "the graph is NULL, destroyed, or of another context");
    struct replay *replay = stream_queue(stream, sizeof *replay, run_replay, release_replay);
    object_hold(replay->graph = graph);
    graph->n_queued++;
    return 0;
}

EXPORT int aclmdlRIDestroy(struct graph *graph)
{
    ENTER(NEEDS_CONTEXT);
    if (!object_is(graph, GRAPH))
        return REFUSE(RT_PARAM_INVALID, "the graph is NULL or destroyed");
    if (graph->n_queued)
        return REFUSE(RT_MODEL_RUNNING, "the graph is still queued; synchronise first");
    object_retire(graph);
    return 0;
}
