/* However a text is batched, cut and placed, its logits must be the bits that it gets when it is alone, in
 * one step, on a new runner with one thread. */
#include "backend/cpu/cpu.h"
#include "base/alloc.h"
#include "engine/runner.h"
#include "support/check.h"
#include "support/tiny.h"

enum { N_TEXTS = 3, TEXT_PAGES = 3, TEXT_TOKENS = 2 * PAGE_TOKENS + 5, STEP_TOKENS = 256 };
enum { LONG_PAGES = 8, LONG_TOKENS = LONG_PAGES * PAGE_TOKENS, N_PAGES = 2 * LONG_PAGES, N_SLOTS = 6 };

struct fixture {
    struct model *model;
    struct device *device;
    struct budget budget;
    struct runner *runner;
    struct step *step;
    const struct sequence *latest; /* in the step */
    float logits[STEP_TOKENS][TINY_VOCAB];
    const float *wanted[STEP_TOKENS]; /* for each output of the step */
    struct text {
        int32_t ids[TEXT_TOKENS];
        float logits[TEXT_TOKENS][TINY_VOCAB];
    } texts[N_TEXTS];
};

struct sequence {
    const struct text *text;
    int32_t slot, pages[TEXT_PAGES];
    int position;
};

/* The index of a page or a slot that starts beyond 4 GiB in every tensor of its kind. */
static int32_t far_index(const struct fixture *f, enum cache_kind kind)
{
    const size_t unit_bytes = kind == CACHE_PAGED ? PAGE_TOKENS * dtype_bytes(f->device->cache_type) : 4;
    int narrowest = INT32_MAX;
    for (size_t i = 0; i < f->model->n_cache_parts; i++)
        if (f->model->cache[i].kind == kind)
            narrowest = MIN(narrowest, f->model->cache[i].width);
    return (int32_t)CEIL_DIV(1ULL << 32, narrowest * unit_bytes);
}

static void start_runner(struct fixture *f, struct device_options options)
{
    struct error err;
    assert_ok(f->device = cpu_device_new(options, &err), &err);
    f->budget = tiny_budget(f->model, f->device, STEP_TOKENS, LONG_TOKENS, N_TEXTS);
    f->budget.n_pages = N_PAGES;
    f->budget.n_slots = N_SLOTS;
    assert_ok(f->runner = runner_open(f->model, f->device, &f->budget, NULL, &err), &err);
    f->step = step_new(f->budget.step);
}

static void stop_runner(struct fixture *f)
{
    free(f->step);
    runner_close(f->runner);
    free(f->device);
}

static size_t cache_bytes(const struct fixture *f, enum cache_kind kind)
{
    return kind == CACHE_PAGED ? f->budget.page_bytes : f->budget.slot_bytes;
}

static void *take_out(struct fixture *f, enum cache_kind kind, int32_t index)
{
    struct error err;
    void *bytes = xmalloc(cache_bytes(f, kind));
    assert_ok(runner_export(f->runner,
                            (struct cache_span){kind, index, kind == CACHE_PAGED ? PAGE_TOKENS : 1}, bytes,
                            &err),
              &err);
    return bytes;
}

/* Frees the bytes. */
static void put_in(struct fixture *f, enum cache_kind kind, int32_t index, void *bytes)
{
    struct error err;
    assert_ok(runner_import(f->runner,
                            (struct cache_span){kind, index, kind == CACHE_PAGED ? PAGE_TOKENS : 1}, bytes,
                            &err),
              &err);
    free(bytes);
}

/* All ones is NaN in every floating type. */
static void poison(struct fixture *f, enum cache_kind kind, int32_t first, int32_t end)
{
    for (int32_t index = first; index < end; index++)
        put_in(f, kind, index, memset(xmalloc(cache_bytes(f, kind)), 0xFF, cache_bytes(f, kind)));
}

