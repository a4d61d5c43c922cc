#include "backend/check/trial.h"

#include <math.h>

#include "base/alloc.h"

enum { SCRATCH_BYTES = 16 << 20, WORKSPACE_BYTES = 240 << 20 };

void *trial_memory(struct trial *t, size_t count, size_t size_bytes)
{
    t->owned = xgrow(t->owned, &t->owned_capacity, t->n_owned + 1, sizeof *t->owned);
    return t->owned[t->n_owned++] = xcalloc(count, size_bytes);
}

/* Takes the place of a back end that has failed, so that a case needs no checks. */
static void ignore(struct stream *s, enum op_kind kind, const void *op)
{
    (void)s, (void)kind, (void)op;
}

static void note(struct trial *t, bool ok)
{
    static struct backend deaf = {.queue = ignore};
    if (!ok)
        t->stream->backend = &deaf;
}

static struct tensor tensor_of(struct trial *t, struct tensor shape, enum memory_use use, const void *values)
{
    note(t, !t->failure.code && backend_new_tensor(t->backend, &shape, shape.type, shape.n_rows, shape.width,
                                                   use, &t->failure));
    shape.stride = (size_t)shape.width;
    const size_t size_bytes = (size_t)shape.n_rows * shape.width * dtype_bytes(shape.type);
    if (values)
        op_upload(t->stream, .y = shape, .host = memcpy(trial_memory(t, size_bytes, 1), values, size_bytes));
    return shape;
}

struct tensor trial_floats(struct trial *t, int n_rows, int width, const float *values)
{
    return tensor_of(t, (struct tensor){.n_rows = n_rows, .width = width}, MEMORY_SPARSE, values);
}

struct tensor trial_empty(struct trial *t, int n_rows, int width)
{
    return trial_floats(t, n_rows, width, NULL);
}

struct tensor trial_integers(struct trial *t, int n_rows, int width, const int32_t *values)
{
    return tensor_of(t, (struct tensor){.n_rows = n_rows, .width = width, .type = DTYPE_I32}, MEMORY_SPARSE,
                     values);
}

struct tensor trial_plan(struct trial *t, int n_rows, int width, const void *values)
{
    return tensor_of(t, (struct tensor){.n_rows = n_rows, .width = width, .type = DTYPE_I32}, MEMORY_PLAN,
                     values);
}

/* Seven bits, so that F16 holds them too. */
static void draw(void *values, enum dtype type, size_t count, struct random *random, float middle,
                 float spread)
{
    for (size_t i = 0; i < count; i++) {
        const float value = middle + spread * roundf(127 * random_signed(random)) / 128;
        narrow_from_f32((char *)values + i * dtype_bytes(type), &(float){bf16_to_f32(f32_to_bf16(value))},
                        type, 1);
    }
}

struct tensor trial_noise(struct trial *t, int n_rows, int width, float spread)
{
    const size_t count = (size_t)n_rows * width;
    float *values = trial_memory(t, count, sizeof *values);
    draw(values, DTYPE_F32, count, &t->random, 0, spread);
    return trial_floats(t, n_rows, width, values);
}

/* Each run is seven-bit integers times one of three powers of two, so that a misplaced scale shows. */
struct tensor trial_pages(struct trial *t, enum dtype type, int n_pages, int width, int run)
{
    const int n_rows = n_pages * PAGE_TOKENS;
    const size_t count = (size_t)n_rows * width;
    void *values = trial_memory(t, count, dtype_bytes(type));
    uint16_t *scales = trial_memory(t, count / run, sizeof *scales);
    for (size_t first = 0; first < count; first += run) {
        const float scale = ldexpf(1, -6 - (int)random_below(&t->random, 3));
        scales[first / run] = f32_to_bf16(scale);
        for (size_t at = first; at < first + run; at++) {
            const float whole = roundf(INT8_MAX * random_signed(&t->random));
            if (type == DTYPE_I8)
                ((int8_t *)values)[at] = (int8_t)whole;
            else if (type == DTYPE_I16)
                ((int16_t *)values)[at] = (int16_t)whole;
            else
                narrow_from_f32((char *)values + at * dtype_bytes(type), &(float){whole * scale}, type, 1);
        }
    }
    struct tensor cache =
        tensor_of(t, (struct tensor){.n_rows = n_rows, .width = width, .type = type}, MEMORY_PAGES, values);
    if (dtype_is_scaled(type)) {
        struct tensor *plane = trial_memory(t, 1, sizeof *plane);
        *plane = tensor_of(t, (struct tensor){.n_rows = n_rows, .width = width / run, .type = DTYPE_BF16},
                           MEMORY_PAGES, scales);
        cache.scales = plane;
    }
    return cache;
}

