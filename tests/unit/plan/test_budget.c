/* These hold however spare memory is divided between pages and slots. */
#include "backend/cpu/cpu.h"
#include "base/alloc.h"
#include "base/units.h"
#include "support/check.h"
#include "support/tiny.h"

enum { RESERVED_BYTES = 1 << 20, CONTEXT_TOKENS = 5000, STEP_TOKENS = 300, N_SEQUENCES = 40 };

struct fixture {
    struct model *model;
    struct device *device;
    struct budget budget;
    struct error err;
};

static int set_up(void **state)
{
    struct fixture *f = *state = xcalloc(1, sizeof *f);
    f->model = tiny_open();
    f->device =
        cpu_device_new((struct device_options){PRECISION_FAST, QUANTIZE_NONE, .n_threads = 2}, &f->err);
    assert_ok(f->device, &f->err);
    return 0;
}

static int tear_down(void **state)
{
    struct fixture *f = *state;
    model_close(f->model);
    free(f->device);
    free(f);
    return 0;
}

static bool plan(struct fixture *f, uint64_t memory_bytes)
{
    const struct budget_wishes wishes = {.memory_bytes = memory_bytes,
                                         .reserved_bytes = RESERVED_BYTES,
                                         .context_tokens = CONTEXT_TOKENS,
                                         .step_tokens = STEP_TOKENS,
                                         .n_sequences = N_SEQUENCES};
    return budget_plan(&f->budget, f->model, f->device, wishes, &f->err);
}

static uint64_t least_memory(struct fixture *f)
{
    uint64_t enough = 1 << 30;
    for (uint64_t too_little = 0; enough - too_little > 1;) {
        const uint64_t middle = (too_little + enough) / 2;
        *(plan(f, middle) ? &enough : &too_little) = middle;
    }
    return enough;
}

static void a_plan_stays_within_its_memory_and_its_wishes(void **state)
{
    struct fixture *f = *state;
    const struct budget *b = &f->budget;
    const uint64_t least = least_memory(f);
    for (uint64_t extra = 0; extra < 1ULL << 44; extra += extra / 3 + 20000) {
        assert_ok(plan(f, least + extra), &f->err);
        assert_true(b->fullest.working_bytes >= b->fullest.stream.scratch_bytes +
                                                    b->fullest.stream.workspace_bytes +
                                                    b->step.n_outputs * sizeof(float[TINY_VOCAB]));
        assert_true(RESERVED_BYTES + b->fullest.weight_bytes + b->fullest.working_bytes +
                        b->n_pages * b->page_bytes + b->n_slots * b->slot_bytes <=
                    least + extra);
        assert_in_range(b->n_pages, 1, INT32_MAX / PAGE_TOKENS);
        assert_in_range(b->context_tokens, 1, MIN(CONTEXT_TOKENS, b->n_pages * PAGE_TOKENS));
        assert_in_range(b->step.n_rows, 1, STEP_TOKENS);
        assert_in_range(b->step.n_sequences, 1, MIN(N_SEQUENCES, b->n_slots));
        assert_true(b->step.n_outputs >= b->step.n_sequences);
        assert_true(b->step.n_pages >= CEIL_DIV(b->context_tokens, PAGE_TOKENS));
    }
}

static void ample_memory_grants_every_wish(void **state)
{
    struct fixture *f = *state;
    assert_ok(plan(f, 4ULL << 30), &f->err);
    assert_int_equal(f->budget.context_tokens, CONTEXT_TOKENS);
    assert_int_equal(f->budget.step.n_rows, STEP_TOKENS);
    assert_int_equal(f->budget.step.n_sequences, N_SEQUENCES);
}

/* Three layers keep a latent, its shared channels, an index key and its scale. Six keep four heads' states,
 * and three past rows of q, k and v. */
static void pages_and_slots_have_the_sizes_that_the_config_implies(void **state)
{
    struct fixture *f = *state;
    assert_ok(plan(f, 1 << 30), &f->err);
    assert_int_equal(f->budget.page_bytes, sizeof(uint16_t[3][PAGE_TOKENS][64 + 16 + 32 + 1]));
    assert_int_equal(f->budget.slot_bytes, sizeof(float[6][4 * 32 * 32 + 3 * 3 * 128]));
}

static void a_refusal_says_how_much_is_needed_and_how_much_there_is(void **state)
{
    struct fixture *f = *state;
    const uint64_t least = least_memory(f);
    const uint64_t sizes[] = {0, RESERVED_BYTES - 1, RESERVED_BYTES + 1, least - 1};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        const bool fits = plan(f, sizes[i]);
        assert_fails(fits, &f->err, format_bytes(least).text);
        assert_fails(fits, &f->err, format_bytes(sizes[i]).text);
        assert_int_equal(f->err.code, ERR_NO_ROOM);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_plan_stays_within_its_memory_and_its_wishes),
        cmocka_unit_test(ample_memory_grants_every_wish),
        cmocka_unit_test(pages_and_slots_have_the_sizes_that_the_config_implies),
        cmocka_unit_test(a_refusal_says_how_much_is_needed_and_how_much_there_is),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
