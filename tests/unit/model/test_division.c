#include "base/alloc.h"
#include "support/check.h"
#include "support/rig.h"
#include "support/tiny.h"

/* What several ranks have is counted by the first of them. `theirs` is the part of the rank before. */
static uint64_t count_own(const struct weight_entry *e, const struct place *p, struct window theirs)
{
    struct window own = e->held;
    if (!e->spec.n_experts &&
        (p->data.index > 0 || (e->owner == OWNER_BOTH_ENDS && !place_is_first_stage(p))))
        return 0;
    struct share *cut = e->spec.inputs.rule ? &own.inputs : &own.outputs;
    const struct share taken = e->spec.inputs.rule ? theirs.inputs : theirs.outputs;
    if (!e->spec.n_experts && p->tensor.index > 0 && theirs.matrices.first == own.matrices.first)
        cut->n += cut->first - taken.first - taken.n;
    return (uint64_t)own.matrices.n * own.outputs.n * own.inputs.n;
}

static void check_owners(struct model *m, const struct layout *layout)
{
    struct error err;
    assert_ok(model_divide(m, layout, 0, &err), &err);
    uint64_t *n_counted = xcalloc(m->weights.count, sizeof *n_counted);
    struct window *before = xcalloc(m->weights.count, sizeof *before);
    for (int rank = 0; rank < layout_ranks(&m->layout); rank++) {
        model_take_place(m, rank);
        assert_true(m->place.layers.n > 0);
        for (size_t i = 0; i < m->weights.count; i++) {
            const struct weight_entry *e = &m->weights.entries[i];
            n_counted[i] += count_own(e, &m->place, before[i]);
            before[i] = e->held;
            if (share_has(m->place.layers, e->owner))
                assert_true(e->held.matrices.n > 0 && e->held.outputs.n > 0 && e->held.inputs.n > 0);
            else if (e->owner >= 0)
                assert_int_equal(e->held.matrices.n, 0);
        }
    }
    for (size_t i = 0; i < m->weights.count; i++) {
        const struct weight *w = &m->weights.entries[i].shape;
        assert_int_equal(n_counted[i], (uint64_t)w->count * w->n_outputs * w->n_inputs);
    }
    free(before);
    free(n_counted);
}

static void every_value_has_an_owner_and_every_rank_has_work(void **state)
{
    (void)state;
    struct model *m = tiny_open();
    struct layout l = ONE_RANK;
    for (l.tp = 1; l.tp <= 4; l.tp++)
        for (l.pp = 1; l.pp <= m->n_layers; l.pp++)
            for (l.dp = 1; l.dp <= 4; l.dp++)
                for (l.ep = 1; l.ep <= 16; l.ep++)
                    for (l.cp = 1; l.cp <= l.tp; l.cp++)
                        if (l.tp % l.cp == 0 && l.tp * l.dp % l.ep == 0)
                            check_owners(m, &l);
    model_close(m);
}

/* Against the same rows and columns of the whole weight. */
static void check_values(const struct weight_entry *e)
{
    struct error err;
    struct weight_entry whole = *e;
    whole.held = (struct window){{0, e->shape.count}, {0, e->shape.n_outputs}, {0, e->shape.n_inputs}};
    const size_t n = (size_t)e->shape.n_inputs;
    const size_t bits = e->shape.type == DTYPE_U8 ? 4 : 8 * dtype_bytes(e->shape.type);
    uint8_t *own = xcalloc(2 * n, sizeof(float));
    uint8_t *all = own + n * sizeof(float);
    const struct share columns = e->held.inputs;
    for (int matrix = 0; matrix < e->held.matrices.n; matrix++) {
        for (int row = 0; row < e->held.outputs.n; row += e->shape.use == WEIGHT_VECTOR ? 1 : 7) {
            assert_ok(weight_entry_read(e, &(struct weight_rows){matrix, row, 1, own, own + n}, &err), &err);
            const struct weight_rows same = {e->held.matrices.first + matrix, e->held.outputs.first + row, 1,
                                             all, all + n};
            assert_ok(weight_entry_read(&whole, &same, &err), &err);
            assert_memory_equal(own, all + columns.first * bits / 8, columns.n * bits / 8);
            if (e->shape.type == DTYPE_U8)
                assert_memory_equal(own + n, all + n + columns.first / MXFP4_RUN, columns.n / MXFP4_RUN);
        }
    }
    free(own);
}

static uint64_t checksum_under(struct model *m, struct layout layout)
{
    struct error err;
    assert_ok(model_divide(m, &layout, 0, &err), &err);
    struct rig rig = rig_open((struct device_options){PRECISION_EXACT, QUANTIZE_NONE, .n_threads = 1});
    for (int rank = 0; rank < layout_ranks(&layout); rank++) {
        const uint64_t size_bytes = model_take_place(m, rank);
        assert_ok(weights_load(&m->weights, rig.backend, &err), &err);
        assert_int_equal(m->weights.read_bytes, size_bytes);
        for (size_t i = 0; i < m->weights.count; i++)
            check_values(&m->weights.entries[i]);
    }
    rig_close(&rig);
    uint64_t sum;
    assert_ok(weights_checksum(&m->weights, &sum, &err), &err);
    return sum;
}

static void the_ranks_read_the_same_values_under_any_layout(void **state)
{
    (void)state;
    const struct layout layouts[] = {{.tp = 3, .pp = 1, .ep = 3, .dp = 1, .cp = 1},
                                     {.tp = 4, .pp = 2, .ep = 1, .dp = 1, .cp = 2},
                                     {.tp = 2, .pp = 3, .ep = 2, .dp = 2, .cp = 2}};
    uint64_t wholes[2];
    for (int is_random = 0; is_random < 2; is_random++) {
        struct error err;
        struct model *m = model_open(TEST_DATA "/tiny-k31",
                                     (struct model_options){is_random, true, .quantized = false}, &err);
        assert_ok(m, &err);
        wholes[is_random] = checksum_under(m, ONE_RANK);
        for (size_t i = 0; i < COUNT_OF(layouts); i++)
            assert_int_equal(checksum_under(m, layouts[i]), wholes[is_random]);
        model_close(m);
    }
    assert_int_not_equal(wholes[0], wholes[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_value_has_an_owner_and_every_rank_has_work),
                                       cmocka_unit_test(the_ranks_read_the_same_values_under_any_layout)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
