#include "engine/runner.h"

#include "base/alloc.h"

struct runner {
    const struct model *model;
    struct backend *backend;
    struct fabric *fabric;
    struct stream stream;
    struct step_tensors tensors;
    uint64_t weight_bytes;
    struct disk_facts disk;
};

static bool wait_for_all(struct runner *r, struct error *err)
{
    struct fence fence;
    r->backend->fence(&r->stream, &fence);
    return r->backend->wait(&r->stream, &fence, err);
}

struct runner *runner_open(struct model *m, const struct device *device, const struct budget *budget,
                           struct fabric *fabric, struct error *err)
{
    struct runner *r = xcalloc(1, sizeof *r);
    const struct rank_needs needs = budget_measure(budget, m, device);
    r->model = m;
    r->fabric = fabric;
    r->weight_bytes = needs.weight_bytes;
    if ((r->backend = device->open(device, fabric, &m->place, err)) &&
        stream_open(&r->stream, r->backend, needs.stream, err) &&
        budget_allocate(budget, m, r->backend, &r->tensors, err) &&
        (!budget->streams_weights || r->backend->begin_streaming(&r->stream, needs.residency.sizes, err)) &&
        weights_load(&m->weights, r->backend, err) &&
        (!budget->streams_weights || r->backend->measure_disk(r->backend, &r->disk, err)) &&
        wait_for_all(r, err))
        return r;
    runner_close(r);
    return NULL;
}

void runner_close(struct runner *r)
{
    if (!r)
        return;
    free(runner_end_trace(r));
    backend_close(r->backend);
    free(r);
}

uint64_t runner_weight_bytes(const struct runner *r)
{
    return r->weight_bytes;
}

struct loss runner_experts_loss(const struct runner *r)
{
    return r->backend->experts_loss;
}

struct disk_facts runner_disk(const struct runner *r)
{
    return r->disk;
}

struct streaming_counts runner_streamed(const struct runner *r)
{
    return r->backend->streamed;
}

/* The part's first plane, if this rank has it and it is of that kind. Its scales are the next. */
static const struct tensor *first_plane(const struct cache_part *part, enum cache_kind kind)
{
    return part->kind == kind && tensor_exists(*part->tensor) ? part->tensor : NULL;
}

static struct tensor rows_of(const struct tensor *plane, struct cache_span span)
{
    return tensor_rows(*plane, span.kind == CACHE_PAGED ? span.index * PAGE_TOKENS : span.index, span.n_rows);
}

static void copy_page(struct runner *r, struct page_copy copy)
{
    const struct model *m = r->model;
    for (const struct cache_part *part = m->cache; part < m->cache + m->n_cache_parts; part++)
        for (const struct tensor *plane = first_plane(part, CACHE_PAGED); plane; plane = plane->scales)
            op_copy(&r->stream, .y = rows_of(plane, (struct cache_span){CACHE_PAGED, copy.to, copy.n_rows}),
                    .x = rows_of(plane, (struct cache_span){CACHE_PAGED, copy.from, copy.n_rows}));
}

bool runner_run(struct runner *r, const struct step *step, float *logits, struct error *err)
{
    struct stream *s = &r->stream;
    const struct tensor ids = tensor_rows(r->tensors.ids, 0, step->count.n_rows);
    const struct batch batch = {.sequences =
                                    tensor_rows(r->tensors.batch.sequences, 0, step->count.n_sequences),
                                .pages = tensor_columns(r->tensors.batch.pages, 0, step->count.n_pages),
                                .outputs = tensor_rows(r->tensors.batch.outputs, 0, step->count.n_outputs),
                                .context = r->tensors.batch.context,
                                .most_rows = step->most_rows};
    s->runs_small_step = MAX(step->count.n_rows, step->most_rows) <= SMALL_STEP_ROWS;
    tracer_enter(s->tracer, step_sequences(step), NULL);
    for (int i = 0; i < step->n_copies; i++)
        copy_page(r, step_copies(step)[i]);
    op_upload(s, .y = ids, .host = step_ids(step));
    op_upload(s, .y = batch.sequences, .host = step_sequences(step));
    op_upload(s, .y = batch.pages, .host = step_pages(step));
    op_upload(s, .y = batch.outputs, .host = step_outputs(step));
    const size_t mark = scratch_mark(s);
    const struct tensor own_logits = model_forward(s, r->model, &batch, ids);
    if (tensor_exists(own_logits))
        op_download(s, .host = logits, .x = own_logits);
    scratch_release(s, mark);
    tracer_leave(s->tracer, EVENT_STEP, step->count.n_rows);
    return wait_for_all(r, err);
}

