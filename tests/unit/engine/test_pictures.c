/* Pictures through the whole engine, on tiny-k31's tower. Their patches are drawn from a seed. */
#include <semaphore.h>
#include <time.h>

#include "base/alloc.h"
#include "engine/device.h"
#include "engine/engine.h"
#include "support/check.h"
#include "support/tiny.h"

enum { PATCH_WIDTH = 3 * 14 * 14, PAD_ID = 277, MAX_PICTURES = 40, REPLY_TOKENS = 3, BROKEN_SEED = 666 };

static atomic_int n_loaded, n_sources;

struct source {
    struct picture_source base;
    uint64_t seed;
};

static bool load(struct picture_source *source, const atomic_bool *is_abandoned, struct error *err)
{
    if (*is_abandoned)
        return error_set(err, ERR_IO, "nobody waits for the page");
    if (((struct source *)source)->seed == BROKEN_SEED)
        return error_set(err, ERR_INVALID, "the page cannot be drawn");
    n_loaded++;
    return true;
}

static void cut(struct picture_source *source, int view, int first, int n, float *patches)
{
    for (int patch = first; patch < first + n; patch++) {
        struct random r = {((struct source *)source)->seed << 40 | (uint64_t)view << 32 | (uint64_t)patch};
        for (int i = 0; i < PATCH_WIDTH; i++)
            *patches++ = random_signed(&r);
    }
}

static void unload(struct picture_source *source)
{
    (void)source;
    n_loaded--;
}

static void destroy(struct picture_source *source)
{
    n_sources--;
    free(source);
}

struct question {
    struct job job;
    struct id_list ids;
    struct picture pictures[MAX_PICTURES];
    struct scored_token top[REPLY_TOKENS][MAX_TOP_LOGPROBS];
    int n_generated, n_cached;
    enum job_end end;
    sem_t ended;
};

static void on_start(struct job *job, int n_cached)
{
    ((struct question *)job)->n_cached = n_cached;
}

static void on_progress(struct job *job, int n_done)
{
    (void)job, (void)n_done;
}

static bool on_token(struct job *job, const struct token_report *report)
{
    struct question *q = (struct question *)job;
    memcpy(q->top[q->n_generated++], report->top, sizeof report->top);
    return true;
}

static void on_finish(struct job *job, enum job_end end, const struct error *failure)
{
    (void)failure;
    ((struct question *)job)->end = end;
    sem_post(&((struct question *)job)->ended);
}

static void add_text(struct question *q, int n)
{
    while (n-- > 0)
        id_list_add(&q->ids, (int32_t)(q->ids.count * 37 % 256));
}

/* Its size is in tokens. Keys differ only in their last byte, so a shortened key would not tell them apart.
 */
static void add_picture(struct question *q, uint64_t seed, int rows, int columns)
{
    struct source *source = xmalloc(sizeof *source);
    *source = (struct source){{1, load, cut, unload, destroy}, seed};
    n_sources++;
    q->pictures[q->job.n_pictures++] = (struct picture){
        (int)q->ids.count, rows * columns, 2 * rows, 2 * columns, {[28] = (uint8_t)seed}, &source->base, 0};
    for (int i = 0; i < rows * columns; i++)
        id_list_add(&q->ids, PAD_ID);
}

static struct question *question_new(int n_before, uint64_t seed, int rows, int columns)
{
    struct question *q = xcalloc(1, sizeof *q);
    q->job = (struct job){.max_tokens = REPLY_TOKENS,
                          .sampling = {.top_p = 1, .repetition_penalty = 1},
                          .wants_logprobs = true,
                          .n_top = MAX_TOP_LOGPROBS,
                          .pictures = q->pictures,
                          .start = on_start,
                          .progress = on_progress,
                          .take_token = on_token,
                          .finish = on_finish};
    sem_init(&q->ended, 0, 0);
    add_text(q, n_before);
    add_picture(q, seed, rows, columns);
    add_text(q, 10);
    return q;
}

static void question_free(struct question *q)
{
    for (int i = 0; i < q->job.n_pictures; i++)
        picture_source_release(q->pictures[i].source);
    id_list_free(&q->ids);
    sem_destroy(&q->ended);
    free(q);
}

