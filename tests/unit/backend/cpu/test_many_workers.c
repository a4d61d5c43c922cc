/* How K3.1 Pro's heavy operators share out their work on large machines. This file takes the pool's place,
 * and only counts tasks, so nothing is computed and no weight exists. */
#include "backend/cpu/cpu.h"
#include "backend/cpu/operators.h"
#include "base/random.h"
#include "support/check.h"

enum { HIDDEN = 7168, HEADS = 96, HEAD = 128, CHANNELS = HEADS * HEAD, LATENT = 512, SHARED_KEY = 64 };
enum { EXPERTS = 896, CHOSEN = 16, ROUTED = 3584, INNER = 3072, SELECTED = 2048, DEPTH = 32768 };

static struct {
    pool_task *latest, *by_rows;
    size_t fewest_tasks; /* in any run but those that prepare or combine rows, which are light */
} seen;

struct pool *pool_new(int n_workers, struct error *err)
{
    error_set(err, ERR_USAGE, "this test starts none of its %d workers", n_workers);
    return NULL;
}

void pool_free(struct pool *pool)
{
    (void)pool;
}

void pool_run(struct pool *pool, size_t n_tasks, pool_task *run, const void *job)
{
    (void)pool;
    (void)job;
    seen.latest = run;
    if (run != seen.by_rows)
        seen.fewest_tasks = MIN(seen.fewest_tasks, n_tasks);
}

struct trial {
    struct cpu_device *device;
    struct batch batch;
    int n_rows;
};

static struct tensor tensor_at(void *memory, enum dtype type, int n_rows, int width)
{
    return (struct tensor){memory, .stride = (size_t)width, .n_rows = n_rows, .width = width, .type = type};
}

/* Nothing reads it. */
static struct tensor rows(const struct trial *t, int width)
{
    return tensor_at(&seen, DTYPE_F32, t->n_rows, width);
}

#define MATRIX(n_outputs, n_inputs, use) \
    (&(struct weight){1, n_outputs, n_inputs, DTYPE_BF16, use, .is_experts = false})
#define EXPERT(n_outputs, n_inputs) \
    (&(struct weight){EXPERTS, n_outputs, n_inputs, DTYPE_U8, WEIGHT_MATRIX, .is_experts = true})

static void run(const struct trial *t, cpu_operator *function, const void *op)
{
    struct call call = {.device = t->device};
    function(&call, op);
    call = (struct call){t->device, (struct pool *)&seen, .workspace = xmalloc(call.used_bytes + 1),
                         .size_bytes = call.used_bytes};
    call_each_row(&call, NULL, NULL, NULL, 1, 1);
    seen.by_rows = seen.latest;
    seen.fewest_tasks = SIZE_MAX;
    function(&call, op);
    free(call.workspace);
}

static void output_projection(const struct trial *t)
{
    run(t, cpu_linear,
        &(struct linear_op){{{rows(t, HIDDEN), {.matrix = MATRIX(HIDDEN, CHANNELS, WEIGHT_MATRIX)}}},
                            rows(t, CHANNELS)});
}

static void router_and_latent(const struct trial *t)
{
    run(t, cpu_linear,
        &(struct linear_op){{{rows(t, EXPERTS), {.matrix = MATRIX(EXPERTS, HIDDEN, WEIGHT_PRECISE)}},
                             {rows(t, ROUTED), {.matrix = MATRIX(ROUTED, HIDDEN, WEIGHT_MATRIX)}}},
                            rows(t, HIDDEN)});
}

static void shared_experts(const struct trial *t)
{
    const struct projection w = {.matrix = MATRIX(2 * INNER, HIDDEN, WEIGHT_MATRIX)};
    run(t, cpu_gated_linear,
        &(struct gated_linear_op){rows(t, 2 * INNER), rows(t, HIDDEN), .gate = w, .up = w});
}

static void routed_experts(const struct trial *t)
{
    int32_t *chosen = xcalloc((size_t)t->n_rows * CHOSEN, sizeof *chosen);
    struct random random = {1};
    for (int i = 0; i < t->n_rows * CHOSEN; i++)
        chosen[i] = random_below(&random, EXPERTS / CHOSEN) * CHOSEN + i % CHOSEN;
    run(t, cpu_experts,
        &(struct experts_op){rows(t, ROUTED), rows(t, ROUTED),
                             tensor_at(chosen, DTYPE_I32, t->n_rows, CHOSEN), rows(t, CHOSEN),
                             EXPERT(INNER, ROUTED), EXPERT(INNER, ROUTED), EXPERT(ROUTED, INNER),
                             .most_rows = t->n_rows});
    free(chosen);
}

