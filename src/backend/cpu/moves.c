/* Operators that only move values. */
#include "backend/cpu/streaming/streamer.h"

static void upload_row(const struct row_job *job, int row, int worker)
{
    (void)worker;
    const struct upload_op *op = job->op;
    memcpy(row_address(op->y, row), (const char *)op->host + row * row_bytes(op->y), row_bytes(op->y));
}

void cpu_upload(struct call *call, const void *op)
{
    const struct tensor y = ((const struct upload_op *)op)->y;
    call_each_row(call, upload_row, op, NULL, y.n_rows, y.width);
}

static void download_row(const struct row_job *job, int row, int worker)
{
    (void)worker;
    const struct download_op *op = job->op;
    memcpy((char *)op->host + row * row_bytes(op->x), row_address(op->x, row), row_bytes(op->x));
}

void cpu_download(struct call *call, const void *op)
{
    const struct tensor x = ((const struct download_op *)op)->x;
    call_each_row(call, download_row, op, NULL, x.n_rows, x.width);
}

static void copy_row(const struct row_job *job, int row, int worker)
{
    (void)worker;
    const struct copy_op *op = job->op;
    const int from = tensor_exists(op->rows) ? *i32_row(op->rows, row) : row;
    memcpy(row_address(op->y, row), row_address(op->x, from), row_bytes(op->y));
}

void cpu_copy(struct call *call, const void *op)
{
    const struct tensor y = ((const struct copy_op *)op)->y;
    call_each_row(call, copy_row, op, NULL, y.n_rows, y.width);
}

struct embedding {
    enum panel_format format;
    struct worker_areas rows;
};

static void look_up(float *y, const struct embed_op *op, enum panel_format format, int id)
{
    const int row = id - op->first_id;
    if (id < 0 && tensor_exists(op->features))
        memcpy(y, f32_row(op->features, (size_t)(-1 - id)), row_bytes(op->y));
    else if (row < 0 || row >= op->table->n_outputs)
        memset(y, 0, row_bytes(op->y));
    else if (!op->table->is_streamed)
        panel_unpack_output(y, format, weight_panel(format, op->table, 0, row / PANEL_OUTPUTS),
                            row % PANEL_OUTPUTS, op->y.width);
}

static void embed_row(const struct row_job *job, int row, int worker)
{
    const struct embed_op *op = job->op;
    const struct embedding *e = job->extra;
    float *y = f32_row(op->y, row);
    if (!tensor_exists(op->weights)) {
        look_up(y, op, e->format, *i32_row(op->ids, row));
        return;
    }
    float *term = area_of(e->rows, worker);
    memset(y, 0, row_bytes(op->y));
    for (int j = 0; j < op->ids.width; j++) {
        look_up(term, op, e->format, i32_row(op->ids, row)[j]);
        job->vector->add_scaled(y, term, f32_row(op->weights, row)[j], op->y.width);
    }
}

void cpu_embed(struct call *call, const void *record)
{
    const struct embed_op *op = record;
    const struct embedding e = {weight_format(call->device, op->table),
                                call_take_each(call, (size_t)op->y.width, sizeof(float))};
    /* Every value or two lie on a cache line of their own. */
    call_each_row(call, embed_row, op, &e, op->y.n_rows, (size_t)op->y.width * 8);
    assert(!op->table->is_streamed || !tensor_exists(op->weights));
    if (op->table->is_streamed && !call_is_measuring(call))
        streamer_look_up(call, op);
}

static void cache_write_row(const struct row_job *job, int row, int worker)
{
    (void)worker;
    const struct cache_write_op *op = job->op;
    const struct batch_sequence *sequence = batch_sequence_of_row(op->batch, row);
    const int position = row_position(sequence, row);
    if (!context_has(op->batch->context, position))
        return;
    const int place = context_places_before(op->batch->context, position);
    const enum dtype type = op->cache.type;
    const float *x = f32_row(op->x, row);
    void *to = cache_row(op->cache, op->batch, sequence, place);
    if (type == DTYPE_F16) {
        job->vector->narrow_to_f16(to, x, op->x.width);
    } else if (dtype_is_scaled(type)) {
        uint16_t *scale = cache_row(*op->cache.scales, op->batch, sequence, place);
        const size_t run = (size_t)tensor_scale_run(op->cache);
        for (size_t at = 0; at < (size_t)op->x.width; at += run)
            *scale++ = narrow_to_scaled((char *)to + at * dtype_bytes(type), x + at, type, run);
    } else {
        narrow_from_f32(to, x, type, (size_t)op->x.width);
    }
}

void cpu_cache_write(struct call *call, const void *op)
{
    const struct tensor x = ((const struct cache_write_op *)op)->x;
    call_each_row(call, cache_write_row, op, NULL, x.n_rows, x.width);
}
