/* The stages of every tower. Families differ only in which optional weights they have. */
#include "model/vision/vision.h"

#include <math.h>

#include "base/alloc.h"

enum stage_kind vision_stage_kind(const struct vision *v, int stage)
{
    return stage == 0                      ? STAGE_EMBED
           : stage == vision_stages(v) - 1 ? STAGE_PROJECT
           : stage % 2                     ? STAGE_KEYS
                                           : STAGE_MIX;
}

double vision_patch_flops(const struct vision *v, int stage, int n_patches)
{
    const double width = v->width;
    const double heads = (double)v->n_heads * v->head_width;
    switch (vision_stage_kind(v, stage)) {
    case STAGE_EMBED:
        return 2 * width * vision_patch_width(v);
    case STAGE_KEYS:
        return 4 * width * heads;
    case STAGE_MIX:
        return 4 * width * (heads + v->inner_width) + 4 * heads * n_patches;
    case STAGE_PROJECT:
        break;
    }
    return 2 * width * (v->feature_width + (v->hidden.matrix ? width * vision_merged(v) : 0));
}

/* Linear interpolation between pixel centres, along one axis. */
struct neighbours {
    int index[2];
    float weight[2];
};

static struct neighbours neighbours_of(int at, int length, int table_length)
{
    const double u = fmax(0, (at + 0.5) * table_length / length - 0.5);
    const int before = (int)u;
    return (struct neighbours){{before, MIN(before + 1, table_length - 1)},
                               {(float)(1 - (u - before)), (float)(u - before)}};
}

void vision_position_taps(const struct vision *v, int patch_rows, int patch_columns, int patch,
                          int32_t ids[POSITION_TAPS], float weights[POSITION_TAPS])
{
    const struct neighbours y = neighbours_of(patch / patch_columns, patch_rows, v->table_rows);
    const struct neighbours x = neighbours_of(patch % patch_columns, patch_columns, v->table_columns);
    for (int tap = 0; tap < POSITION_TAPS; tap++) {
        ids[tap] = y.index[tap / 2] * v->table_columns + x.index[tap % 2];
        weights[tap] = y.weight[tap / 2] * x.weight[tap % 2];
    }
}

static void embed(struct stream *s, const struct vision *v, const struct vision_batch *b)
{
    const struct tensor x = projected(s, b->patches, v->patch);
    const struct tensor position = scratch_tensor(s, x.n_rows, x.width);
    op_embed(s, .y = position, .ids = b->tap_ids, .weights = b->tap_weights, .table = v->positions);
    op_add(s, .y = x, .x = position);
    op_cache_write(s, .cache = v->stream, .x = x, .batch = &b->batch);
}

/* Gathers the tiles' rows of the stream into `x`, and returns their norm. */
static struct tensor read_stream(struct stream *s, const struct vision *v, const struct vision_batch *b,
                                 struct vision_norm norm, struct tensor *x)
{
    *x = scratch_tensor(s, b->places.n_rows, v->width);
    const struct tensor y = scratch_tensor(s, x->n_rows, x->width);
    op_copy(s, .y = *x, .x = v->stream, .rows = b->places);
    op_norm(s, .y = y, .x = *x, .gain = norm.gain, .bias = norm.bias, .eps = v->eps);
    return y;
}

static void rotate(struct stream *s, const struct vision *v, const struct vision_batch *b, struct tensor x)
{
    if (!v->frequencies)
        return;
    const struct tensor angles = scratch_tensor(s, x.n_rows, v->head_width);
    op_rope_angles(s, .angles = angles, .frequencies = v->frequencies, .gain = 1,
                   .coordinates = b->coordinates);
    op_rope(s, .x = x, .angles = angles);
}

static void write_keys(struct stream *s, const struct vision *v, const struct vision_block *w,
                       const struct vision_batch *b)
{
    struct tensor x;
    struct linear_op linear = {.x = read_stream(s, v, b, w->attention_norm, &x)};
    const struct tensor keys = linear_add(s, &linear, w->k);
    const struct tensor values = linear_add(s, &linear, w->v);
    stream_queue(s, OP_LINEAR, &linear);
    rotate(s, v, b, keys);
    op_cache_write(s, .cache = v->keys, .x = keys, .batch = &b->batch);
    op_cache_write(s, .cache = v->values, .x = values, .batch = &b->batch);
}

/* The rest of a block. Its queries are made here, so that they need not be kept. */
static void mix(struct stream *s, const struct vision *v, const struct vision_block *w,
                const struct vision_batch *b)
{
    struct tensor x;
    const struct tensor y = read_stream(s, v, b, w->attention_norm, &x);
    const struct tensor q = projected(s, y, w->q);
    rotate(s, v, b, q);
    const struct tensor heads = scratch_tensor(s, q.n_rows, q.width);
    op_attention(s, .y = heads, .q = q, .keys = v->keys, .values = v->values, .lengths = b->lengths,
                 .n_heads = v->n_heads, .n_kv_heads = v->n_heads, .scale = 1 / sqrtf((float)v->head_width),
                 .batch = &b->batch);
    const struct tensor update = projected(s, heads, w->out);

    op_norm(s, .y = y, .x = x, .update = update, .gain = w->mlp_norm.gain, .bias = w->mlp_norm.bias,
            .eps = v->eps);
    const struct tensor inner = projected(s, y, w->up);
    op_gelu(s, .x = inner, .by_tanh = true);
    op_project(s, update, inner, w->down);
    op_add(s, .y = x, .x = update);
    op_cache_write(s, .cache = v->stream, .x = x, .batch = &b->batch);
}

static void project(struct stream *s, const struct vision *v, const struct vision_batch *b)
{
    struct tensor x;
    struct tensor merged = tensor_join_rows(read_stream(s, v, b, v->final_norm, &x), vision_merged(v));
    if (v->hidden.matrix) {
        merged = projected(s, merged, v->hidden);
        op_gelu(s, .x = merged);
    }
    const struct tensor features = projected(s, merged, v->output);
    if (v->output_gain)
        op_norm(s, .y = features, .x = features, .gain = v->output_gain, .eps = v->projector_eps);
    op_cache_write(s, .cache = v->features, .x = features, .batch = &b->batch);
}

void vision_run(struct stream *s, const struct vision *v, int stage, const struct vision_batch *b)
{
    const size_t mark = scratch_mark(s);
    switch (vision_stage_kind(v, stage)) {
    case STAGE_EMBED:
        embed(s, v, b);
        break;
    case STAGE_KEYS:
        write_keys(s, v, &v->blocks[(stage - 1) / 2], b);
        break;
    case STAGE_MIX:
        mix(s, v, &v->blocks[(stage - 1) / 2], b);
        break;
    case STAGE_PROJECT:
        project(s, v, b);
        break;
    }
    scratch_release(s, mark);
}
