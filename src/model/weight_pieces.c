/* A streamed weight's values: where its rows lie in the files, and making them of the bytes from there. */
#include "base/alloc.h"
#include "model/weights.h"

/* The stored rows that a piece is made of, from the matrix's first. */
static struct share stored_rows(const struct weight_entry *e, const struct weight_piece *piece)
{
    if (e->spec.transform == TRANSPOSED)
        return (struct share){0, e->shape.n_inputs};
    const int run = e->spec.transform == PAIRS_PARTED ? e->spec.pair_run : 1;
    const int first = e->held.outputs.first + piece->first;
    return (struct share){first / run * run, ROUND_UP(first + piece->n, run) - first / run * run};
}

static void locate(const void *entry, struct weight_piece *piece)
{
    const struct weight_entry *e = entry;
    piece->n_extents = e->stored ? weight_planes(e) : 0;
    const size_t matrix = (size_t)e->held.matrices.first + piece->matrix;
    const struct share rows = stored_rows(e, piece);
    const size_t first = matrix * e->spec.head_rows + e->spec.first_row + rows.first;
    for (int i = 0; i < piece->n_extents; i++) {
        const struct stored_tensor *t = weight_stored_plane(e, (int)matrix, i);
        const size_t pitch = weight_plane_bytes(
            e, i, e->spec.transform == TRANSPOSED ? e->shape.n_outputs : e->shape.n_inputs);
        piece->extents[i] =
            (struct weight_extent){t->path, t->fd, t->offset + first * pitch, .size_bytes = rows.n * pitch};
    }
}

static void transpose(const struct weight_entry *e, const char *from, const struct weight_rows *rows)
{
    const size_t size = dtype_bytes(e->shape.type);
    const size_t pitch = e->shape.n_outputs * size;
    from += e->held.inputs.first * pitch + ((size_t)e->held.outputs.first + rows->first) * size;
    char *to = rows->values;
    for (size_t row = 0; row < (size_t)rows->n; row++) {
        for (size_t input = 0; input < (size_t)e->held.inputs.n; input++, to += size) {
            if (size == sizeof(uint16_t)) /* a constant size needs no call */
                memcpy(to, from + input * pitch + row * size, sizeof(uint16_t));
            else
                memcpy(to, from + input * pitch + row * size, sizeof(float));
        }
    }
}

/* Returns where the rows are: in the piece, if they lie there as they are wanted; or else at `to`. */
static void *gather(const struct weight_entry *e, const struct weight_piece *piece, int plane,
                    const struct weight_rows *rows, char *to)
{
    const char *from = piece->extents[plane].bytes + weight_plane_bytes(e, plane, e->held.inputs.first);
    const size_t pitch = weight_plane_bytes(e, plane, e->shape.n_inputs);
    const size_t length = weight_plane_bytes(e, plane, e->held.inputs.n);
    if (e->spec.transform == AS_STORED && length == pitch &&
        (uintptr_t)from % dtype_bytes(e->shape.type) == 0)
        return (char *)from + (size_t)(rows->first - piece->first) * pitch;
    const size_t skipped = (size_t)stored_rows(e, piece).first;
    for (size_t i = 0; i < (size_t)rows->n; i++)
        memcpy(to + i * length,
               from +
                   (weight_stored_row(&e->spec, e->held.outputs.first + rows->first + i) - skipped) * pitch,
               length);
    return to;
}

static void arrange(const void *entry, const struct weight_piece *piece, struct weight_rows *rows)
{
    const struct weight_entry *e = entry;
    if (!e->stored) {
        weight_entry_draw(e, rows);
    } else if (e->spec.transform == TRANSPOSED) {
        transpose(e, piece->extents[0].bytes, rows);
    } else {
        rows->values = gather(e, piece, 0, rows, rows->values);
        if (piece->n_extents > 1)
            rows->scales = gather(e, piece, 1, rows, (char *)rows->scales);
    }
}

struct weight_source weight_entry_source(const struct weight_entry *e)
{
    const struct weight *w = &e->shape;
    struct weight_source source = {{e->held.matrices.n, e->held.outputs.n, e->held.inputs.n, w->type, w->use,
                                    w->is_experts, e->is_streamed},
                                   weight_entry_read,
                                   e,
                                   locate,
                                   .arrange = arrange};
    const size_t row_bytes = weight_source_bytes(&(struct weight){1, 1, w->n_inputs, .type = w->type});
    if (e->spec.transform == TRANSPOSED) {
        source.extra_bytes = row_bytes * w->n_outputs;
    } else {
        source.row_bytes = row_bytes;
        source.extra_bytes = e->spec.transform == PAIRS_PARTED ? row_bytes * 2 * e->spec.pair_run : 0;
    }
    return source;
}
