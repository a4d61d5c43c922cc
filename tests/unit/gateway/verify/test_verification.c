#include <arpa/inet.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gateway/verify/verification.h"
#include "support/check.h"

static const char RECORDING[] =
    "{\"format\": \"cairn-verify\", \"version\": 1, \"probes\": [{\"name\": \"a\", \"steps\": [{"
    "\"request\": {\"prompt\": [1, 2], \"echo\": true}, \"reply\": {\"positions\": [[1], [2, -1.0]]}}]}]}";

struct scene {
    int listener;
    struct verification *verification;
};

static enum verification_state await_end(const struct scene *s)
{
    while (verification_state(s->verification) == VERIFICATION_RUNNING)
        usleep(1000);
    return verification_state(s->verification);
}

static struct scene begin(const char *recording)
{
    struct scene s = {.listener = socket(AF_INET, SOCK_STREAM, 0)};
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t length = sizeof address;
    assert_int_equal(bind(s.listener, (struct sockaddr *)&address, length), 0);
    assert_int_equal(listen(s.listener, 4), 0);
    assert_int_equal(getsockname(s.listener, (struct sockaddr *)&address, &length), 0);
    char url[64];
    snprintf(url, sizeof url, "http://127.0.0.1:%d", ntohs(address.sin_port));
    char *path = scratch_file(".", "recording.json", recording, strlen(recording));
    s.verification = verification_start(&(struct verification_options){.url = url, .recording = path});
    free(path);
    return s;
}

static void end(struct scene *s)
{
    verification_free(s->verification);
    close(s->listener);
}

static void wait_for_hang_up(int connection)
{
    char bytes[4096];
    while (read(connection, bytes, sizeof bytes) > 0) {
    }
    close(connection);
}

static void answer(const struct scene *s, const char *body)
{
    const int connection = accept(s->listener, NULL, NULL);
    char first;
    assert_int_equal(read(connection, &first, 1), 1);
    dprintf(connection, "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: %zu\r\n\r\n%s", strlen(body),
            body);
    wait_for_hang_up(connection);
}

static void check_verdict(double logprob, enum verification_state verdict, const char *reason)
{
    struct scene s = begin(RECORDING);
    char body[256];
    snprintf(body, sizeof body,
             "{\"choices\": [{\"logprobs\": {\"tokens\": [\"token_id:1\", \"token_id:2\"], "
             "\"token_logprobs\": [null, %g]}}]}",
             logprob);
    answer(&s, "{}");
    assert_int_equal(verification_state(s.verification), VERIFICATION_RUNNING);
    answer(&s, body);
    assert_int_equal(await_end(&s), verdict);
    assert_non_null(strstr(verification_reason(s.verification), reason));
    end(&s);
}

static void ends_with_its_verdict(void **state)
{
    (void)state;
    check_verdict(-1.01, VERIFICATION_PASSED, "1 of 1 probes passed");
    check_verdict(-5, VERIFICATION_FAILED, "prefill deviates");
}

static void has_no_verdict_by_a_damaged_recording(void **state)
{
    (void)state;
    struct scene s = begin("{");
    assert_int_equal(await_end(&s), VERIFICATION_UNJUDGED);
    assert_non_null(strstr(verification_reason(s.verification), "damaged"));
    struct error err;
    assert_fails(verification_check_recording("recording.json", &err), &err, "damaged");
    end(&s);
}

static void hangs_up_when_it_is_freed(void **state)
{
    (void)state;
    struct scene s = begin(RECORDING);
    answer(&s, "{}");
    const int connection = accept(s.listener, NULL, NULL);
    end(&s);
    alarm(60); /* the request's own limit is ten minutes */
    wait_for_hang_up(connection);
    alarm(0);
}

int main(void)
{
    setenv("no_proxy", "*", 1);
    signal(SIGPIPE, SIG_IGN); /* as the gateway's loop does */
    const struct CMUnitTest tests[] = {
        IN_SCRATCH_FOLDER(hangs_up_when_it_is_freed), /* first, so that its thread has ended by the exit */
        IN_SCRATCH_FOLDER(ends_with_its_verdict),
        IN_SCRATCH_FOLDER(has_no_verdict_by_a_damaged_recording),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
