/* Moving and converting elements. Everything is a copy between two views, made run by run. */
#include "core.h"

#include <assert.h>
#include <string.h>

enum { CHUNK = 512, NZ_ROWS = 16 };

/* Elements of a tensor that lie `step` apart. `at` includes the tensor's offset. */
struct run {
    const struct tensor *tensor;
    int64_t at, step;
};

static int64_t least(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

#define MOVE(type)                                 \
    if (to_step == 1 && from_step == 0)            \
        for (int64_t i = 0; i < n; i++)            \
            ((type *)to)[i] = *(const type *)from; \
    else                                           \
        for (int64_t i = 0; i < n; i++)            \
        ((type *)to)[i * to_step] = ((const type *)from)[i * from_step]

static void move(int bits, void *to, int64_t to_step, const void *from, int64_t from_step, int64_t n)
{
    if (to_step == 1 && from_step == 1) {
        memmove(to, from, (size_t)(n * bits / 8));
    } else if (bits == 32) {
        MOVE(uint32_t);
    } else if (bits == 16) {
        MOVE(uint16_t);
    } else if (bits == 8) {
        MOVE(uint8_t);
    } else {
        MOVE(uint64_t);
    }
}

static void move_one(int bits, unsigned char *to, int64_t to_at, const unsigned char *from, int64_t from_at)
{
    if (bits == 4) {
        int half = from[from_at / 2] >> (from_at % 2 * 4) & 15, shift = (int)(to_at % 2 * 4);
        to[to_at / 2] = (unsigned char)((to[to_at / 2] & (0xf0 >> shift)) | half << shift);
    } else {
        memcpy(to + to_at * bits / 8, from + from_at * bits / 8, (size_t)bits / 8);
    }
}

/* NZ keeps a matrix as strips of c0 columns, each row-major, with its rows padded to a multiple of 16. */
static int64_t strip_size(const struct tensor *t)
{
    return (t->nz_rows + NZ_ROWS - 1) / NZ_ROWS * NZ_ROWS * t->nz_c0;
}

static int64_t stored_at(const struct tensor *t, int64_t at)
{
    if (!t->nz_c0)
        return at;
    int64_t column = at % t->nz_columns, row = at / t->nz_columns % t->nz_rows;
    int64_t matrix = at / t->nz_columns / t->nz_rows, n_strips = (t->nz_columns + t->nz_c0 - 1) / t->nz_c0;
    return (matrix * n_strips + column / t->nz_c0) * strip_size(t) + row * t->nz_c0 + column % t->nz_c0;
}

static void transfer_rows_of_nz(struct run run, int64_t n, unsigned char *dense, bool store)
{
    const struct tensor *t = run.tensor;
    int64_t bits = type_bits(t->type), strip = strip_size(t);
    for (int64_t done = 0; done < n;) {
        int64_t column = (run.at + done) % t->nz_columns, stored = stored_at(t, run.at + done);
        int64_t end = least(n, done + t->nz_columns - column);
        for (int64_t inside = column % t->nz_c0; done < end; stored += strip - inside, inside = 0) {
            int64_t length = least(t->nz_c0 - inside, end - done);
            unsigned char *tile = t->memory + stored * bits / 8, *flat = dense + done * bits / 8;
            memcpy(store ? tile : flat, store ? flat : tile, (size_t)(length * bits / 8));
            done += length;
        }
    }
}

/* Between a run of any kind and a dense buffer. */
static void transfer(struct run run, int64_t n, unsigned char *dense, bool store)
{
    const struct tensor *t = run.tensor;
    int bits = type_bits(t->type);
    if (!t->nz_c0 && bits >= 8) {
        unsigned char *first = t->memory + run.at * (bits / 8);
        move(bits, store ? first : dense, store ? run.step : 1, store ? dense : first, store ? 1 : run.step,
             n);
    } else if (t->nz_c0 && run.step == 1 && (bits >= 8 || (run.at | n | t->nz_columns) % 2 == 0)) {
        transfer_rows_of_nz(run, n, dense, store);
    } else if (store) {
        for (int64_t i = 0; i < n; i++)
            move_one(bits, t->memory, stored_at(t, run.at + i * run.step), dense, i);
    } else {
        memset(dense, 0, (size_t)(n * bits + 7) / 8);
        for (int64_t i = 0; i < n; i++)
            move_one(bits, dense, i, t->memory, stored_at(t, run.at + i * run.step));
    }
}

/* The run's memory, if it is n dense elements in whole bytes. */
static unsigned char *direct(struct run run, int64_t n)
{
    int bits = type_bits(run.tensor->type);
    bool whole = bits >= 8 || (run.at | n) % 2 == 0;
    return run.step == 1 && !run.tensor->nz_c0 && whole ? run.tensor->memory + run.at * bits / 8 : NULL;
}

/* n is CHUNK at most, unless one of the types is F32. */
static void convert(enum type to_type, void *to, enum type from_type, const void *from, int64_t n)
{
    if (to_type == from_type) {
        memmove(to, from, (size_t)(n * type_bits(to_type) + 7) / 8);
    } else if (to_type == F32) {
        values_decode(from_type, from, n, to);
    } else if (from_type == F32) {
        values_encode(to_type, from, n, to);
    } else if (type_is_float(to_type) || type_is_float(from_type)) {
        float values[CHUNK];
        values_decode(from_type, from, n, values);
        values_encode(to_type, values, n, to);
    } else {
        int64_t values[CHUNK];
        ints_decode(from_type, from, n, values);
        ints_encode(to_type, values, n, to);
    }
}

static void copy_run(struct run to, struct run from, int64_t n)
{
    if (!n)
        return;
    assert(to.tensor->memory && from.tensor->memory); /* or this is not a kernel */
    enum type to_type = to.tensor->type, from_type = from.tensor->type;
    int bits = type_bits(to_type);
    if (to_type == from_type && bits >= 8 && !to.tensor->nz_c0 && !from.tensor->nz_c0) {
        move(bits, to.tensor->memory + to.at * (bits / 8), to.step,
             from.tensor->memory + from.at * (bits / 8), from.step, n);
        return;
    }
    bool at_once = (to_type == F32 || from_type == F32) && direct(to, n) && direct(from, n);
    for (int64_t length; n > 0; n -= length, to.at += length * to.step, from.at += length * from.step) {
        uint64_t fetched[CHUNK], converted[CHUNK];
        length = at_once ? n : least(n, CHUNK);
        unsigned char *source = direct(from, length), *target = direct(to, length);
        if (!source)
            transfer(from, length, source = (unsigned char *)fetched, false);
        convert(to_type, target ? (void *)target : converted, from_type, source, length);
        if (!target)
            transfer(to, length, (unsigned char *)converted, true);
    }
}

void tensor_copy(const struct tensor *to, const struct tensor *from)
{
    assert(to->rank == from->rank && memcmp(to->dims, from->dims, (size_t)to->rank * sizeof *to->dims) == 0);
    /* The dims, innermost first, with neighbours joined where both tensors allow it. */
    struct loop {
        int64_t n, to_step, from_step, index;
    } loops[MAX_RANK + 1];
    int depth = 0;
    loops[0] = (struct loop){1, 1, 1, 0};
    for (int i = to->rank - 1; i >= 0; i--) {
        struct loop *inner = &loops[depth];
        if (to->dims[i] == 0)
            return;
        if (to->dims[i] == 1)
            continue;
        if (to->strides[i] == inner->n * inner->to_step && from->strides[i] == inner->n * inner->from_step)
            inner->n *= to->dims[i];
        else
            loops[depth += inner->n > 1] = (struct loop){to->dims[i], to->strides[i], from->strides[i], 0};
    }
    struct run target = {to, to->offset, loops[0].to_step}, source = {from, from->offset, loops[0].from_step};
    for (int i = 0; i <= depth;) {
        copy_run(target, source, loops[0].n);
        for (i = 1; i <= depth; i++) {
            struct loop *loop = &loops[i];
            int64_t moved = ++loop->index < loop->n ? 1 : 1 - loop->n;
            target.at += moved * loop->to_step;
            source.at += moved * loop->from_step;
            if (moved == 1)
                break;
            loop->index = 0;
        }
    }
}

void tensor_read(const struct tensor *t, float *out)
{
    struct tensor host = tensor_of(out, F32, t->rank, t->dims);
    tensor_copy(&host, t);
}

void tensor_write(const struct tensor *t, const float *values)
{
    struct tensor host = tensor_of((void *)values, F32, t->rank, t->dims);
    tensor_copy(t, &host);
}

void tensor_read_ints(const struct tensor *t, int64_t *out)
{
    struct tensor host = tensor_of(out, I64, t->rank, t->dims);
    tensor_copy(&host, t);
}

void tensor_write_ints(const struct tensor *t, const int64_t *values)
{
    struct tensor host = tensor_of((void *)values, I64, t->rank, t->dims);
    tensor_copy(t, &host);
}

void tensor_fill(const struct tensor *t, double value)
{
    bool whole = !type_is_float(t->type) && t->type != BOOL && value > -0x1p63 && value < 0x1p63;
    int64_t integer = whole ? (int64_t)value : 0, element = 0;
    convert(t->type, &element, whole ? I64 : F64, whole ? (void *)&integer : &value, 1);
    struct tensor one = tensor_of(&element, t->type, 0, NULL), all = tensor_broadcast(&one, t->rank, t->dims);
    tensor_copy(t, &all);
}

float *tensor_floats_copy(struct op *op, const struct tensor *t)
{
    float *values = op_scratch(op, (size_t)tensor_count(t) * sizeof *values);
    tensor_read(t, values);
    return values;
}

const float *tensor_floats(struct op *op, const struct tensor *t)
{
    bool in_place = t->type == F32 && !t->nz_c0 && tensor_count(t) && tensor_is_dense(t);
    return in_place ? tensor_data(t) : tensor_floats_copy(op, t);
}

int64_t *tensor_ints(struct op *op, const struct tensor *t)
{
    int64_t *values = op_scratch(op, (size_t)tensor_count(t) * sizeof *values);
    tensor_read_ints(t, values);
    return values;
}

/* A run looks at these members alone, and filling in the others would cost as much as a short run. */
static const struct tensor *floats_at(struct tensor *host, const float *values)
{
    host->type = F32;
    host->nz_c0 = 0;
    host->memory = (unsigned char *)values;
    return host;
}

void tensor_read_run(const struct tensor *t, int64_t at, int64_t step, int64_t n, float *out)
{
    struct tensor host;
    copy_run((struct run){floats_at(&host, out), 0, 1}, (struct run){t, t->offset + at, step}, n);
}

void tensor_write_run(const struct tensor *t, int64_t at, int64_t step, int64_t n, const float *values)
{
    struct tensor host;
    copy_run((struct run){t, t->offset + at, step}, (struct run){floats_at(&host, values), 0, 1}, n);
}

void *tensor_data(const struct tensor *t)
{
    assert(!t->nz_c0 && t->offset * type_bits(t->type) % 8 == 0);
    return t->memory ? t->memory + t->offset * type_bits(t->type) / 8 : NULL;
}
