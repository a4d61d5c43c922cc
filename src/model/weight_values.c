/* The values of a weight: read from a checkpoint and transformed, or drawn at random. */
#include <math.h>

#include "base/alloc.h"
#include "base/random.h"
#include "model/weights.h"

/* Each row has its own seed, so its values do not depend on who reads it, or with which others. A matrix
 * keeps the size of its input, as a trained one roughly does. */
static void draw_row(const struct weight_entry *e, const struct weight_rows *rows, size_t index)
{
    const size_t matrix = (size_t)e->held.matrices.first + rows->matrix;
    struct random random = {e->seed << 48 ^ matrix << 28 ^ (e->held.outputs.first + rows->first + index)};
    random.state = random_bits(&random);
    const size_t n = (size_t)e->held.inputs.n;
    const int inputs_per_draw = e->shape.type == DTYPE_U8 ? 2 * sizeof(uint64_t) : 1;
    for (int skipped = 0; skipped < e->held.inputs.first; skipped += inputs_per_draw)
        random_bits(&random);
    if (e->shape.type == DTYPE_U8) {
        for (size_t at = 0; at < n / 2; at += sizeof(uint64_t))
            memcpy((char *)rows->values + index * n / 2 + at, &(uint64_t){random_bits(&random)},
                   sizeof(uint64_t));
        const double rms_of_codes = 2.9;
        memset(rows->scales + index * n / MXFP4_RUN,
               127 - (int)lround(log2(rms_of_codes * sqrt(e->shape.n_inputs))), n / MXFP4_RUN);
        return;
    }
    const float middle = e->spec.is_gain || e->spec.transform == EXPONENTIAL ? 1 : 0;
    const float spread = e->shape.use == WEIGHT_VECTOR ? 0.25F : sqrtf(3 / (float)e->shape.n_inputs);
    for (size_t at = index * n; at < (index + 1) * n; at++) {
        const float value = middle + spread * random_signed(&random);
        if (e->shape.type == DTYPE_F32)
            ((float *)rows->values)[at] = value;
        else
            ((uint16_t *)rows->values)[at] =
                e->shape.type == DTYPE_F16 ? f32_to_f16(value) : f32_to_bf16(value);
    }
}

void weight_entry_draw(const struct weight_entry *e, const struct weight_rows *rows)
{
    for (size_t i = 0; i < (size_t)rows->n; i++)
        draw_row(e, rows, i);
}

/* Reads rows of a matrix in its stored type. `first_row` is where the matrix begins in the tensor. */
static bool read_rows(const struct weight_entry *e, const struct stored_parts *parts, size_t first_row,
                      const struct weight_rows *rows, struct error *err)
{
    const struct stored_tensor *tensor = parts->values;
    const size_t n_inputs = (size_t)e->shape.n_inputs;
    const size_t size = dtype_bytes(tensor->type);
    if (e->spec.transform == PAIRS_PARTED) {
        bool ok = true;
        for (size_t i = 0; ok && i < (size_t)rows->n; i++) {
            const size_t stored = weight_stored_row(&e->spec, rows->first + i);
            ok = stored_tensor_read(tensor, (first_row + stored) * n_inputs * size,
                                    (char *)rows->values + i * n_inputs * size, n_inputs * size, err);
        }
        return ok;
    }
    if (e->spec.transform != TRANSPOSED) {
        const size_t first = (first_row + rows->first) * n_inputs;
        const size_t n = rows->n * n_inputs;
        if (tensor->type != DTYPE_U8)
            return stored_tensor_read(tensor, first * size, rows->values, n * size, err);
        return stored_tensor_read(tensor, first / 2, rows->values, n / 2, err) &&
               stored_tensor_read(parts->extra, first / MXFP4_RUN, rows->scales, n / MXFP4_RUN, err);
    }
    const size_t row_bytes = e->shape.n_outputs * size;
    char *whole = xmalloc(n_inputs * row_bytes);
    const bool ok = stored_tensor_read(tensor, first_row * row_bytes, whole, n_inputs * row_bytes, err);
    for (size_t row = 0; ok && row < (size_t)rows->n; row++)
        for (size_t input = 0; input < n_inputs; input++)
            memcpy((char *)rows->values + (row * n_inputs + input) * size,
                   whole + input * row_bytes + (rows->first + row) * size, size);
    free(whole);
    return ok;
}

