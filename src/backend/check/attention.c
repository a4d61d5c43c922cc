#include <math.h>

#include "backend/check/families.h"
#include "base/alloc.h"

enum {
    LATENT = 512,
    ROW = LATENT + 64,
    N_HEADS = 3,
    N_PAGES = 5,
    TOP_K = 48,
    INDEX_HEADS = 5,
    INDEX_WIDTH = 128,
    SCALE_RUN = 32
};

/* The first has fewer keys than are selected, and under a context group of two, none on the second rank. */
static const struct batch_sequence ragged[] = {
    {.n_rows = 4, .position = 17}, {.n_rows = 1, .position = 300}, {.n_rows = 7, .position = 124}};
enum { N_SEQUENCES = COUNT_OF(ragged), N_ROWS = 12, N_SHORT_ROWS = 4 };

static struct batch ragged_batch(struct trial *t)
{
    return trial_batch(t, ragged, N_SEQUENCES, N_PAGES);
}

/* One back end plays both ranks, each with a batch and pages of its own. */
static struct batch member_batch(struct trial *t, int index)
{
    struct batch batch = ragged_batch(t);
    batch.context = (struct rank_group){0, 1, 2, index};
    return batch;
}

static struct tensor latent_pages(struct trial *t)
{
    return trial_pages(t, t->backend->device->cache_type, N_SEQUENCES * N_PAGES, ROW, SCALE_RUN);
}

static struct tensor index_pages(struct trial *t)
{
    return trial_pages(t, t->backend->device->index_type, N_SEQUENCES * N_PAGES, INDEX_WIDTH, INDEX_WIDTH);
}

/* All of it, and then the first sequence's new rows, whose errors the rest would drown. */
static void keep_written(struct trial *t, struct tensor cache)
{
    trial_keep_pages(t, cache, (struct share){0, cache.n_rows});
    trial_keep_pages(
        t, cache,
        (struct share){(N_PAGES - 1) * N_SEQUENCES * PAGE_TOKENS + ragged->position, ragged->n_rows});
}

/* Its rows are of many sizes. The first is zeros, and the next two each have a value that is not finite. */
static void check_write(struct trial *t, struct tensor cache, struct batch batch)
{
    float *x = trial_memory(t, N_ROWS, cache.width * sizeof *x);
    for (int at = cache.width; at < N_ROWS * cache.width; at++)
        x[at] = bf16_to_f32(f32_to_bf16((float)at / (float)cache.width * random_signed(&t->random)));
    x[cache.width + 5] = NAN;
    x[3 * cache.width - 2] = -INFINITY;
    op_cache_write(t->stream, .cache = cache, .x = trial_floats(t, N_ROWS, cache.width, x), .batch = &batch);
    keep_written(t, cache);
}

void case_cache_write(struct trial *t)
{
    const struct tensor latents = latent_pages(t);
    check_write(t, latents, ragged_batch(t));
    const struct tensor keys = index_pages(t);
    check_write(t, keys, member_batch(t, 0));
}

void case_prolog(struct trial *t)
{
    enum { WIDTH = 1024, Q_RANK = 1536, HEAD_WIDTH = 128 };
    const struct batch batch = ragged_batch(t);
    struct mla_prolog_op op = {
        .queries = trial_empty(t, N_ROWS, N_HEADS * ROW), .eps = 1e-6F, .batch = &batch};
    op.query_latent = trial_empty(t, N_ROWS, Q_RANK);
    op.cache = latent_pages(t);
    op.x = trial_noise(t, N_ROWS, WIDTH, 1);
    op.q_down = trial_matrix(t, (struct weight){1, Q_RANK, WIDTH, .type = DTYPE_BF16});
    op.q_gain = trial_vector(t, 1, Q_RANK, 1, 0.5F);
    op.q_up = trial_matrix(
        t, (struct weight){1, N_HEADS * (HEAD_WIDTH + ROW - LATENT), Q_RANK, .type = DTYPE_BF16});
    op.kv_down = trial_matrix(t, (struct weight){1, ROW, WIDTH, DTYPE_BF16, .use = WEIGHT_SENSITIVE});
    op.kv_gain = trial_vector(t, 1, LATENT, 1, 0.5F);
    op.absorb = trial_matrix(t, (struct weight){N_HEADS, LATENT, HEAD_WIDTH, .type = DTYPE_BF16});
    stream_queue(t->stream, OP_MLA_PROLOG, &op);
    trial_keep(t, op.queries);
    trial_keep(t, op.query_latent);
    keep_written(t, op.cache);
    t->results->are_rounded = op.cache.type != DTYPE_F32;
}

static struct index_topk_op indexer(struct trial *t, const struct batch *batch)
{
    struct index_topk_op op = {.selection = trial_integers(t, N_ROWS, TOP_K, NULL), .batch = batch};
    op.queries = trial_noise(t, N_ROWS, INDEX_HEADS * INDEX_WIDTH, 1);
    op.weights = trial_noise(t, N_ROWS, INDEX_HEADS, 1);
    op.keys = index_pages(t);
    return op;
}

static void keep_selection(struct trial *t, struct tensor selection)
{
    trial_keep_choices(t, tensor_rows(selection, N_SHORT_ROWS, N_ROWS - N_SHORT_ROWS), (struct tensor){0},
                       N_PAGES * PAGE_TOKENS);
}

