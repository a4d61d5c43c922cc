/* Two heads read a key's two channels, with the weights 1 and -1. A key holds a score and its opposite, so
 * whichever is positive passes the ReLU, and the operator computes an exact multiple of that score. */
#include <float.h>
#include <math.h>

#include "base/alloc.h"
#include "base/random.h"
#include "support/check.h"
#include "support/rig.h"
#include "support/scores.h"

enum { MAX_ROWS = 160, UNWRITTEN = -1 };

/* An infinite score is stored as the largest float, which this makes overflow. */
static const float QUERY = 2;

/* The pages lie in reverse order, and what follows the last key is NaN. */
static struct tensor store_keys(struct rig *rig, struct batch *batch, const float *scores, int n)
{
    const int n_pages = CEIL_DIV(n, PAGE_TOKENS);
    int32_t *pages = xcalloc((size_t)n_pages, sizeof *pages);
    float(*keys)[2] = xcalloc((size_t)n_pages * PAGE_TOKENS, sizeof *keys);
    for (int i = 0; i < n_pages * PAGE_TOKENS; i++) {
        const int page = pages[i / PAGE_TOKENS] = n_pages - 1 - i / PAGE_TOKENS;
        float *key = keys[page * PAGE_TOKENS + i % PAGE_TOKENS];
        key[0] = i >= n ? NAN : fmaxf(-FLT_MAX, fminf(scores[i], FLT_MAX));
        key[1] = -key[0];
    }
    batch->pages = rig_tensor(rig, DTYPE_I32, 1, n_pages, pages);
    const struct tensor cache = rig_tensor(rig, DTYPE_F32, n_pages * PAGE_TOKENS, 2, keys);
    free(keys);
    free(pages);
    return cache;
}

/* The sequences all read one history of n scores. */
static void check_selection(int n_threads, enum score_kind kind, int n, int k,
                            const struct batch_sequence *sequences, int n_sequences)
{
    struct rig rig =
        rig_open((struct device_options){PRECISION_EXACT, QUANTIZE_NONE, .n_threads = n_threads});
    const int n_rows = sequences[n_sequences - 1].first_row + sequences[n_sequences - 1].n_rows;
    float queries[MAX_ROWS][4];
    float weights[MAX_ROWS][2];
    for (int row = 0; row < n_rows; row++) {
        memcpy(queries[row], (float[]){QUERY, 0, 0, QUERY}, sizeof queries[row]);
        memcpy(weights[row], (float[]){1, -1}, sizeof weights[row]);
    }
    float *scores = scores_new(kind, n);
    int32_t *chosen = xcalloc((size_t)n_rows * k, sizeof *chosen);
    memset(chosen, UNWRITTEN, (size_t)n_rows * k * sizeof *chosen);
    struct batch batch = {.sequences = rig_tensor(&rig, DTYPE_I32, n_sequences,
                                                  sizeof *sequences / sizeof(int32_t), sequences)};
    const struct index_topk_op op = {.selection = rig_tensor(&rig, DTYPE_I32, n_rows, k, chosen),
                                     .queries = rig_tensor(&rig, DTYPE_F32, n_rows, 4, queries),
                                     .weights = rig_tensor(&rig, DTYPE_F32, n_rows, 2, weights),
                                     .keys = store_keys(&rig, &batch, scores, n),
                                     .batch = &batch};
    /* It must make do with the memory that it asks for. */
    rig.stream.sizes.workspace_bytes = rig.device->workspace_bytes(rig.device, OP_INDEX_TOPK, &op);
    assert_in_range(rig.stream.sizes.workspace_bytes, 1, MAX(8, n_threads) << 20);
    stream_queue(&rig.stream, OP_INDEX_TOPK, &op);
    rig_read(&rig, chosen, op.selection);

    for (const struct batch_sequence *s = sequences; s < sequences + n_sequences; s++) {
        for (int i = 0; i < s->n_rows; i++) {
            const int32_t *row = chosen + (size_t)(s->first_row + i) * k;
            const int n_visible = s->position + i + 1;
            if (n_visible <= k)
                assert_int_equal(row[0], UNWRITTEN);
            else
                assert_best(row, k, scores, n_visible);
        }
    }
    free(chosen);
    free(scores);
    rig_close(&rig);
}

static void prefill_selects_from_each_rows_own_past(void **state)
{
    (void)state;
    const struct batch_sequence ragged[] = {{.n_rows = 140},
                                            {.first_row = 140, .n_rows = 13, .position = 4987}};
    for (enum score_kind kind = 0; kind < SCORE_KINDS; kind++) {
        check_selection(1, kind, 5000, 16, ragged, 2);
        check_selection(3, kind, 5000, 70, ragged, 2);
    }
}

static void decode_selects_only_beyond_k_positions(void **state)
{
    (void)state;
    enum { K = 64 };
    for (enum score_kind kind = 0; kind < SCORE_KINDS; kind++)
        for (int n = K - 1; n <= K + 1; n++)
            check_selection(3, kind, n, K, &(struct batch_sequence){.n_rows = 1, .position = n - 1}, 1);
}

static void a_million_keys_are_shared_among_threads_in_little_memory(void **state)
{
    (void)state;
    enum { N = 1 << 20 };
    const enum score_kind kinds[] = {SCORES_EQUAL, SCORES_CLUSTERED, SCORES_INFINITE};
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        check_selection(3, kinds[i], N, 2048, &(struct batch_sequence){.n_rows = 1, .position = N - 1}, 1);
}

