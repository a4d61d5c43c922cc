/* The fused dispatch and combine beside the CPU's exchange, on the same inputs. The doctor has only one rank,
 * so it cannot compare them. */
#include <stdlib.h>

#include "backend/ascend/ascend.h"
#include "base/alloc.h"
#include "support/check.h"
#include "support/threads.h"

struct job {
    struct layout layout;
    struct device *device;
    struct outcome {
        bool has_run, is_fused;
        double error;
        struct error err;
    } outcomes[MAX_THREAD_RANKS];
};

static void compare(struct thread_rank *self)
{
    struct job *job = self->context;
    struct outcome *o = &job->outcomes[self->rank];
    const struct place place = layout_place(&job->layout, self->rank);
    const struct op_case *c = op_cases;
    while (!c->needs_ranks)
        c++;
    struct case_results want = {0};
    struct case_results got = {0};
    struct backend *npu = job->device->open(job->device, self->fabric, &place, &o->err);
    o->has_run = npu && case_run(c, self->rig.backend, &place, &want, &o->err) &&
                 ascend_run_case(npu, c, &place, &got, &o->err);
    if (o->has_run) {
        o->is_fused = ascend_fusions(npu) >> FUSE_DISPATCH & 1;
        o->error = case_error(&got, &want);
    }
    case_results_free(&got);
    case_results_free(&want);
    backend_close(npu);
}

static void check_layout(int tp, int dp)
{
    const struct device_options options = {.n_threads = 1, .unfused = 1U << FUSE_PROLOG, .timeout_s = 200};
    struct error err;
    struct job job = {{.tp = tp, .pp = 1, .ep = tp * dp, .dp = dp, .cp = 1},
                      .device = ascend_device_new(options, &err)};
    assert_ok(job.device, &err);
    run_on_ranks(tp * dp, compare, &job);
    device_free(job.device);
    for (int rank = 0; rank < tp * dp; rank++) {
        const struct outcome *o = &job.outcomes[rank];
        assert_ok(o->has_run, &o->err);
        assert_true(o->is_fused && o->error <= CASE_16_BITS);
    }
    assert_true(job.outcomes[0].error > CASE_32_BITS); /* or it compared nothing */
}

static void each_chip_exchanges_tokens_as_the_cpu_does(void **state)
{
    (void)state;
    static const char *const chips[] = {"Ascend910B2", "Ascend910_9382", "Ascend950DT_9582"};
    setenv("ASCEND_TOOLKIT_HOME", ASCEND_STANDIN, 1);
    for (size_t i = 0; i < COUNT_OF(chips); i++) {
        setenv("ASCEND_STANDIN_SOC", chips[i], 1);
        check_layout(2, 1);
        check_layout(1, 3);
        check_layout(2, 2);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_chip_exchanges_tokens_as_the_cpu_does)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