static bool read_widened(const struct weight_entry *e, const struct stored_tensor *tensor,
                         struct weight_rows rows, float *to, struct error *err)
{
    const size_t n = (size_t)rows.n * e->shape.n_inputs;
    rows.values = xreallocarray(NULL, n, dtype_bytes(tensor->type));
    const bool ok = read_rows(e, &(struct stored_parts){.values = tensor}, 0, &rows, err);
    if (ok)
        widen_to_f32(to, rows.values, tensor->type, n);
    free(rows.values);
    return ok;
}

static bool read_vector(const struct weight_entry *e, const struct weight_rows *rows, struct error *err)
{
    const size_t n = (size_t)rows->n * e->shape.n_inputs;
    float *values = rows->values;
    if (!read_widened(e, e->stored->values, *rows, values, err))
        return false;
    for (size_t i = 0; e->spec.transform == EXPONENTIAL && i < n; i++)
        values[i] = expf(values[i]);
    if (e->spec.transform != TIMES_OTHER)
        return true;
    float *other = xcalloc(n, sizeof *other);
    const bool ok = read_widened(e, e->stored->extra, *rows, other, err);
    for (size_t i = 0; i < n; i++)
        values[i] *= other[i];
    free(other);
    return ok;
}

static bool read_values(const struct weight_entry *e, const struct weight_rows *rows, struct error *err)
{
    const struct weight_spec *spec = &e->spec;
    if (spec->transform == GIVEN) {
        memcpy(rows->values, spec->given + (size_t)rows->first * spec->n_inputs,
               sizeof(float) * rows->n * spec->n_inputs);
        return true;
    }
    if (spec->use == WEIGHT_VECTOR)
        return read_vector(e, rows, err);
    return read_rows(e, &e->stored[spec->n_experts ? rows->matrix : 0],
                     (size_t)rows->matrix * spec->head_rows + spec->first_row, rows, err);
}

/* Row by row, unless the pieces are so short that the calls would cost more than the bytes between them,
 * which the system reads from the disk in any case. */
static bool reads_by_row(const struct weight_entry *e)
{
    enum { SYSTEM_PAGE_BYTES = 4096, LEAST_SHARE = 4 };
    const struct weight gap = {1, 1, e->shape.n_inputs - e->held.inputs.n, .type = e->shape.type};
    return e->spec.transform == AS_STORED && e->spec.use != WEIGHT_VECTOR &&
           (e->held.inputs.n * LEAST_SHARE >= e->shape.n_inputs ||
            weight_source_bytes(&gap) >= SYSTEM_PAGE_BYTES);
}

/* For a weight whose inputs are cut. */
static bool read_columns(const struct weight_entry *e, const struct weight_rows *rows, struct error *err)
{
    const bool by_row = reads_by_row(e);
    const size_t n_whole = by_row ? 0 : (size_t)rows->n * e->shape.n_inputs;
    struct weight_rows whole = *rows;
    whole.values = xreallocarray(NULL, n_whole, dtype_bytes(e->shape.type));
    whole.scales = (uint8_t *)whole.values + n_whole / 2;
    bool ok = by_row || read_values(e, &whole, err);

    for (int plane = 0; plane < weight_planes(e); plane++) {
        char *to = plane ? (char *)rows->scales : rows->values;
        const char *from = plane ? (char *)whole.scales : whole.values;
        const size_t pitch = weight_plane_bytes(e, plane, e->shape.n_inputs);
        const size_t skipped = weight_plane_bytes(e, plane, e->held.inputs.first);
        const size_t length = weight_plane_bytes(e, plane, e->held.inputs.n);
        for (size_t row = 0; ok && row < (size_t)rows->n; row++, to += length) {
            if (by_row)
                ok = stored_tensor_read(weight_stored_plane(e, rows->matrix, plane),
                                        (rows->first + row) * pitch + skipped, to, length, err);
            else
                memcpy(to, from + row * pitch + skipped, length);
        }
    }
    free(whole.values);
    return ok;
}

bool weight_entry_read(const void *entry, const struct weight_rows *own_rows, struct error *err)
{
    const struct weight_entry *e = entry;
    struct weight_rows rows = *own_rows;
    rows.matrix += e->held.matrices.first;
    rows.first += e->held.outputs.first;
    if (!e->stored && e->spec.transform != GIVEN)
        weight_entry_draw(e, own_rows);
    else if (!(e->held.inputs.n == e->shape.n_inputs ? read_values : read_columns)(e, &rows, err))
        return false;
    e->table->read_bytes +=
        weight_source_bytes(&(struct weight){1, rows.n, e->held.inputs.n, .type = e->shape.type});
    return true;
}