static void poison_all(struct fixture *f)
{
    poison(f, CACHE_PAGED, 0, N_PAGES);
    poison(f, CACHE_STATE, 0, N_SLOTS);
}

static void run(struct fixture *f, float *logits)
{
    struct error err;
    assert_ok(runner_run(f->runner, f->step, logits, &err), &err);
    step_clear(f->step);
}

static void add_moving(struct fixture *f, struct sequence *s, int n_rows, int n_outputs, int32_t target_slot)
{
    const int first =
        step_add(f->step, (struct step_part){.ids = s->text->ids + s->position,
                                             .n_rows = n_rows,
                                             .position = s->position,
                                             .n_outputs = n_outputs,
                                             .pages = s->pages,
                                             .source_slot = s->position ? s->slot : NO_SLOT,
                                             .target_slot = target_slot,
                                             .continues = f->latest == s && f->step->count.n_sequences});
    f->latest = s;
    s->position += n_rows;
    s->slot = target_slot;
    for (int i = 0; i < n_outputs; i++)
        f->wanted[first + i] = s->text->logits[s->position - n_outputs + i];
}

static void add(struct fixture *f, struct sequence *s, int n_rows)
{
    add_moving(f, s, n_rows, n_rows, s->slot);
}

static void run_and_compare(struct fixture *f)
{
    const int n_outputs = f->step->count.n_outputs;
    run(f, f->logits[0]);
    for (int i = 0; i < n_outputs; i++)
        assert_memory_equal(f->logits[i], f->wanted[i], sizeof f->logits[i]);
}

static void advance(struct fixture *f, struct sequence *s, int n_rows)
{
    add(f, s, n_rows);
    run_and_compare(f);
}

static int set_up(void **state, struct device_options options)
{
    struct fixture *f = *state = xcalloc(1, sizeof *f);
    f->model = tiny_open();
    start_runner(f, options);
    for (int i = 0; i < N_TEXTS; i++) {
        struct text *text = &f->texts[i];
        const int32_t page = i * TEXT_PAGES;
        tiny_random_ids(text->ids, TEXT_TOKENS, (uint64_t)i);
        add(f, &(struct sequence){text, i, {page, page + 1, page + 2}, 0}, TEXT_TOKENS);
        run(f, text->logits[0]);
        for (int row = 0; row < TEXT_TOKENS; row++) {
            assert_close(text->logits[row][0], 0, 1000);
            assert_true(text->logits[row][0] != text->logits[row][1]);
        }
    }
    stop_runner(f);
    options.n_threads = 3;
    start_runner(f, options);
    return 0;
}

static int tear_down(void **state)
{
    struct fixture *f = *state;
    stop_runner(f);
    model_close(f->model);
    free(f);
    return 0;
}

static void a_ragged_batch_gives_each_sequence_its_own_bits(void **state)
{
    struct fixture *f = *state;
    poison_all(f);
    struct sequence sequences[N_TEXTS] = {
        {&f->texts[0], 4, {8, 2, 5}, 0}, {&f->texts[1], 0, {3, 9, 0}, 0}, {&f->texts[2], 2, {1, 7, 4}, 0}};
    /* The cuts fall before, on and after the top-k and the edges of pages. */
    const int rows[][N_TEXTS] = {{15, 1, 63}, {1, 64, 1}, {1, 1, 1}, {80, 2, 0}, {0, 61, 63}, {36, 4, 5}};
    for (size_t step = 0; step < COUNT_OF(rows); step++) {
        for (size_t turn = 0; turn < N_TEXTS; turn++) {
            const size_t i = (step + turn) % N_TEXTS;
            const int n = rows[step][i];
            if (n)
                add_moving(f, &sequences[i], n, turn == 0 ? n : turn == 1 ? 0 : 1, sequences[i].slot);
        }
        run_and_compare(f);
    }
}

