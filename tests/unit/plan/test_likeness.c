/* The budget counts one rank and one layer of each kind. These count them all. */
#include "backend/ascend/ascend.h"
#include "backend/count/count.h"
#include "backend/cpu/cpu.h"
#include "base/alloc.h"
#include "support/check.h"
#include "support/tiny.h"

static const struct layout layouts[] = {
    {.tp = 1, .pp = 1, .ep = 1, .dp = 1, .cp = 1}, {.tp = 3, .pp = 2, .ep = 3, .dp = 2, .cp = 1},
    {.tp = 4, .pp = 1, .ep = 2, .dp = 3, .cp = 2}, {.tp = 3, .pp = 3, .ep = 1, .dp = 1, .cp = 3},
    {.tp = 1, .pp = 2, .ep = 5, .dp = 5, .cp = 1},
};

static struct stream_sizes count_every_layer(const struct budget *b, struct model *m,
                                             const struct device *device)
{
    struct backend *counter = count_backend_new(device);
    struct step_tensors tensors = {0};
    struct error err;
    assert_ok(weights_load(&m->weights, counter, &err) && budget_allocate(b, m, counter, &tensors, &err),
              &err);
    struct stream s = count_stream(counter);
    model_forward(&s, m, &tensors.batch, tensors.ids);
    backend_close(counter);
    return s.peak;
}

static void check_device(struct device *device)
{
    struct model *m = tiny_open();
    bool has_twins = false;
    for (size_t i = 0; i < COUNT_OF(layouts); i++) {
        struct rank_ledger ledger = {0};
        const struct budget_wishes wishes = {.memory_bytes = (uint64_t)1 << 34,
                                             .context_tokens = 1000,
                                             .step_tokens = 96,
                                             .n_sequences = 3,
                                             .ledger = &ledger};
        struct budget b;
        struct error err;
        assert_ok(model_divide(m, &layouts[i], 0, &err) && budget_plan(&b, m, device, wishes, &err), &err);
        has_twins |= ledger.kinds.count < layout_ranks(&b.layout);
        for (int rank = 0; rank < layout_ranks(&b.layout); rank++) {
            const struct ledger_row *row = &ledger.rows[ledger.kinds.of_rank[rank]];
            model_take_place(m, rank);
            const struct rank_needs own = budget_measure(&b, m, device);
            const struct stream_sizes whole = count_every_layer(&b, m, device);
            assert_int_equal(row->needs.weight_bytes, own.weight_bytes);
            assert_int_equal(row->needs.working_bytes, own.working_bytes);
            assert_int_equal(row->needs.stream.scratch_bytes, whole.scratch_bytes);
            assert_int_equal(row->needs.stream.workspace_bytes, whole.workspace_bytes);
            assert_int_equal(row->costs[COST_SNAPSHOT], budget_slot_bytes(m, device, &m->place));
        }
        ledger_free(&ledger);
    }
    assert_true(has_twins);
    model_close(m);
    device_free(device);
}

static void a_kind_of_rank_has_each_members_needs_on_a_cpu(void **state)
{
    (void)state;
    struct error err;
    struct device *device = cpu_device_new((struct device_options){.n_threads = 2}, &err);
    assert_ok(device, &err);
    check_device(device);
}

static void a_kind_of_rank_has_each_members_needs_on_an_npu(void **state)
{
    (void)state;
    const struct ascend_facts facts = {CHIP_A3, .version = 90200, .free_bytes = (uint64_t)1 << 36,
                                       .present = ~0U};
    check_device(
        ascend_device_describe((struct device_options){.n_threads = 1, .kind = DEVICE_ASCEND}, facts));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_kind_of_rank_has_each_members_needs_on_a_cpu),
        cmocka_unit_test(a_kind_of_rank_has_each_members_needs_on_an_npu),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
