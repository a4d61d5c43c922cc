#include "backend/check/families.h"

enum { N_ROWS = 5, WIDTH = 192 };

static const struct weight *gain(struct trial *t, int width)
{
    return trial_vector(t, 1, width, 1, 0.5F);
}

static const struct weight *matrix(struct trial *t, int n_outputs, enum dtype type, enum weight_use use)
{
    return trial_matrix(t, (struct weight){1, n_outputs, WIDTH, type, .use = use});
}

void case_moves(struct trial *t)
{
    const struct tensor x = trial_noise(t, N_ROWS, WIDTH, 1);
    const struct tensor y = trial_noise(t, 3, WIDTH, 1);
    const struct tensor rows = trial_integers(t, 3, 1, (int32_t[]){4, 0, 4});
    op_copy(t->stream, .y = tensor_columns(y, 3, 50), .x = tensor_columns(x, 101, 50), .rows = rows);
    trial_keep(t, tensor_columns(y, 1, 60));
    const struct tensor pages = trial_pages(t, t->backend->device->cache_type, 2, 576, 32);
    for (const struct tensor *plane = &pages; plane; plane = plane->scales)
        op_copy(t->stream, .y = tensor_rows(*plane, 0, 9), .x = tensor_rows(*plane, PAGE_TOKENS, 9));
    trial_keep_pages(t, pages, (struct share){0, 12});
}

void case_embed(struct trial *t)
{
    const struct weight *table = matrix(t, 40, DTYPE_BF16, WEIGHT_TABLE);
    const struct tensor features = trial_noise(t, 3, WIDTH, 0.1F);
    const struct tensor ids = trial_integers(t, 6, 1, (int32_t[]){10, -3, 49, 50, 9, -1});
    const struct tensor y = trial_empty(t, 6, WIDTH);
    op_embed(t->stream, .y = y, .ids = ids, .table = table, .first_id = 10, .features = features);
    trial_keep(t, y);
    const struct tensor taps = trial_integers(t, 2, 4, (int32_t[]){0, 1, 39, 39, 7, 6, 5, 4});
    const struct tensor weights = trial_noise(t, 2, 4, 1);
    op_embed(t->stream, .y = tensor_rows(y, 0, 2), .ids = taps, .table = table, .weights = weights);
    trial_keep(t, y);
}

void case_gates(struct trial *t)
{
    const struct tensor y = trial_noise(t, N_ROWS, WIDTH, 3);
    const struct tensor x = trial_noise(t, N_ROWS, WIDTH, 3);
    op_add(t->stream, .y = y, .x = x);
    op_sigmoid_gate(t->stream, .y = y, .gate = x);
    op_gelu(t->stream, .x = y);
    op_gelu(t->stream, .x = x, .by_tanh = true);
    trial_keep(t, y);
    trial_keep(t, x);
}

void case_norm(struct trial *t)
{
    const struct tensor x = trial_noise(t, N_ROWS, WIDTH, 2);
    const struct tensor update = trial_noise(t, N_ROWS, WIDTH, 1);
    const struct tensor y = trial_empty(t, N_ROWS, WIDTH);
    const struct weight *gains = gain(t, WIDTH);
    op_norm(t->stream, .y = y, .x = x, .update = update, .gain = gains, .eps = 1e-5F);
    trial_keep(t, y);
    trial_keep(t, x);
    op_norm(t->stream, .y = x, .x = x, .gain = gains, .bias = trial_vector(t, 1, WIDTH, 0, 1), .eps = 1e-5F);
    const struct tensor part = tensor_columns(update, 5, 64);
    op_norm(t->stream, .y = part, .x = part, .gain = gain(t, 64), .eps = 1e-6F);
    trial_keep(t, x);
    trial_keep(t, update);
}

void case_residual_mix(struct trial *t)
{
    struct residual_mix_op op = {.y = trial_empty(t, N_ROWS, WIDTH), .eps = 1e-5F};
    op.sum = trial_noise(t, N_ROWS, WIDTH, 1);
    op.update = trial_noise(t, N_ROWS, WIDTH, 1);
    op.bank = tensor_columns(trial_noise(t, N_ROWS, 4 * WIDTH, 2), 0, 3 * WIDTH);
    op.query = trial_vector(t, 1, WIDTH, 0, 0.125F);
    op.gain = gain(t, WIDTH);
    stream_queue(t->stream, OP_RESIDUAL_MIX, &op);
    trial_keep(t, op.y);
    trial_keep(t, op.sum);
}

void case_rotation(struct trial *t)
{
    const struct batch batch =
        trial_batch(t, (struct batch_sequence[]){{.n_rows = 3}, {.n_rows = 2, .position = 70000}}, 2, 1);
    const struct weight *frequencies = trial_vector(t, 1, 16, 0.5F, 0.5F);
    const struct tensor angles = trial_empty(t, N_ROWS, 32);
    const struct tensor x = trial_noise(t, N_ROWS, WIDTH, 1);
    op_rope_angles(t->stream, .angles = angles, .frequencies = frequencies, .gain = 1.25F, .batch = &batch);
    op_rope(t->stream, .x = x, .angles = angles);
    trial_keep(t, x);
    const struct tensor coordinates =
        trial_integers(t, N_ROWS, 2, (int32_t[]){0, 0, 1, 0, 9, 2, 3, 300, 4, 4});
    op_rope_angles(t->stream, .angles = angles, .frequencies = frequencies, .gain = 1,
                   .coordinates = coordinates);
    trial_keep(t, angles);
}

void case_linear(struct trial *t)
{
    const enum dtype types[] = {DTYPE_BF16, DTYPE_U8, DTYPE_F16, DTYPE_BF16};
    struct linear_op op = {.x = trial_noise(t, N_ROWS, WIDTH, 1)};
    for (int i = 0; i < 4; i++) {
        op.parts[i].y = tensor_columns(trial_empty(t, N_ROWS, 96 + i), i, 96);
        op.parts[i].w.matrix = matrix(t, 96, types[i], i == 3 ? WEIGHT_PRECISE : WEIGHT_MATRIX);
    }
    op.parts[2].w.bias = trial_vector(t, 1, 96, 0, 1);
    stream_queue(t->stream, OP_LINEAR, &op);
    for (int i = 0; i < 4; i++)
        trial_keep(t, op.parts[i].y);
}

void case_gated_linear(struct trial *t)
{
    struct gated_linear_op op = {.y = trial_empty(t, N_ROWS, 80), .activation = {4, 25}};
    op.x = trial_noise(t, N_ROWS, WIDTH, 16);
    op.gate.matrix = matrix(t, 80, DTYPE_BF16, WEIGHT_MATRIX);
    op.up.matrix = matrix(t, 80, DTYPE_BF16, WEIGHT_MATRIX);
    stream_queue(t->stream, OP_GATED_LINEAR, &op);
    trial_keep(t, op.y);
    op.activation = (struct activation){0};
    stream_queue(t->stream, OP_GATED_LINEAR, &op);
    trial_keep(t, op.y);
}

void case_head_linear(struct trial *t)
{
    const struct tensor x = tensor_columns(trial_noise(t, N_ROWS * 3, 72, 1), 0, 64);
    const struct tensor y = tensor_columns(trial_empty(t, N_ROWS * 3, 50), 0, 40);
    op_head_linear(t->stream, .y = y, .x = x,
                   .matrices = trial_matrix(t, (struct weight){3, 40, 64, .type = DTYPE_BF16}));
    trial_keep(t, y);
}