struct rig {
    struct model *model;
    struct device *device;
    struct budget budget;
    struct engine *engine;
};

/* `n_pages` limits the pages of patches and of features, unless it is 0. */
static struct rig rig_open(int step_tokens, int n_threads, int n_pages)
{
    struct error err;
    struct rig r = {.model =
                        model_open(TEST_DATA "/tiny-k31", (struct model_options){.with_images = true}, &err)};
    assert_ok(r.model, &err);
    r.device = device_new((struct device_options){.n_threads = n_threads}, &err);
    r.budget = tiny_budget(r.model, r.device, step_tokens, 2000, 8);
    if (n_pages) {
        r.budget.n_patch_pages = 2 * n_pages;
        r.budget.n_feature_pages = n_pages;
    }
    r.engine = engine_open(r.model, r.device, &r.budget, (struct engine_options){.max_waiting = 100}, &err);
    assert_ok(r.engine, &err);
    return r;
}

static void rig_close(struct rig r)
{
    engine_close(r.engine);
    model_close(r.model);
    free(r.device);
}

static int check_nothing_is_left(void **state)
{
    (void)state;
    return n_loaded != 0 || n_sources != 0;
}

static void submit(struct rig r, struct question **questions, size_t count)
{
    struct job *jobs[16];
    for (size_t i = 0; i < count; i++) {
        jobs[i] = &questions[i]->job;
        jobs[i]->prompt = questions[i]->ids.ids;
        jobs[i]->n_prompt = (int)questions[i]->ids.count;
        jobs[i]->cancelled = false;
        questions[i]->n_generated = 0;
    }
    assert_true(engine_submit(r.engine, jobs, count, &(struct error){0}));
}

static struct question *ask(struct rig r, struct question *q)
{
    submit(r, &q, 1);
    sem_wait(&q->ended);
    return q;
}

static void assert_same_reply(const struct question *a, const struct question *b)
{
    assert_int_equal(a->n_generated, REPLY_TOKENS);
    assert_int_equal(b->n_generated, REPLY_TOKENS);
    assert_memory_equal(a->top, b->top, sizeof a->top);
}

static void every_cut_through_a_picture_gives_the_same_bits(void **state)
{
    (void)state;
    struct rig r = rig_open(512, 1, 0);
    struct question *whole = ask(r, question_new(2, 1, 3, 6));
    rig_close(r);
    for (int chunk = 1; chunk <= 20; chunk++) {
        r = rig_open(chunk, 1 + chunk % 3, 0);
        struct question *q = ask(r, question_new(2, 1, 3, 6));
        assert_same_reply(q, whole);
        question_free(q);
        rig_close(r);
    }
    question_free(whole);
}

static void neighbours_share_passes_and_change_no_bit(void **state)
{
    (void)state;
    const int sizes[][2] = {{1, 1}, {2, 3}, {3, 2}, {1, 17}, {4, 4}, {9, 8}};
    struct question *alone[COUNT_OF(sizes)];
    struct question *mixed[COUNT_OF(sizes)];
    struct rig r = rig_open(512, 2, 0);
    for (int i = 0; i < (int)COUNT_OF(sizes); i++) {
        alone[i] = ask(r, question_new(i, (uint64_t)i, sizes[i][0], sizes[i][1]));
        mixed[i] = question_new(i, (uint64_t)i, sizes[i][0], sizes[i][1]);
    }
    const uint64_t passes_alone = engine_stats(r.engine).total_picture_passes;
    rig_close(r);
    for (int n_pages = 0; n_pages <= 3; n_pages += 3) {
        r = rig_open(n_pages ? 50 : 512, 2, n_pages);
        submit(r, mixed, COUNT_OF(mixed));
        for (size_t i = 0; i < COUNT_OF(sizes); i++) {
            sem_wait(&mixed[i]->ended);
            assert_same_reply(mixed[i], alone[i]);
        }
        assert_true(n_pages || engine_stats(r.engine).total_picture_passes < passes_alone);
        rig_close(r);
    }
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        question_free(alone[i]);
        question_free(mixed[i]);
    }
}