struct recipe {
    struct weight shape;
    uint64_t seed;
    float middle, spread;
};

static bool read_rows(const void *context, const struct weight_rows *rows, struct error *err)
{
    (void)err;
    const struct recipe *r = context;
    const size_t n = (size_t)r->shape.n_inputs;
    for (size_t i = 0; i < (size_t)rows->n; i++) {
        struct random random = {
            random_bits(&(struct random){r->seed ^ (uint64_t)rows->matrix << 32 ^ (rows->first + i)})};
        if (r->shape.type != DTYPE_U8)
            draw((char *)rows->values + i * n * dtype_bytes(r->shape.type), r->shape.type, n, &random,
                 r->middle, r->spread);
        for (size_t at = 0; r->shape.type == DTYPE_U8 && at < n / 2; at++)
            ((uint8_t *)rows->values)[i * n / 2 + at] = (uint8_t)random_bits(&random);
        for (size_t at = 0; r->shape.type == DTYPE_U8 && at < n / MXFP4_RUN; at++)
            rows->scales[i * n / MXFP4_RUN + at] =
                (uint8_t)(124 + ilogbf(r->spread) + random_below(&random, 3));
    }
    return true;
}

static const struct weight *weight_of(struct trial *t, struct weight shape, float middle, float spread)
{
    struct recipe *r = trial_memory(t, 1, sizeof *r);
    *r = (struct recipe){shape, random_bits(&t->random), middle, spread};
    const struct weight *w =
        t->failure.code
            ? NULL
            : backend_add_weight(t->backend, &(struct weight_source){shape, read_rows, .context = r},
                                 &t->failure);
    note(t, w != NULL);
    return w ? w : &r->shape;
}

const struct weight *trial_matrix(struct trial *t, struct weight shape)
{
    return weight_of(t, shape, 0, sqrtf(3 / (float)shape.n_inputs));
}

const struct weight *trial_vector(struct trial *t, int n_rows, int width, float middle, float spread)
{
    return weight_of(t, (struct weight){1, n_rows, width, DTYPE_F32, .use = WEIGHT_VECTOR}, middle, spread);
}

struct batch trial_batch(struct trial *t, const struct batch_sequence *sequences, int count, int n_pages)
{
    struct batch_sequence *list = trial_memory(t, (size_t)count, sizeof *list);
    int32_t *pages = trial_memory(t, (size_t)count * n_pages, sizeof *pages);
    int n_rows = 0;
    for (int i = 0; i < count; n_rows += list[i++].n_rows) {
        list[i] = sequences[i];
        list[i].first_row = n_rows;
        list[i].first_page = i * n_pages;
        for (int page = 0; page < n_pages; page++)
            pages[i * n_pages + page] = (n_pages - 1 - page) * count + i;
    }
    struct batch batch = {.most_rows = n_rows};
    batch.sequences = trial_plan(t, count, sizeof *list / sizeof(int32_t), list);
    batch.pages = trial_plan(t, 1, count * n_pages, pages);
    return batch;
}

static const void *read_back(struct trial *t, struct tensor x)
{
    void *values = trial_memory(t, (size_t)x.n_rows * x.width, dtype_bytes(x.type));
    struct fence fence;
    op_download(t->stream, .host = values, .x = x);
    if (!t->failure.code) {
        t->backend->fence(t->stream, &fence);
        note(t, t->backend->wait(t->stream, &fence, &t->failure));
    }
    return values;
}

