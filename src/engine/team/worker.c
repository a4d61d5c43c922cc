#include "engine/team/worker.h"

#include "base/alloc.h"
#include "base/file.h"
#include "base/machine.h"
#include "engine/device.h"
#include "engine/team/orders.h"
#include "engine/team/portions.h"

struct worker {
    struct post *post;
    struct device *device;
    struct model *model;
    struct runner *runner;
    float *logits;
    bool streams_weights;
    struct error failure; /* of a read, since it last recovered */
};

struct rank_report rank_report(const struct runner *runner, const struct device *device)
{
    return (struct rank_report){runner_weight_bytes(runner), process_peak_memory(), device->options.n_threads,
                                runner_experts_loss(runner), runner_disk(runner),   runner_streamed(runner)};
}

static bool reply(struct worker *w, const void *bytes, size_t size_bytes)
{
    post_reply(w->post, &(struct iovec){(void *)bytes, size_bytes}, 1);
    return true;
}

static bool report(struct worker *w)
{
    const struct rank_report r = rank_report(w->runner, w->device);
    return reply(w, &r, sizeof r);
}

/* Ranks repeat some arithmetic, such as routing, and must get the same bits. */
static bool open_device(struct worker *w, const struct assignment *a, struct error *err)
{
    struct device_options options = a->device;
    options.n_threads = options.n_threads ? options.n_threads : w->post->n_threads;
    return (w->device = device_new(options, err)) &&
           (strcmp(w->device->kernels, a->kernels) == 0 ||
            error_set(err, ERR_UNSUPPORTED, "it has %s kernels, but rank 0 has %s; %s", w->device->kernels,
                      a->kernels,
                      options.kind == DEVICE_CPU ? "set CAIRN_CPU on all hosts to a path that they share"
                                                 : "all hosts need the same chips and the same CANN"));
}

static bool open_model(struct worker *w, const struct assignment *a, struct error *err)
{
    if (!folder_exists(a->folder)) {
        error_set(err, ERR_NOT_FOUND, "there is no folder %s; every host needs the model at that path",
                  a->folder);
        return false;
    }
    if (!(w->model = model_open(a->folder, a->model, err)))
        return false;
    if (w->model->config_checksum != a->config_checksum)
        return error_set(err, ERR_CORRUPT, "%s/config.json is not the same as rank 0's", a->folder);
    return model_divide(w->model, &a->budget.layout, 0, err);
}

static size_t logits_bytes(const struct worker *w, int n_rows)
{
    return sizeof(float) * n_rows * model_vocabulary(w->model, &w->model->place).n;
}

static bool load(struct worker *w, const struct assignment *a, struct error *err)
{
    if (!open_device(w, a, err) || !open_model(w, a, err))
        return false;
    model_take_place(w->model, w->post->rank);
    w->streams_weights = a->budget.streams_weights;
    w->logits = xmalloc(logits_bytes(w, a->budget.step.n_outputs));
    post_count_progress(w->post, &w->model->weights.read_bytes);
    w->runner = runner_open(w->model, w->device, &a->budget, w->post->fabric, err);
    post_count_progress(w->post, NULL);
    return w->runner && report(w);
}

static bool run_step(struct worker *w, const struct step *step, struct error *err)
{
    const bool ok = runner_run(w->runner, step, w->logits, err);
    if (!ok && !w->streams_weights)
        return false;
    if (!ok && !w->failure.code)
        w->failure = *err;
    return !place_is_last_stage(&w->model->place) ||
           reply(w, w->logits, logits_bytes(w, step->count.n_outputs));
}

static bool encode(struct worker *w, const struct pass *pass, struct error *err)
{
    *err = (struct error){0};
    return (runner_encode(w->runner, pass, err) || w->streams_weights) && reply(w, err, sizeof *err);
}

static bool export_span(struct worker *w, struct cache_span span, struct error *err)
{
    const size_t size_bytes = portion_bytes((struct portion){w->model, w->device, w->model->place, span});
    void *bytes = xmalloc(size_bytes);
    const bool ok = runner_export(w->runner, span, bytes, err) && reply(w, bytes, size_bytes);
    free(bytes);
    return ok;
}

static bool recount(struct worker *w)
{
    struct rank_trace *trace = runner_end_trace(w->runner);
    reply(w, trace, rank_trace_bytes(trace->count));
    free(trace);
    return true;
}

static bool measure(struct worker *w, struct error *err)
{
    struct ceilings ceilings;
    return runner_measure(w->runner, &ceilings, err) && reply(w, &ceilings, sizeof ceilings);
}

static bool carry_out(struct worker *w, const struct order *order, struct error *err)
{
    const void *body = order->body;
    if (!w->runner)
        return load(w, body, err);
    switch (order->kind) {
    case ORDER_STEP:
        return run_step(w, body, err);
    case ORDER_ENCODE:
        return encode(w, body, err);
    case ORDER_IMPORT:
        return runner_import(w->runner, order->span, body, err) && reply(w, NULL, 0);
    case ORDER_EXPORT:
        return export_span(w, order->span, err);
    case ORDER_TRACE:
        runner_begin_trace(w->runner, *(const struct trace_wish *)body);
        return true;
    case ORDER_RECOUNT:
        return recount(w);
    case ORDER_MEASURE:
        return measure(w, err);
    case ORDER_ACCOUNT:
        return reply(w, &(struct account){runner_streamed(w->runner), w->failure}, sizeof(struct account));
    case ORDER_RECOVER:
        w->failure.code = ERR_NONE;
        return true;
    default:
        return report(w);
    }
}

bool worker_run(struct post *post, struct error *err)
{
    struct worker w = {.post = post};
    bool ok = true;
    size_t size_bytes;
    for (struct order *order; ok && (order = post_take(post, &size_bytes));) {
        ok = carry_out(&w, order, err);
        free(order);
    }
    runner_close(w.runner);
    model_close(w.model);
    device_free(w.device);
    free(w.logits);
    return ok;
}
