#include "engine/runner.h"

#include "base/alloc.h"

struct runner {
    const struct model *model;
    struct backend *backend;
    struct stream stream;
    struct step_tensors tensors;
};

struct runner *runner_open(struct model *m, const struct device *device, const struct budget *budget,
                           struct error *err)
{
    struct runner *r = xcalloc(1, sizeof *r);
    r->model = m;
    if ((r->backend = device->open(device, err)) &&
        stream_open(&r->stream, r->backend, budget->stream, err) &&
        budget_allocate(budget, m, r->backend, &r->tensors, err) &&
        weights_load(&m->weights, r->backend, err))
        return r;
    runner_close(r);
    return NULL;
}

void runner_close(struct runner *r)
{
    if (r)
        backend_close(r->backend);
    free(r);
}

void runner_submit(struct runner *r, const struct step *step, float *logits, struct fence *fence)
{
    struct stream *s = &r->stream;
    const struct tensor ids = tensor_rows(r->tensors.ids, 0, step->count.n_rows);
    const struct batch batch = {.sequences =
                                    tensor_rows(r->tensors.batch.sequences, 0, step->count.n_sequences),
                                .pages = tensor_columns(r->tensors.batch.pages, 0, step->count.n_pages),
                                .outputs = tensor_rows(r->tensors.batch.outputs, 0, step->count.n_outputs)};
    op_upload(s, .y = ids, .host = step_ids(step));
    op_upload(s, .y = batch.sequences, .host = step_sequences(step));
    op_upload(s, .y = batch.pages, .host = step_pages(step));
    op_upload(s, .y = batch.outputs, .host = step_outputs(step));
    const size_t mark = scratch_mark(s);
    op_download(s, .host = logits, .x = model_forward(s, r->model, &batch, ids));
    scratch_release(s, mark);
    r->backend->fence(s, fence);
}

bool runner_collect(struct runner *r, const struct fence *fence, struct error *err)
{
    return r->backend->wait(&r->stream, fence, err);
}

/* Copies in from `from`, or else out to `to`. */
static bool transfer(struct runner *r, enum cache_kind kind, int32_t index, const char *from, void *to,
                     struct error *err)
{
    const int n_rows = kind == CACHE_PAGED ? PAGE_TOKENS : 1;
    size_t at = 0;
    for (const struct cache_part *part = r->model->cache; part < r->model->cache + r->model->n_cache_parts;
         part++) {
        if (part->kind != kind)
            continue;
        const struct tensor rows = tensor_rows(*part->tensor, index * n_rows, n_rows);
        if (from)
            op_upload(&r->stream, .y = rows, .host = from + at);
        else
            op_download(&r->stream, .host = (char *)to + at, .x = rows);
        at += (size_t)n_rows * rows.width * dtype_bytes(rows.type);
    }
    struct fence fence;
    r->backend->fence(&r->stream, &fence);
    return runner_collect(r, &fence, err);
}

bool runner_import(struct runner *r, enum cache_kind kind, int32_t index, const void *bytes,
                   struct error *err)
{
    return transfer(r, kind, index, bytes, NULL, err);
}

bool runner_export(struct runner *r, enum cache_kind kind, int32_t index, void *bytes, struct error *err)
{
    return transfer(r, kind, index, NULL, bytes, err);
}