static float *add_result(struct trial *t, size_t count, bool are_choices)
{
    struct case_results *r = t->results;
    r->list = xgrow(r->list, &r->capacity, r->count + 1, sizeof *r->list);
    r->list[r->count] = (struct case_result){xcalloc(count, sizeof(float)), count, are_choices};
    return r->list[r->count++].values;
}

void trial_keep(struct trial *t, struct tensor x)
{
    const size_t count = (size_t)x.n_rows * x.width;
    widen_to_f32(add_result(t, count, false), read_back(t, x), x.type, count);
}

/* Which values are not finite is a result of its own. */
void trial_keep_pages(struct trial *t, struct tensor cache, struct share rows)
{
    const size_t count = (size_t)rows.n * cache.width;
    const void *stored = read_back(t, tensor_rows(cache, rows.first, rows.n));
    float *values = add_result(t, count, false);
    float *marks = add_result(t, count, false);
    if (cache.scales) {
        const uint16_t *scales = read_back(t, tensor_rows(*cache.scales, rows.first, rows.n));
        for (size_t at = 0; at < count; at++)
            values[at] = bf16_to_f32(scales[at / tensor_scale_run(cache)]) *
                         (float)(cache.type == DTYPE_I8 ? ((const int8_t *)stored)[at]
                                                        : ((const int16_t *)stored)[at]);
    } else {
        widen_to_f32(values, stored, cache.type, count);
    }
    for (size_t at = 0; at < count; at++) {
        marks[at] = isnan(values[at]) ? 2.0F : isinf(values[at]) ? 1.0F : 0.0F;
        values[at] = isfinite(values[at]) ? values[at] : 0;
    }
}

void trial_keep_choices(struct trial *t, struct tensor indices, struct tensor weights, int n_things)
{
    const int32_t *chosen = read_back(t, indices);
    const float *values = tensor_exists(weights) ? read_back(t, weights) : NULL;
    float *all = add_result(t, (size_t)indices.n_rows * n_things, !values);
    for (size_t i = 0; i < (size_t)indices.n_rows * indices.width; i++) {
        float *row = all + i / indices.width * n_things;
        if (chosen[i] >= 0 && chosen[i] < n_things)
            row[chosen[i]] += values ? values[i] : 1;
        else if (chosen[i] != -1)
            row[0] = NAN;
    }
}

bool case_run(const struct op_case *c, struct backend *b, const struct place *place, struct case_results *out,
              struct error *err)
{
    struct stream stream;
    struct trial t = {.stream = &stream, .place = place, .backend = b, .results = out};
    *out = (struct case_results){0};
    if (stream_open(&stream, b, (struct stream_sizes){SCRATCH_BYTES, WORKSPACE_BYTES}, &t.failure))
        c->run(&t);
    while (t.n_owned > 0)
        free(t.owned[--t.n_owned]);
    free(t.owned);
    if (t.failure.code)
        *err = t.failure;
    return !t.failure.code;
}

void case_results_free(struct case_results *r)
{
    for (size_t i = 0; i < r->count; i++)
        free(r->list[i].values);
    free(r->list);
}

double case_error(const struct case_results *got, const struct case_results *want)
{
    double worst = 0;
    for (size_t i = 0; i < want->count; i++) {
        double errors = 0;
        double squares = 0;
        for (size_t at = 0; at < want->list[i].count; at++) {
            const double wanted = want->list[i].values[at];
            errors += (got->list[i].values[at] - wanted) * (got->list[i].values[at] - wanted);
            squares += wanted * wanted;
        }
        const double ratio = errors == 0 ? 0 : errors / squares;
        const double error = want->list[i].are_choices ? ratio / 2 : sqrt(ratio);
        worst = isnan(error) ? INFINITY : MAX(worst, error);
    }
    return worst;
}
