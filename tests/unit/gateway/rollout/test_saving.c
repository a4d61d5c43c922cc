/* When the rollout's record reaches the disk, and who waits for that. */
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "gateway/core.h"
#include "gateway/rollout/rollout.h"
#include "support/check.h"

static pthread_t loop_thread;
static sem_t sync_has_begun, sync_may_end;
static atomic_int n_syncs, n_loop_syncs, n_held;
static atomic_bool has_overtaken;

static struct core core;
static struct rollout *rollout;
static void *launcher;
static double now_s;

/* Takes the place of the C library's: a disk that holds any thread but the loop's until it is let go. */
int fdatasync(int fildes)
{
    (void)fildes;
    n_syncs++;
    if (n_held > 0)
        has_overtaken = true;
    if (pthread_equal(pthread_self(), loop_thread)) {
        n_loop_syncs++;
        return 0;
    }
    n_held++;
    sem_post(&sync_has_begun);
    sem_wait(&sync_may_end);
    usleep(20000); /* a write that did not wait for this one would come now */
    n_held--;
    return 0;
}

static void *open_part(const struct gateway_part *part)
{
    struct error err;
    void *self = part->open(&core.shared, &err);
    assert_ok(self, &err);
    size_t i = 0;
    while (gateway_parts[i] != part)
        i++;
    core.n_parts = i < core.n_parts ? core.n_parts : i + 1;
    return core.selves[i] = self;
}

static void tick_after_a_change(const char *stable)
{
    snprintf(rollout->named_stable, VERSION_BYTES, "%s", stable);
    rollout_part.tick(rollout, now_s += 1000);
}

/* Leaves a record on its way to the disk, with v1 as the stable version. */
static void open_with_a_held_write(void)
{
    loop_thread = pthread_self();
    sem_init(&sync_has_begun, 0, 0);
    sem_init(&sync_may_end, 0, 0);
    n_syncs = n_loop_syncs = 0;
    now_s = clock_seconds();
    core = (struct core){.shared = {.state_dir = "state", .has_settled = true}};
    launcher = open_part(&launcher_part);
    rollout = open_part(&rollout_part);
    struct error err;
    assert_ok(rollout_part.start(rollout, &err), &err);
    tick_after_a_change("v1");
    assert_int_equal(n_loop_syncs, 0);
    sem_wait(&sync_has_begun);
}

static void close_parts(void)
{
    rollout_part.close(rollout);
    launcher_part.close(launcher);
    fleet_free(&core.shared.fleet);
    sem_destroy(&sync_has_begun);
    sem_destroy(&sync_may_end);
    assert_false(has_overtaken);
}

static void expect_stored(const char *stable, enum rollout_state state)
{
    struct record stored;
    struct error err;
    record_init(&stored);
    assert_ok(record_read(&stored, "state/rollout.json", &err), &err);
    assert_string_equal(stored.stable, stable);
    assert_int_equal(stored.course.state, state);
    record_free(&stored);
}

static void ticks_do_not_wait_for_the_disk_and_the_latest_record_follows(void **state)
{
    (void)state;
    open_with_a_held_write();
    tick_after_a_change("v2");
    tick_after_a_change("v3");
    assert_int_equal(n_syncs, 1);
    sem_post(&sync_may_end);
    sem_post(&sync_may_end);
    while (n_syncs < 2 || rollout->write) {
        tick_after_a_change("v3");
        usleep(1000);
    }
    expect_stored("v3", ROLLOUT_IDLE);
    close_parts();
    assert_int_equal(n_syncs, 2);
    assert_int_equal(n_loop_syncs, 0);
}

static void a_decision_is_stored_at_once_and_no_older_record_replaces_it(void **state)
{
    (void)state;
    open_with_a_held_write();
    const struct rollout_settings settings = rollout_settings_default();
    course_start(&rollout->record.course, "v1", "v2", &settings);
    sem_post(&sync_may_end);
    rollout_commit(rollout, ROLLOUT_IDLE);
    expect_stored("v1", ROLLOUT_PREPARING);
    close_parts();
    expect_stored("v1", ROLLOUT_PREPARING);
}

static void closing_stores_what_came_during_a_write(void **state)
{
    (void)state;
    open_with_a_held_write();
    tick_after_a_change("v2");
    sem_post(&sync_may_end);
    close_parts();
    expect_stored("v2", ROLLOUT_IDLE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_SCRATCH_FOLDER(ticks_do_not_wait_for_the_disk_and_the_latest_record_follows),
        IN_SCRATCH_FOLDER(a_decision_is_stored_at_once_and_no_older_record_replaces_it),
        IN_SCRATCH_FOLDER(closing_stores_what_came_during_a_write),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