void case_topk(struct trial *t)
{
    const struct batch batch = ragged_batch(t);
    const struct index_topk_op op = indexer(t, &batch);
    stream_queue(t->stream, OP_INDEX_TOPK, &op);
    keep_selection(t, op.selection);
}

void case_spread_topk(struct trial *t)
{
    const struct tensor candidates = trial_integers(t, N_ROWS, 4 * TOP_K, NULL);
    struct batch batch;
    struct index_topk_op op = indexer(t, &batch);
    const struct tensor selection = op.selection;
    for (int index = 0; index < 2; index++) {
        batch = member_batch(t, index);
        op.selection = tensor_columns(candidates, index * 2 * TOP_K, 2 * TOP_K);
        op.keys = index_pages(t);
        stream_queue(t->stream, OP_INDEX_CANDIDATES, &op);
    }
    for (batch.context.index = 0; batch.context.index < 2; batch.context.index++) {
        stream_queue(t->stream, OP_MERGE_CANDIDATES,
                     &(struct merge_candidates_op){selection, candidates, &batch});
        keep_selection(t, selection);
    }
}

static struct attention_op grouped_attention(struct trial *t, const struct batch *batch, int n_heads,
                                             enum dtype type)
{
    enum { WIDTH = 48, RUN = 16, N_KEY_HEADS = 2 };
    struct attention_op op = {.y = trial_empty(t, N_ROWS, n_heads * WIDTH),
                              .n_heads = n_heads,
                              .n_kv_heads = N_KEY_HEADS,
                              .scale = 0.5F,
                              .batch = batch};
    op.q = trial_noise(t, N_ROWS, n_heads * WIDTH, 1);
    op.keys = trial_pages(t, type, N_SEQUENCES * N_PAGES, N_KEY_HEADS * WIDTH, RUN);
    op.values = trial_pages(t, type, N_SEQUENCES * N_PAGES, N_KEY_HEADS * WIDTH, RUN);
    return op;
}

void case_dense_attention(struct trial *t)
{
    const struct batch batch = ragged_batch(t);
    struct attention_op op = grouped_attention(t, &batch, 4, t->backend->device->cache_type);
    op.heads_per_key = 3;
    op.n_skipped_heads = 1;
    stream_queue(t->stream, OP_ATTENTION, &op);
    trial_keep(t, op.y);
}

void case_picture_attention(struct trial *t)
{
    const struct batch batch = ragged_batch(t);
    struct attention_op op = grouped_attention(t, &batch, 2, t->backend->device->tower_cache_type);
    op.lengths = trial_plan(t, N_SEQUENCES, 1, (int32_t[]){70, 320, 131});
    stream_queue(t->stream, OP_ATTENTION, &op);
    trial_keep(t, op.y);
}

/* All the places that a short row sees; for the others, up to a number of them, evenly spaced. */
static struct tensor some_selection(struct trial *t, struct rank_group context, int most)
{
    int32_t *places = trial_memory(t, N_ROWS, sizeof(int32_t[TOP_K]));
    int32_t *next = places;
    for (const struct batch_sequence *s = ragged; s < ragged + N_SEQUENCES; s++) {
        for (int position = s->position; position < s->position + s->n_rows; position++) {
            const int n_seen = context_places_before(context, position + 1);
            const int stride = position < TOP_K ? 1 : MAX(1, n_seen / most);
            for (int i = 0; i < TOP_K; i++)
                *next++ = (position < TOP_K || i < most) && i * stride < n_seen ? i * stride : -1;
        }
    }
    return trial_integers(t, N_ROWS, TOP_K, places);
}

static struct attention_op latent_attention(struct trial *t, const struct batch *batch, struct tensor q,
                                            int most)
{
    struct attention_op op = {.q = q, .n_heads = N_HEADS, .n_kv_heads = 1, .scale = 0.125F, .batch = batch};
    op.keys = latent_pages(t);
    op.values = tensor_columns(op.keys, 0, LATENT);
    op.selection = some_selection(t, batch->context, most);
    return op;
}

void case_sparse_attention(struct trial *t)
{
    const struct batch batch = ragged_batch(t);
    struct attention_op op = latent_attention(t, &batch, trial_noise(t, N_ROWS, N_HEADS * ROW, 1), TOP_K);
    op.y = trial_empty(t, N_ROWS, N_HEADS * LATENT);
    stream_queue(t->stream, OP_ATTENTION, &op);
    trial_keep(t, op.y);
}

void case_spread_attention(struct trial *t)
{
    enum { PART_WIDTH = N_HEADS * (LATENT + 1) };
    const struct tensor q = trial_noise(t, N_ROWS, N_HEADS * ROW, 1);
    const struct tensor parts = trial_empty(t, N_ROWS, 2 * PART_WIDTH);
    for (int index = 0; index < 2; index++) {
        const struct batch batch = member_batch(t, index);
        struct attention_op op = latent_attention(t, &batch, q, index ? 11 : 37);
        op.y = tensor_columns(parts, index * PART_WIDTH, PART_WIDTH);
        stream_queue(t->stream, OP_PARTIAL_ATTENTION, &op);
    }
    const struct tensor y = trial_empty(t, N_ROWS, N_HEADS * LATENT);
    stream_queue(t->stream, OP_MERGE_ATTENTION, &(struct merge_attention_op){y, parts, N_HEADS});
    trial_keep(t, y);
}