static void short_prompts_see_nothing_of_the_last_owner(void **state)
{
    struct fixture *f = *state;
    for (int n = 1; n <= 5; n++) {
        poison_all(f);
        struct sequence s = {&f->texts[0], 1, {1}, 0};
        advance(f, &s, n);
        while (s.position < 7)
            advance(f, &s, 1);
    }
}

static void a_step_without_outputs_still_fills_the_cache(void **state)
{
    struct fixture *f = *state;
    poison_all(f);
    struct sequence s = {&f->texts[0], 1, {1}, 0};
    add_moving(f, &s, 20, 0, s.slot);
    run(f, NULL);
    advance(f, &s, 2);
}

static void nan_in_one_sequence_stays_there(void **state)
{
    struct fixture *f = *state;
    poison_all(f);
    struct sequence broken = {&f->texts[0], 0, {0}, 30};
    struct sequence sound = {&f->texts[1], 1, {1}, 0};
    add_moving(f, &broken, 5, 0, broken.slot);
    add(f, &sound, 25);
    run_and_compare(f);
}

static void a_step_into_another_slot_leaves_the_source_as_it_was(void **state)
{
    struct fixture *f = *state;
    for (int n = 1; n <= 5; n++) {
        poison_all(f);
        struct sequence stays = {&f->texts[1], 3, {6}, 0};
        advance(f, &stays, 14);
        struct sequence moves = stays;
        add_moving(f, &moves, n, n, 2);
        run_and_compare(f);
        advance(f, &moves, 2);
        advance(f, &stays, 2);
    }
}

/* The second part is shorter than the convolution, and the third crosses the top-k and a page's edge. */
static void parts_of_one_sequence_run_in_order_and_each_leaves_its_state(void **state)
{
    struct fixture *f = *state;
    poison_all(f);
    struct sequence s = {&f->texts[1], NO_SLOT, {6, 1, 3}, 0};
    struct sequence snapshots[N_TEXTS];
    for (int i = 0; i < N_TEXTS; i++) {
        add_moving(f, &s, (int[]){9, 1, 70}[i], 1, N_TEXTS - i);
        snapshots[i] = s;
    }
    run_and_compare(f);
    for (int i = N_TEXTS; i-- > 0;)
        advance(f, &snapshots[i], 2);
}

static void an_exported_sequence_goes_on_in_other_places(void **state)
{
    struct fixture *f = *state;
    poison_all(f);
    struct sequence s = {&f->texts[2], 0, {0, 1}, 0};
    advance(f, &s, PAGE_TOKENS + 9);
    void *slot = take_out(f, CACHE_STATE, 0);
    void *pages[] = {take_out(f, CACHE_PAGED, 0), take_out(f, CACHE_PAGED, 1)};
    poison_all(f);
    s = (struct sequence){s.text, N_SLOTS - 1, {N_PAGES - 1, 4, 0}, s.position};
    put_in(f, CACHE_STATE, s.slot, slot);
    put_in(f, CACHE_PAGED, s.pages[0], pages[0]);
    put_in(f, CACHE_PAGED, s.pages[1], pages[1]);
    advance(f, &s, 1);
    advance(f, &s, TEXT_TOKENS - s.position);
}

/* An offset cut to 32 bits would land on the low places, which another sequence holds. */
static void places_beyond_4_gib_work_like_low_ones(void **state)
{
    struct fixture *f = *state;
    const int32_t page = far_index(f, CACHE_PAGED);
    const int32_t slot = far_index(f, CACHE_STATE);
    struct budget vast = f->budget;
    vast.n_pages = page + 2;
    vast.n_slots = slot + 2;
    runner_close(f->runner);
    struct error err;
    if (!(f->runner = runner_open(f->model, f->device, &vast, NULL, &err))) {
        assert_int_equal(err.code, ERR_NO_ROOM);
        assert_ok(f->runner = runner_open(f->model, f->device, &f->budget, NULL, &err), &err);
        skip(); /* this system does not overcommit memory */
    }
    struct sequence low = {&f->texts[0], 0, {0}, 0};
    struct sequence high = {&f->texts[1], slot, {page}, 0};
    for (int round = 0; round < 2; round++) {
        add(f, &low, 20);
        add(f, &high, 20);
        run_and_compare(f);
    }
    put_in(f, CACHE_PAGED, ++high.pages[0], take_out(f, CACHE_PAGED, page));
    put_in(f, CACHE_STATE, ++high.slot, take_out(f, CACHE_STATE, slot));
    advance(f, &high, 2);
    advance(f, &low, 2);
}