static void many_workers_merge_their_ranges_in_rounds(void **state)
{
    (void)state;
    const struct batch_sequence two[] = {{.n_rows = 1, .position = 19999},
                                         {.first_row = 1, .n_rows = 3, .position = 700}};
    for (enum score_kind kind = 0; kind < SCORE_KINDS; kind++)
        check_selection(70, kind, 20000, 48, two, 2);
}

enum { N_KEYS = 11 * PAGE_TOKENS, N_ROWS = 19, TOP_K = 40, N_HEADS = 7, WIDTH = 44 };

struct history {
    float keys[N_KEYS][WIDTH], queries[N_ROWS][N_HEADS][WIDTH], weights[N_ROWS][N_HEADS];
    int32_t chosen[N_ROWS][TOP_K];
};

/* The keys reach the cache as a model's do. */
static void select_in_type(struct history *h, enum cache_choice cache, enum precision precision)
{
    struct rig rig = rig_open((struct device_options){precision, .n_threads = 3, .cache = cache});
    const int32_t pages[] = {3, 1, 4, 0, 5, 9, 2, 6, 8, 7, 10};
    const struct tensor scales = rig_tensor(&rig, DTYPE_BF16, N_KEYS, 1, NULL);
    struct tensor keys = rig_tensor(&rig, rig.device->index_type, N_KEYS, WIDTH, NULL);
    keys.scales = dtype_is_scaled(keys.type) ? &scales : NULL;
    const int n_words = sizeof(struct batch_sequence) / sizeof(int32_t);
    struct batch batch = {
        .sequences = rig_tensor(&rig, DTYPE_I32, 1, n_words, &(struct batch_sequence){.n_rows = N_KEYS}),
        .pages = rig_tensor(&rig, DTYPE_I32, 1, COUNT_OF(pages), pages)};
    op_cache_write(&rig.stream, .cache = keys, .x = rig_tensor(&rig, DTYPE_F32, N_KEYS, WIDTH, h->keys),
                   .batch = &batch);
    batch.sequences = rig_tensor(&rig, DTYPE_I32, 1, n_words,
                                 &(struct batch_sequence){.n_rows = N_ROWS, .position = N_KEYS - N_ROWS});
    const struct tensor selection = rig_tensor(&rig, DTYPE_I32, N_ROWS, TOP_K, NULL);
    op_index_topk(&rig.stream, .selection = selection,
                  .queries = rig_tensor(&rig, DTYPE_F32, N_ROWS, N_HEADS * WIDTH, h->queries),
                  .weights = rig_tensor(&rig, DTYPE_F32, N_ROWS, N_HEADS, h->weights), .keys = keys,
                  .batch = &batch);
    rig_read(&rig, h->chosen, selection);
    rig_close(&rig);
}

/* By how much the best key that a row left out beats the worst that it chose. */
static double regret(const struct history *h, int row)
{
    double worst_in = INFINITY;
    double best_out = -INFINITY;
    int n_met = 0;
    for (int key = 0; key <= N_KEYS - N_ROWS + row; key++) {
        double score = 0;
        for (int head = 0; head < N_HEADS; head++) {
            double product = 0;
            for (int i = 0; i < WIDTH; i++)
                product += (double)h->queries[row][head][i] * h->keys[key][i];
            score += h->weights[row][head] * fmax(0, product);
        }
        if (n_met < TOP_K && h->chosen[row][n_met] == key) {
            n_met++;
            worst_in = fmin(worst_in, score);
        } else {
            best_out = fmax(best_out, score);
        }
    }
    assert_int_equal(n_met, TOP_K);
    return best_out - worst_in;
}

/* Scores spread over several units. Keys and heads differ in length, so every scale matters. */
static void narrow_keys_err_only_among_near_ties(void **state)
{
    (void)state;
    struct history *h = xcalloc(1, sizeof *h);
    struct random random = {1};
    for (int i = 0; i < N_KEYS * WIDTH; i++)
        h->keys[i / WIDTH][i % WIDTH] = random_signed(&random) * (1 + (float)(i / WIDTH % 5) / 4);
    for (int i = 0; i < N_ROWS * N_HEADS; i++) {
        h->weights[i / N_HEADS][i % N_HEADS] = random_signed(&random);
        for (int at = 0; at < WIDTH; at++)
            h->queries[i / N_HEADS][i % N_HEADS][at] = random_signed(&random) / (float)(1 + i % 3);
    }
    const double limits[] = {[CACHE_AUTO] = 0.002, [CACHE_BF16] = 0.04, [CACHE_INT8] = 0.08};
    for (enum cache_choice cache = CACHE_AUTO; cache <= CACHE_INT8; cache++) {
        for (enum precision precision = PRECISION_FAST; precision <= PRECISION_EXACT; precision++) {
            select_in_type(h, cache, precision);
            for (int row = 0; row < N_ROWS; row++)
                assert_true(regret(h, row) <= limits[cache]);
        }
    }
    free(h);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(prefill_selects_from_each_rows_own_past),
        cmocka_unit_test(decode_selects_only_beyond_k_positions),
        cmocka_unit_test(a_million_keys_are_shared_among_threads_in_little_memory),
        cmocka_unit_test(many_workers_merge_their_ranges_in_rounds),
        cmocka_unit_test(narrow_keys_err_only_among_near_ties),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
