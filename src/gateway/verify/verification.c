#include "gateway/verify/verification.h"

#include <pthread.h>
#include <string.h>

#include "base/alloc.h"
#include "base/log.h"
#include "gateway/verify/judge.h"
#include "gateway/verify/recording.h"

/* The loop and the thread each hold it, and the last to let go frees it. */
struct verification {
    char *url, *api_key, *recording;
    double tolerance;
    atomic_bool cancelled;
    atomic_int n_holders;

    /* The thread writes the state last, and then leaves these alone. */
    _Atomic enum verification_state state;
    json_t *report;
    struct error error;
};

bool verification_check_recording(const char *path, struct error *err)
{
    json_t *recording = recording_read(path, err);
    const bool ok = recording != NULL;
    json_decref(recording);
    return ok;
}

static void let_go(struct verification *v)
{
    if (atomic_fetch_sub(&v->n_holders, 1) > 1)
        return;
    json_decref(v->report);
    free(v->url);
    free(v->api_key);
    free(v->recording);
    free(v);
}

static void finish(struct verification *v)
{
    if (v->report)
        v->state = json_is_true(json_member(v->report, "ok")) ? VERIFICATION_PASSED : VERIFICATION_FAILED;
    else
        v->state = VERIFICATION_UNJUDGED;
}

static void *run(void *context)
{
    struct verification *v = context;
    log_quieten_thread();
    const struct subject_options options = {
        .url = v->url, .api_key = v->api_key, .is_direct = true, .cancelled = &v->cancelled};
    json_t *recording = recording_read(v->recording, &v->error);
    struct subject *s = recording ? subject_open(&options, &v->error) : NULL;
    v->report = s ? judge_server(s, recording, v->tolerance, &v->error) : NULL;
    subject_close(s);
    json_decref(recording);
    finish(v);
    let_go(v);
    return NULL;
}

struct verification *verification_start(const struct verification_options *options)
{
    struct verification *v = xcalloc(1, sizeof *v);
    v->url = xstrdup(options->url);
    v->api_key = options->api_key ? xstrdup(options->api_key) : NULL;
    v->recording = xstrdup(options->recording);
    v->tolerance = options->tolerance > 0 ? options->tolerance : -1;
    v->n_holders = 2;
    pthread_t thread;
    const int fault = pthread_create(&thread, NULL, run, v);
    if (fault) {
        error_set(&v->error, ERR_NO_ROOM, "cannot start a thread: %s", strerror(fault));
        v->n_holders = 1;
        finish(v);
    } else {
        pthread_detach(thread);
    }
    return v;
}

enum verification_state verification_state(const struct verification *v)
{
    return v->state;
}

const char *verification_reason(const struct verification *v)
{
    return v->report ? json_string_value(json_member(v->report, "summary")) : v->error.message;
}

void verification_free(struct verification *v)
{
    if (!v)
        return;
    v->cancelled = true;
    let_go(v);
}
