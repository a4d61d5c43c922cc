/* Top-k and attention over pages that are spread over ranks. A key is a score and its opposite, as in the
 * indexer's own test; what a rank does not have, or has not been given yet, is NaN. */
#include <float.h>
#include <math.h>

#include "base/alloc.h"
#include "support/check.h"
#include "support/scores.h"
#include "support/threads.h"

enum { N_ROWS = 9, N_HEADS = 5, MAX_K = 200 };

struct trial {
    int n_ranks, n, k, n_rows; /* the rows are the last of the n positions */
    float *scores;
    int32_t selections[MAX_THREAD_RANKS][N_ROWS * MAX_K];
    float attended[MAX_THREAD_RANKS][N_ROWS * N_HEADS];
};

static float value_at(int position)
{
    return sinf((float)position);
}

static float head_query(int head)
{
    return (float)(head * head * 10 -
                   20); /* some so large that one rank's weight vanishes beside another's */
}

static struct tensor store(struct rig *rig, const struct trial *t, struct rank_group context, int n_pages,
                           bool as_index)
{
    float(*rows)[2] = xcalloc((size_t)n_pages * PAGE_TOKENS, sizeof *rows);
    for (int place = 0; place < n_pages * PAGE_TOKENS; place++) {
        const int position =
            (place / PAGE_TOKENS * context.size + context.index) * PAGE_TOKENS + place % PAGE_TOKENS;
        rows[place][0] = position >= t->n ? NAN
                         : as_index       ? fmaxf(-FLT_MAX, fminf(t->scores[position], FLT_MAX))
                                          : value_at(position);
        rows[place][1] = -rows[place][0];
    }
    const struct tensor cache = rig_tensor(rig, DTYPE_F32, n_pages * PAGE_TOKENS, 2, rows);
    free(rows);
    return cache;
}

static void select_and_attend(struct thread_rank *self)
{
    struct trial *t = self->context;
    struct rig *rig = &self->rig;
    const struct rank_group context = {0, 1, t->n_ranks, self->rank};
    const int32_t pages[] = {0, 1, 2, 3, 4, 5, 6, 7};
    const struct batch_sequence sequence = {.n_rows = t->n_rows, .position = t->n - t->n_rows};
    const struct batch batch = {
        .sequences = rig_tensor(rig, DTYPE_I32, 1, sizeof sequence / sizeof(int32_t), &sequence),
        .pages = rig_tensor(rig, DTYPE_I32, 1, COUNT_OF(pages), pages),
        .context = context};
    const struct share heads = own_share((struct split){N_HEADS, 1}, context);
    float queries[N_ROWS][4];
    float weights[N_ROWS][2];
    float q[N_ROWS * N_HEADS];
    for (int row = 0; row < N_ROWS; row++) {
        memcpy(queries[row], (float[]){2, 0, 0, 2}, sizeof queries[row]);
        memcpy(weights[row], (float[]){1, -1}, sizeof weights[row]);
        for (int head = 0; head < heads.n; head++)
            q[row * heads.n + head] = head_query(heads.first + head);
    }
    const struct tensor selection = rig_tensor(rig, DTYPE_I32, t->n_rows, t->k, NULL);
    op_index_topk(&rig->stream, .selection = selection,
                  .queries = rig_tensor(rig, DTYPE_F32, t->n_rows, 4, queries),
                  .weights = rig_tensor(rig, DTYPE_F32, t->n_rows, 2, weights),
                  .keys = store(rig, t, context, COUNT_OF(pages), true), .batch = &batch);
    const struct tensor cache = tensor_columns(store(rig, t, context, COUNT_OF(pages), false), 0, 1);
    const struct tensor y = rig_tensor(rig, DTYPE_F32, t->n_rows, heads.n, NULL);
    op_attention(&rig->stream, .y = y, .q = rig_tensor(rig, DTYPE_F32, t->n_rows, heads.n, q), .keys = cache,
                 .values = cache, .selection = selection, .n_heads = N_HEADS, .n_kv_heads = 1, .scale = 1,
                 .batch = &batch);
    rig_read(rig, t->selections[self->rank], selection);
    rig_read(rig, t->attended[self->rank], y);
}

static int compare_positions(const void *a, const void *b)
{
    return *(const int32_t *)a - *(const int32_t *)b;
}

/* Returns their number. */
static int gather_positions(int32_t *positions, const struct trial *t, int row)
{
    const int n_visible = t->n - t->n_rows + row + 1;
    int count = 0;
    for (; n_visible <= t->k && count < n_visible; count++)
        positions[count] = count;
    for (int rank = 0; n_visible > t->k && rank < t->n_ranks; rank++) {
        const int32_t *own = t->selections[rank] + (size_t)row * t->k;
        for (int i = 0; i < t->k && own[i] >= 0; i++)
            positions[count++] =
                (own[i] / PAGE_TOKENS * t->n_ranks + rank) * PAGE_TOKENS + own[i] % PAGE_TOKENS;
    }
    qsort(positions, (size_t)count, sizeof *positions, compare_positions);
    assert_int_equal(count, MIN(n_visible, t->k));
    if (n_visible > t->k)
        assert_best(positions, t->k, t->scores, n_visible);
    return count;
}

static double attend_to(const int32_t *positions, int count, int head)
{
    double sum = 0;
    double weighted = 0;
    for (int i = 0; i < count; i++) {
        const double weight = exp((double)head_query(head) * value_at(positions[i]));
        sum += weight;
        weighted += weight * value_at(positions[i]);
    }
    return weighted / sum;
}

static void check(int n_ranks, enum score_kind kind, int n, int k)
{
    struct trial *t = xmalloc(sizeof *t);
    *t = (struct trial){n_ranks, n, k, MIN(n, N_ROWS), .scores = scores_new(kind, n)};
    run_on_ranks(n_ranks, select_and_attend, t);
    for (int row = 0; row < t->n_rows; row++) {
        int32_t positions[MAX_THREAD_RANKS * MAX_K];
        const int count = gather_positions(positions, t, row);
        for (int rank = 0; rank < n_ranks; rank++) {
            const struct share heads = share_of((struct split){N_HEADS, 1}, n_ranks, rank);
            for (int head = 0; head < heads.n; head++)
                assert_close(t->attended[rank][row * heads.n + head],
                             attend_to(positions, count, heads.first + head), 1e-4);
        }
    }
    free(t->scores);
    free(t);
}

static void the_ranks_together_choose_what_one_would(void **state)
{
    (void)state;
    for (enum score_kind kind = 0; kind < SCORE_KINDS; kind++) {
        check(2, kind, 900, 16);
        check(3, kind, 389, MAX_K); /* no rank has k keys */
        check(5, kind, 1000, 70);
    }
}

static void ranks_without_keys_change_nothing(void **state)
{
    (void)state;
    const int lengths[] = {1, 3, 17, 64, 68, 130};
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        check(4, SCORES_EQUAL, lengths[i], 16);
        check(4, SCORES_RISING, lengths[i], 2);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_ranks_together_choose_what_one_would),
                                       cmocka_unit_test(ranks_without_keys_change_nothing)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