static void sparse_attention(const struct trial *t)
{
    int32_t *places = xcalloc((size_t)t->n_rows * SELECTED, sizeof *places);
    run(t, cpu_attention,
        &(struct attention_op){rows(t, HEADS * LATENT), rows(t, HEADS * (LATENT + SHARED_KEY)),
                               rows(t, LATENT + SHARED_KEY), rows(t, LATENT),
                               tensor_at(places, DTYPE_I32, t->n_rows, SELECTED), .n_heads = HEADS,
                               .n_kv_heads = 1, .batch = &t->batch});
    free(places);
}

static void convolution(const struct trial *t)
{
    run(t, cpu_short_conv,
        &(struct short_conv_op){
            .x = rows(t, CHANNELS), .taps = MATRIX(4, CHANNELS, WEIGHT_VECTOR), .batch = &t->batch});
}

static void kda(const struct trial *t)
{
    run(t, cpu_kda, &(struct kda_op){.q = rows(t, CHANNELS), .beta = rows(t, HEADS), .batch = &t->batch});
}

/* Tasks are about equal, so workers take them in rounds, of which the last may leave some idle. */
static double percent_busy(size_t n_tasks, int n_workers)
{
    const size_t n_turns = ROUND_UP(n_tasks, (size_t)n_workers);
    return 100 * (double)n_tasks / (double)n_turns;
}

static const int WORKERS[] = {64, 256};

static const struct subject {
    const char *name;
    void (*run)(const struct trial *t);
    int least_percent[2][COUNT_OF(WORKERS)]; /* for one row, and for more */
} SUBJECTS[] = {
    {"output projection", output_projection, {{80, 80}, {80, 80}}},
    {"router and latent", router_and_latent, {{70, 50}, {70, 50}}}, /* a task has 32 outputs or more */
    {"shared experts", shared_experts, {{80, 70}, {80, 70}}},
    {"routed experts", routed_experts, {{90, 90}, {90, 90}}},
    {"sparse attention", sparse_attention, {{70, 80}, {80, 80}}},
    {"convolution", convolution, {{15, 4}, {80, 70}}}, /* one row is only microseconds of work */
    {"KDA", kda, {{70, 35}, {70, 35}}},                /* a task has a whole head */
};

static void assert_workers_are_used(int n_sequences, int rows_each)
{
    struct batch_sequence *sequences = xcalloc((size_t)n_sequences, sizeof *sequences);
    for (int i = 0; i < n_sequences; i++)
        sequences[i] =
            (struct batch_sequence){.first_row = i * rows_each, .n_rows = rows_each, .position = DEPTH};
    struct trial t = {.batch.sequences =
                          tensor_at(sequences, DTYPE_I32, n_sequences, sizeof *sequences / sizeof(int32_t)),
                      .n_rows = n_sequences * rows_each};
    int n_short = 0;
    for (size_t size = 0; size < COUNT_OF(WORKERS); size++) {
        struct error err;
        t.device =
            (struct cpu_device *)cpu_device_new((struct device_options){.n_threads = WORKERS[size]}, &err);
        assert_ok(t.device, &err);
        for (const struct subject *s = SUBJECTS; s < SUBJECTS + COUNT_OF(SUBJECTS); s++) {
            s->run(&t);
            assert_int_not_equal(seen.fewest_tasks, SIZE_MAX);
            const double percent = percent_busy(seen.fewest_tasks, WORKERS[size]);
            print_message("%-18s %5zu tasks keep %3.0f%% of %3d workers busy\n", s->name, seen.fewest_tasks,
                          percent, WORKERS[size]);
            n_short += percent < s->least_percent[t.n_rows > 1][size];
        }
        free(t.device);
    }
    free(sequences);
    assert_int_equal(n_short, 0);
}

static void decode(void **state)
{
    (void)state;
    assert_workers_are_used(1, 1);
}

static void decode_of_eight(void **state)
{
    (void)state;
    assert_workers_are_used(8, 1);
}

static void prefill(void **state)
{
    (void)state;
    assert_workers_are_used(1, 512);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(decode),
        cmocka_unit_test(decode_of_eight),
        cmocka_unit_test(prefill),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
