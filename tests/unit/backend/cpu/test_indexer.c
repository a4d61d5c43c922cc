/* Two heads read a key's two channels, with the weights 1 and -1. A key holds a score and its opposite, so
 * whichever is positive passes the ReLU, and the operator computes an exact multiple of that score. */
#include <float.h>
#include <math.h>

#include "base/alloc.h"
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
    assert_in_range(rig.stream.sizes.workspace_bytes, 1, 8 << 20);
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

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(prefill_selects_from_each_rows_own_past),
        cmocka_unit_test(decode_selects_only_beyond_k_positions),
        cmocka_unit_test(a_million_keys_are_shared_among_threads_in_little_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
