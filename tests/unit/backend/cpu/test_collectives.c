#include "backend/count/count.h"
#include "base/alloc.h"
#include "base/random.h"
#include "support/check.h"
#include "support/threads.h"

struct sums {
    int n_ranks, n;
    float *results[MAX_THREAD_RANKS];
    size_t sent_bytes[MAX_THREAD_RANKS];
    double counted_bytes;
};

/* Of sizes so different that any other order of adding gives other bits. */
static float term(int rank, int i)
{
    struct random r = {(uint64_t)i << 8 | (uint64_t)rank};
    const float size = (float)(1 << random_below(&r, 20));
    return size * random_signed(&r);
}

static void sum_terms(struct thread_rank *self)
{
    struct sums *s = self->context;
    float *values = s->results[self->rank] = xcalloc((size_t)s->n, sizeof *values);
    for (int i = 0; i < s->n; i++)
        values[i] = term(self->rank, i);
    const struct all_reduce_op op = {rig_tensor(&self->rig, DTYPE_F32, 1, s->n, values),
                                     {0, 1, s->n_ranks, self->rank}};
    self->rig.stream.sizes.workspace_bytes =
        self->rig.device->workspace_bytes(self->rig.device, OP_ALL_REDUCE, &op);
    stream_queue(&self->rig.stream, OP_ALL_REDUCE, &op);
    rig_read(&self->rig, values, op.x);
    s->sent_bytes[self->rank] = self->sent_bytes;
    if (self->rank > 0)
        return;
    struct backend *counter = count_backend_new(self->rig.device);
    struct stream counting = count_stream(counter);
    stream_queue(&counting, OP_ALL_REDUCE, &op);
    s->counted_bytes = count_traffic(counter).sent_bytes;
    backend_close(counter);
}

static void a_sum_has_one_order_whatever_its_size(void **state)
{
    (void)state;
    const int sizes[] = {1, 5, 4097, 100003};
    for (int n_ranks = 2; n_ranks <= 5; n_ranks++) {
        for (size_t at = 0; at < COUNT_OF(sizes); at++) {
            struct sums s = {.n_ranks = n_ranks, .n = sizes[at]};
            run_on_ranks(n_ranks, sum_terms, &s);
            for (int i = 0; i < s.n; i++) {
                float want = 0;
                for (int rank = 0; rank < n_ranks; rank++)
                    want += term(rank, i);
                for (int rank = 0; rank < n_ranks; rank++)
                    assert_close(s.results[rank][i], want, 0);
            }
            if (s.n > 100000)
                assert_close((double)s.sent_bytes[0], s.counted_bytes, 16);
            for (int rank = 0; rank < n_ranks; rank++)
                free(s.results[rank]);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_sum_has_one_order_whatever_its_size)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
