/* Streams. Their jobs run on a thread of their own so that a synchronisation can time out and be tried again
 * while a collective still waits for its peers. */
#include "core.h"

#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CAPTURE_GLOBAL, CAPTURE_THREAD_LOCAL };

static struct stream *all;
static pthread_cond_t progress = PTHREAD_COND_INITIALIZER;
static _Thread_local struct stream *running;
static _Thread_local const char *running_name;

bool job_vfail(int code, const char *format, va_list arguments)
{
    if (running->error)
        return false;
    int at = snprintf(running->message, sizeof running->message, "%s: ", running_name);
    vsnprintf(running->message + at, sizeof running->message - (size_t)at, format, arguments);
    running->error = code;
    return false;
}

bool job_fail(int code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    job_vfail(code, format, arguments);
    va_end(arguments);
    return false;
}

bool job_is_aborted(void)
{
    return running->aborting;
}

int job_device(void)
{
    return running->context->device;
}

static void run_job(struct job *job, bool replayed)
{
    if (running->error || running->aborting)
        return;
    running_name = job->name;
    count_name(KERNELS, job->name);
    if (replayed)
        count_name(REPLAYED, job->name);
    int code = fault_due(job->name, "", AT_RUN, job_device());
    while (code == FAULT_HANG && !running->aborting)
        standin_wait(&progress, INFINITY);
    if (!code)
        job->run(job);
    else if (code != FAULT_HANG)
        job_fail(code, "failed on demand");
    scratch_reset();
}

void jobs_replay(const struct graph *graph)
{
    for (struct job *job = graph->first; job; job = job->next)
        run_job(job, true);
}

void jobs_free(struct job *first)
{
    while (first) {
        struct job *job = first;
        first = job->next;
        if (job->release)
            job->release(job);
        free(job);
    }
}

static void *work(void *argument)
{
    struct stream *stream = running = argument;
    standin_lock();
    while (object_is(stream, STREAM)) {
        if (!stream->first || stream->n_done == stream->n_released) {
            standin_wait(&stream->released, INFINITY);
            continue;
        }
        struct job *job = stream->first;
        if (!(stream->first = job->next))
            stream->last = &stream->first;
        job->next = NULL;
        run_job(job, false);
        bool is_event = strcmp(job->name, "aclrtRecordEvent") == 0;
        jobs_free(job);
        if (++stream->n_done == stream->n_released || is_event)
            pthread_cond_broadcast(&progress);
    }
    object_drop(stream->context);
    object_drop(stream);
    standin_unlock();
    scratch_free();
    return NULL;
}

struct stream *stream_new(struct context *context)
{
    struct stream *stream = object_new(STREAM, sizeof *stream, NULL);
    stream->context = context;
    stream->last = &stream->first;
    stream->next = all;
    all = stream;
    pthread_cond_init(&stream->released, NULL);
    object_hold(stream);
    object_hold(context);

    /* The program's signals are not for this thread. */
    sigset_t blocked, before;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    pthread_t thread;
    if (pthread_create(&thread, NULL, work, stream) != 0)
        standin_die("cannot start a thread for a stream");
    pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return stream;
}

void stream_release(struct stream *stream, uint64_t position)
{
    if (stream->n_released < position) {
        stream->n_released = position;
        pthread_cond_signal(&stream->released);
    }
}

int stream_wait(struct stream *stream, uint64_t position, double deadline)
{
    stream_release(stream, position);
    while (stream->n_done < position)
        if (!standin_wait(&progress, deadline) && stream->n_done < position)
            return REFUSE(RT_SYNC_TIMEOUT, "the stream's work did not end in time");
    return stream->error ? REFUSE(stream->error, "the stream has failed in %s", stream->message) : 0;
}

void job_follow(struct stream *other, uint64_t position)
{
    stream_release(other, position);
    while (other->n_done < position && !running->aborting)
        standin_wait(&progress, INFINITY);
    if (other->error)
        job_fail(other->error, "the event's stream has failed in %s", other->message);
}

void stream_abort(struct stream *stream)
{
    stream->aborting = true;
    stream_release(stream, stream->n_queued);
    pthread_cond_broadcast(&progress);
    while (stream->n_done < stream->n_released)
        standin_wait(&progress, INFINITY);
    stream->aborting = false;
    if (stream->error == RT_STREAM_ABORT)
        stream->error = 0;
}

void stream_destroy(struct stream *stream)
{
    stream_abort(stream);
    if (stream->capture)
        object_retire(stream->capture);
    struct stream **link = &all;
    while (*link != stream)
        link = &(*link)->next;
    *link = stream->next;
    pthread_cond_signal(&stream->released);
    object_retire(stream);
}

struct stream *streams(void)
{
    return all;
}

int stream_find(void *handle, struct stream **stream)
{
    struct context *context = context_current();
    if (!handle && !context->default_stream)
        context->default_stream = stream_new(context);
    *stream = handle ? handle : context->default_stream;
    if (!object_is(*stream, STREAM))
        return REFUSE(RT_STREAM_CONTEXT, "the stream has been destroyed");
    if ((*stream)->context != context)
        return REFUSE(RT_STREAM_CONTEXT, "the stream does not belong to this thread's current context");
    return 0;
}

void *stream_queue(struct stream *stream, size_t size, void (*run)(struct job *),
                   void (*release_job)(struct job *))
{
    struct job *job = standin_alloc(size);
    *job = (struct job){.name = call_name(), .run = run, .release = release_job};
    struct job ***last = stream->capture ? &stream->capture->last : &stream->last;
    **last = job;
    *last = &job->next;
    stream->n_queued += !stream->capture;
    return job;
}

int streams_forbid_blocking(void)
{
    for (const struct stream *stream = all; stream; stream = stream->next) {
        struct graph *graph = stream->capture;
        if (graph && (graph->mode == CAPTURE_GLOBAL || (graph->mode == CAPTURE_THREAD_LOCAL &&
                                                        pthread_equal(graph->thread, pthread_self())))) {
            graph->spoiled = true;
            return REFUSE(RT_CAPTURE_FORBIDS, "not allowed while a graph is being captured");
        }
    }
    return 0;
}
