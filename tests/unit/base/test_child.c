#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/buffer.h"
#include "base/child.h"
#include "support/check.h"

static struct error err;
static struct child_end end;
static struct buffer output;

static bool keep(void *context, const char *bytes, size_t length, struct error *e)
{
    (void)context;
    buffer_add(&output, bytes, length);
    return output.length < 1 << 20 || error_set(e, ERR_INVALID, "too much");
}

static struct child program(const char *const *arguments)
{
    buffer_free(&output);
    return (struct child){.arguments = arguments,
                          .input = "the input",
                          .input_bytes = strlen("the input"),
                          .memory_bytes = 32 << 20,
                          .timeout_s = 120,
                          .on_output = keep};
}

static bool run_within(const char *script, double timeout_s)
{
    const char *const arguments[] = {"sh", "-c", script, NULL};
    struct child child = program(arguments);
    child.timeout_s = timeout_s;
    const bool ok = child_run(&child, &end, &err);
    assert_true(waitpid(-1, NULL, WNOHANG) == -1 && errno == ECHILD);
    return ok;
}

static const char *run(const char *script)
{
    assert_ok(run_within(script, 120), &err);
    return buffer_text(&output);
}

static void input_output_and_ending_come_through(void **state)
{
    (void)state;
    assert_string_equal(run("cat; cat " CHILD_INPUT_PATH "; seq 100000 >&2; printf 'a\\033b' >&2; exit 3"),
                        "the inputthe input");
    assert_int_equal(end.status, 3);
    assert_non_null(strstr(end.complaints, "\n100000\na?b"));
    run("kill -SEGV $$");
    assert_int_equal(end.signal, SIGSEGV);
}

static void arguments_meet_no_shell(void **state)
{
    (void)state;
    const char *const arguments[] = {"echo", "$PATH; *", NULL};
    const struct child child = program(arguments);
    assert_ok(child_run(&child, &end, &err), &err);
    assert_string_equal(buffer_text(&output), "$PATH; *\n");
}

static void secrets_and_descriptors_stay_here(void **state)
{
    (void)state;
    setenv("CAIRN_API_KEY", "secret", 1);
    assert_null(strstr(run("env"), "secret"));
    assert_non_null(strstr(buffer_text(&output), "PATH="));
    const int fd = open("/dev/null", O_RDONLY);
    assert_int_equal(dup2(fd, 40), 40);
    assert_string_equal(run("exec ls /proc/self/fd"), "0\n1\n2\n3\n"); /* the last is the listing's own */
    const int next = dup(fd);
    assert_int_equal(next, fd + 1); /* so none was left open here */
    close(next);
    close(fd);
    close(40);
}

static void memory_files_output_and_time_are_limited(void **state)
{
    (void)state;
    run("dd if=/dev/zero of=/dev/null count=1 bs=8M");
    assert_int_equal(end.status, 0);
    run("dd if=/dev/zero of=/dev/null count=1 bs=64M");
    assert_non_null(strstr(end.complaints, "memory"));
    assert_string_equal(run("echo words >file; wc -c <file"), "0\n");
    assert_fails(run_within("exec yes", 120), &err, "too much");
    assert_fails(run_within("exec sleep 600", 0.1), &err, "sh took more than 0.1 s");
    assert_fails(run_within("exec sleep 600 >&- 2>&-", 0.1), &err, "took more");
}

static void a_program_that_cannot_run_is_named(void **state)
{
    const char *const arguments[] = {"not-a-program", NULL};
    const struct child child = program(arguments);
    assert_fails(child_run(&child, &end, &err), &err, "not-a-program is not on the PATH");
    assert_int_equal(err.code, ERR_NOT_FOUND);

    (void)state;
    free(scratch_file(".", arguments[0], "text", 4));
    chmod(arguments[0], 0700);
    const char *usual = getenv("PATH");
    char *before = xstrdup(usual ? usual : ""), *here = getcwd(NULL, 0);
    setenv("PATH", ".:", 1);
    assert_fails(child_run(&child, &end, &err), &err, "not on the PATH");
    setenv("PATH", here, 1);
    assert_fails(child_run(&child, &end, &err), &err, "Exec format error");
    setenv("PATH", before, 1);
    free(before);
    free(here);
}

static bool die(void *context, const char *bytes, size_t length, struct error *e)
{
    (void)context, (void)bytes, (void)length, (void)e;
    return raise(SIGKILL) == 0;
}

static void a_child_dies_with_its_parent(void **state)
{
    (void)state;
    assert_int_equal(prctl(PR_SET_CHILD_SUBREAPER, 1), 0); /* the orphan then becomes ours */
    const pid_t parent = fork();
    if (parent == 0) {
        const char *const arguments[] = {"sh", "-c", "echo started; exec sleep 20", NULL};
        struct child child = program(arguments);
        child.on_output = die;
        _exit(child_run(&child, &end, &err));
    }
    int status;
    assert_int_equal(waitpid(parent, &status, 0), parent);
    assert_true(wait(&status) > 0);
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(input_output_and_ending_come_through),
        cmocka_unit_test(arguments_meet_no_shell),
        cmocka_unit_test(secrets_and_descriptors_stay_here),
        IN_SCRATCH_FOLDER(memory_files_output_and_time_are_limited),
        IN_SCRATCH_FOLDER(a_program_that_cannot_run_is_named),
        cmocka_unit_test(a_child_dies_with_its_parent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