static void feed(struct fixture *f, const int32_t *ids, int step_rows, int32_t slot)
{
    int32_t pages[LONG_PAGES];
    for (int i = 0; i < LONG_PAGES; i++)
        pages[i] = slot * LONG_PAGES + i;
    for (int at = 0; at < LONG_TOKENS; at += step_rows) {
        step_add(f->step,
                 (struct step_part){ids + at, step_rows, at, 1, pages, at ? slot : NO_SLOT, slot, false});
        run(f, f->logits[slot]);
    }
}

static void compare_places(struct fixture *f, enum cache_kind kind, int32_t one, int32_t other)
{
    void *a = take_out(f, kind, one);
    void *b = take_out(f, kind, other);
    assert_memory_equal(a, b, cache_bytes(f, kind));
    free(a);
    free(b);
}

static void a_long_decode_leaves_what_a_prefill_does(void **state)
{
    struct fixture *f = *state;
    int32_t ids[LONG_TOKENS];
    tiny_random_ids(ids, LONG_TOKENS, 9);
    feed(f, ids, 1, 0);
    feed(f, ids, STEP_TOKENS, 1);
    assert_close(f->logits[0][0], 0, 1000);
    assert_memory_equal(f->logits[0], f->logits[1], sizeof f->logits[0]);
    compare_places(f, CACHE_STATE, 0, 1);
    for (int page = 0; page < LONG_PAGES; page++)
        compare_places(f, CACHE_PAGED, page, LONG_PAGES + page);
}

static int set_up_fast(void **state)
{
    return set_up(state, (struct device_options){PRECISION_FAST, QUANTIZE_NONE, .n_threads = 1});
}

static int set_up_exact(void **state)
{
    return set_up(state, (struct device_options){PRECISION_EXACT, QUANTIZE_NONE, .n_threads = 1});
}

static int set_up_q8(void **state)
{
    return set_up(state, (struct device_options){PRECISION_FAST, QUANTIZE_Q8, .n_threads = 1});
}

int main(void)
{
    const struct CMUnitTest arithmetic[] = {
        cmocka_unit_test(a_ragged_batch_gives_each_sequence_its_own_bits),
        cmocka_unit_test(short_prompts_see_nothing_of_the_last_owner),
        cmocka_unit_test(nan_in_one_sequence_stays_there),
        cmocka_unit_test(parts_of_one_sequence_run_in_order_and_each_leaves_its_state),
        cmocka_unit_test(an_exported_sequence_goes_on_in_other_places),
    };
    const struct CMUnitTest places[] = {
        cmocka_unit_test(a_step_without_outputs_still_fills_the_cache),
        cmocka_unit_test(a_step_into_another_slot_leaves_the_source_as_it_was),
        cmocka_unit_test(a_long_decode_leaves_what_a_prefill_does),
        cmocka_unit_test(places_beyond_4_gib_work_like_low_ones),
    };
    return cmocka_run_group_tests_name("fast", arithmetic, set_up_fast, tear_down) +
           cmocka_run_group_tests_name("exact", arithmetic, set_up_exact, tear_down) +
           cmocka_run_group_tests_name("q8", arithmetic, set_up_q8, tear_down) +
           cmocka_run_group_tests(places, set_up_fast, tear_down);
}
