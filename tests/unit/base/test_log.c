#include <fcntl.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "support/check.h"

/* Runs `speak` with standard error in a file. */
static void assert_logs(void (*speak)(void), bool verbose, const char *want)
{
    const int saved = dup(STDERR_FILENO), file = open("log", O_WRONLY | O_CREAT | O_TRUNC, 0600);
    dup2(file, STDERR_FILENO);
    log_set_verbose(verbose);
    speak();
    dup2(saved, STDERR_FILENO);
    close(saved);
    close(file);

    struct buffer got = {0};
    struct error err;
    assert_ok(file_read("log", &got, &err), &err);
    assert_string_equal(got.data, want);
    buffer_free(&got);
}

static void say_one_of_each(void)
{
    log_note("a");
    log_warning("b");
    log_error("%d", 3);
}

static void notes_are_off_until_asked_for(void **state)
{
    (void)state;
    assert_logs(say_one_of_each, false, "cairn: warning: b\ncairn: 3\n");
    assert_logs(say_one_of_each, true, "a\ncairn: warning: b\ncairn: 3\n");
}

static void say_control_characters(void)
{
    log_error("%s", "a\033[2J\r\nb\xFF");
}

static void a_message_stays_one_line_of_text(void **state)
{
    (void)state;
    assert_logs(say_control_characters, false, "cairn: a\\x1b[2J\\x0d b\uFFFD\n");
}

/* The job's clock is set back in place of waiting. */
static void show_a_slow_job(void)
{
    struct progress p = progress_start("Loading", PROGRESS_BYTES, 1000, 4000);
    p.started_s -= 6000;
    p.shown_s -= 6000;
    progress_update(&p, 2000);
    progress_update(&p, 2001);
    progress_end(&p);
}

static void progress_judges_the_rate_by_this_run_alone(void **state)
{
    (void)state;
    assert_logs(show_a_slow_job, true, "Loading: 50% of 4 kB, 200 min left\n");
    assert_logs(show_a_slow_job, false, "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_SCRATCH_FOLDER(notes_are_off_until_asked_for),
        IN_SCRATCH_FOLDER(a_message_stays_one_line_of_text),
        IN_SCRATCH_FOLDER(progress_judges_the_rate_by_this_run_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