static void another_picture_misses_and_the_same_one_is_encoded_once(void **state)
{
    (void)state;
    for (int side = 1; side <= 9; side += 4) {
        struct rig r = rig_open(512, 2, 0);
        struct question *q[] = {
            ask(r, question_new(70, 1, side, side)), ask(r, question_new(70, 2, side, side)),
            ask(r, question_new(70, 1, side, side)), ask(r, question_new(3, 1, side, side))};
        assert_in_range(q[1]->n_cached, 0, 70);
        assert_memory_not_equal(q[1]->top, q[0]->top, sizeof q[0]->top);
        assert_int_equal(q[2]->n_cached, q[2]->job.n_prompt - 1);
        assert_same_reply(q[2], q[0]);
        assert_int_equal(engine_stats(r.engine).total_pictures, 2);
        q[3]->job.salt = "another tenant";
        q[3]->job.salt_length = 14;
        ask(r, q[3]);
        assert_int_equal(engine_stats(r.engine).total_pictures, 3);
        for (size_t i = 0; i < COUNT_OF(q); i++)
            question_free(q[i]);
        rig_close(r);
    }
}

static struct question *long_document(void)
{
    struct question *q = question_new(5, 99, 2, 2);
    for (int page = 1; page < MAX_PICTURES; page++) {
        add_picture(q, (uint64_t)page % 30, 1 + page % 30 % 4, 3);
        add_text(q, page % 3);
    }
    add_text(q, 10);
    return q;
}

static void many_pictures_pass_through_room_for_one(void **state)
{
    (void)state;
    struct rig r = rig_open(512, 2, 0);
    struct question *ample = ask(r, long_document());
    assert_int_equal(engine_stats(r.engine).total_pictures, 31);
    rig_close(r);
    r = rig_open(512, 2, 1);
    struct question *narrow = ask(r, long_document());
    assert_same_reply(narrow, ample);
    rig_close(r);
    question_free(ample);
    question_free(narrow);
}

static void a_picture_that_cannot_be_loaded_fails_only_its_own_jobs(void **state)
{
    (void)state;
    struct rig r = rig_open(512, 2, 0);
    struct question *q[] = {question_new(1, BROKEN_SEED, 2, 2), question_new(2, 1, 2, 2),
                            question_new(3, BROKEN_SEED, 2, 2)};
    submit(r, q, COUNT_OF(q));
    for (size_t i = 0; i < COUNT_OF(q); i++) {
        sem_wait(&q[i]->ended);
        assert_int_equal(q[i]->end, i == 1 ? JOB_OUT_OF_TOKENS : JOB_FAILED);
        question_free(q[i]);
    }
    rig_close(r);
}

static void a_job_may_leave_at_any_moment_and_another_still_gets_its_picture(void **state)
{
    (void)state;
    struct rig r = rig_open(64, 2, 0);
    for (int round = 0; round < 12; round++) {
        struct question *q[] = {question_new(1, (uint64_t)round, 6, 6),
                                question_new(2, (uint64_t)round, 6, 6)};
        const uint64_t before = engine_stats(r.engine).total_pictures;
        submit(r, q, 1 + (size_t)round % 2);
        nanosleep(&(struct timespec){.tv_nsec = 200000L * round}, NULL);
        engine_cancel(r.engine, &q[0]->job);
        sem_wait(&q[0]->ended);
        question_free(q[0]);
        if (round % 2 == 0)
            submit(r, q + 1, 1);
        sem_wait(&q[1]->ended);
        assert_int_equal(q[1]->end, JOB_OUT_OF_TOKENS);
        assert_int_equal(engine_stats(r.engine).total_pictures, before + 1);
        question_free(q[1]);
    }
    rig_close(r);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(every_cut_through_a_picture_gives_the_same_bits, check_nothing_is_left),
        cmocka_unit_test_teardown(neighbours_share_passes_and_change_no_bit, check_nothing_is_left),
        cmocka_unit_test_teardown(another_picture_misses_and_the_same_one_is_encoded_once,
                                  check_nothing_is_left),
        cmocka_unit_test_teardown(many_pictures_pass_through_room_for_one, check_nothing_is_left),
        cmocka_unit_test_teardown(a_picture_that_cannot_be_loaded_fails_only_its_own_jobs,
                                  check_nothing_is_left),
        cmocka_unit_test_teardown(a_job_may_leave_at_any_moment_and_another_still_gets_its_picture,
                                  check_nothing_is_left),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