static struct tensor upload_rows(struct stream *s, struct tensor room, int n_rows, const void *host)
{
    const struct tensor rows = tensor_rows(room, 0, n_rows);
    op_upload(s, .y = rows, .host = host);
    return rows;
}

bool runner_encode(struct runner *r, const struct pass *pass, struct error *err)
{
    struct stream *s = &r->stream;
    const struct vision_batch *room = &r->tensors.pictures;
    const struct pass_lists l = pass_lists(pass);
    const struct pass_limits n = pass->count;
    struct vision_batch b = {.batch.pages = tensor_columns(room->batch.pages, 0, n.n_pages)};
    s->runs_small_step = false;
    tracer_enter(s->tracer, l.tiles, l.lengths);
    op_upload(s, .y = b.batch.pages, .host = l.pages);
    b.batch.sequences = upload_rows(s, room->batch.sequences, n.n_tiles, l.tiles);
    b.lengths = upload_rows(s, room->lengths, n.n_tiles, l.lengths);
    b.places = upload_rows(s, room->places, n.n_rows, l.places);
    b.coordinates = upload_rows(s, room->coordinates, n.n_rows, l.coordinates);
    if (vision_stage_kind(r->model->vision, pass->stage) == STAGE_EMBED) {
        b.patches = upload_rows(s, room->patches, n.n_rows, l.patches);
        b.tap_ids = upload_rows(s, room->tap_ids, n.n_rows, l.tap_ids);
        b.tap_weights = upload_rows(s, room->tap_weights, n.n_rows, l.tap_weights);
    }
    vision_run(s, r->model->vision, pass->stage, &b);
    tracer_leave(s->tracer, EVENT_PICTURES, n.n_rows);
    return wait_for_all(r, err);
}

/* Copies in from `from`, or else out to `to`. */
static bool transfer(struct runner *r, struct cache_span span, const char *from, void *to, struct error *err)
{
    size_t at = 0;
    tracer_enter(r->stream.tracer, NULL, NULL);
    for (const struct cache_part *part = r->model->cache; part < r->model->cache + r->model->n_cache_parts;
         part++) {
        for (const struct tensor *plane = first_plane(part, span.kind); plane; plane = plane->scales) {
            const struct tensor rows = rows_of(plane, span);
            if (from)
                op_upload(&r->stream, .y = rows, .host = from + at);
            else
                op_download(&r->stream, .host = (char *)to + at, .x = rows);
            at += (size_t)rows.n_rows * rows.width * dtype_bytes(rows.type);
        }
    }
    tracer_leave(r->stream.tracer, EVENT_TRANSFER, span.n_rows);
    return wait_for_all(r, err);
}

bool runner_import(struct runner *r, struct cache_span span, const void *bytes, struct error *err)
{
    return transfer(r, span, bytes, NULL, err);
}

bool runner_export(struct runner *r, struct cache_span span, void *bytes, struct error *err)
{
    return transfer(r, span, NULL, bytes, err);
}

void runner_begin_trace(struct runner *r, struct trace_wish wish)
{
    assert(!r->stream.tracer);
    r->stream.tracer = tracer_new(wish, r->fabric);
}

struct rank_trace *runner_end_trace(struct runner *r)
{
    struct rank_trace *trace = tracer_finish(r->stream.tracer);
    r->stream.tracer = NULL;
    return trace;
}

bool runner_measure(struct runner *r, struct ceilings *out, struct error *err)
{
    return r->backend->measure(&r->stream, out, err);
}
