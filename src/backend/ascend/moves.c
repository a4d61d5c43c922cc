/* Operators that only move values. */
#include <string.h>

#include "backend/ascend/basic.h"
#include "backend/ascend/pages.h"
#include "backend/ascend/weights.h"

/* Between a tensor and rows without gaps. */
static void move_planes(struct npu_call *c, struct planes planes, struct view rows, bool to_rows)
{
    int64_t at = 0;
    for (int i = 0; i < planes.count; at += planes.list[i++].dims[1]) {
        const struct view columns = view_columns(rows, at, planes.list[i].dims[1]);
        assign(c, to_rows ? columns : planes.list[i], to_rows ? planes.list[i] : columns);
    }
}

static bool is_plain(struct planes planes)
{
    return planes.count == 1 && view_is_dense(planes.list[0]);
}

void npu_op_upload(struct npu_call *c, const void *record)
{
    const struct upload_op *op = record;
    const struct planes planes = planes_of(c, op->y);
    const struct view rows =
        is_plain(planes) ? planes.list[0] : take(c, planes.list[0].type, SHAPE(op->y.n_rows, op->y.width));
    if (c->npu && op->y.memory->mirror) {
        memcpy(op->y.memory->mirror + op->y.offset_bytes, op->host, view_bytes(rows));
        plans_forget(c->npu, false);
        return;
    }
    if (c->npu)
        npu_upload(c->npu, rows.address, op->host, view_bytes(rows));
    if (!is_plain(planes))
        move_planes(c, planes, rows, false);
}

void npu_op_download(struct npu_call *c, const void *record)
{
    const struct download_op *op = record;
    const struct planes planes = planes_of(c, op->x);
    const struct view rows =
        is_plain(planes) ? planes.list[0] : take(c, planes.list[0].type, SHAPE(op->x.n_rows, op->x.width));
    if (!is_plain(planes))
        move_planes(c, planes, rows, true);
    if (c->npu)
        npu_download(c->npu, op->host, rows.address, view_bytes(rows));
}

void npu_op_copy(struct npu_call *c, const void *record)
{
    const struct copy_op *op = record;
    if (op->y.n_rows == 0 || op->y.width == 0)
        return;
    const struct planes to = planes_of(c, op->y);
    const struct planes from = planes_of(c, op->x);
    for (int i = 0; i < to.count; i++)
        assign(c, to.list[i],
               tensor_exists(op->rows) ? gather(c, from.list[i], view_pick(view_of(c, op->rows), 1, 0))
                                       : from.list[i]);
}

/* Rows of a table. One that it does not have is zeros. */
static struct view rows_or_zeros(struct npu_call *c, struct view table, struct view numbers)
{
    const struct view nearest =
        clamp(c, take_like(c, numbers, ACL_INT32), numbers, 0, (double)(table.dims[0] - 1));
    const struct view rows = dense_as(c, gather(c, table, nearest), ACL_FLOAT);
    return choose(c, rows, view_lift(is_equal(c, nearest, numbers), 2), rows, ZERO(c, 1, 1, 1));
}

void npu_op_embed(struct npu_call *c, const void *record)
{
    const struct embed_op *op = record;
    if (op->y.n_rows == 0)
        return;
    const struct view ids = view_of(c, op->ids);
    const struct view numbers = add_number(c, take_like(c, ids, ACL_INT32), ids, -op->first_id);
    const struct view rows = rows_or_zeros(c, view_pick(stored_values(stored(c, op->table)), 0, 0), numbers);
    if (tensor_exists(op->features)) {
        add_number(c, numbers, scale(c, numbers, ids, -1), -1);
        add(c, rows, rows, rows_or_zeros(c, view_of(c, op->features), numbers));
    }
    if (tensor_exists(op->weights))
        multiply(c, rows, rows, view_lift(view_of(c, op->weights), 2));
    sum_along(c, view_of(c, op->y), rows, 1);
}

void npu_op_cache_write(struct npu_call *c, const void *record)
{
    const struct cache_write_op *op = record;
    if (op->x.n_rows > 0)
        pages_write(c, op->cache, batch_on_host(c, op->batch, op->x.n_rows), view_of(c, op->x),
                    (struct view){0});
}
