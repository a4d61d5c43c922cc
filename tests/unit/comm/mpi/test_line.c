#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/buffer.h"
#include "comm/mpi/line.h"
#include "support/check.h"

struct pair {
    struct line near, far;
    struct buffer heard;
};

static void pair_open(struct pair *p)
{
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    *p = (struct pair){0};
    line_open(&p->near, ends[0]);
    line_open(&p->far, ends[1]);
}

static void pair_close(struct pair *p)
{
    close(p->near.fd);
    close(p->far.fd);
    free(p->far.body);
    buffer_free(&p->heard);
}

static void note(void *context, struct line *l)
{
    buffer_printf(context, "%d<%.*s>", (int)l->head.kind, (int)l->head.size_bytes, l->body);
}

static void messages_survive_any_cutting(void **state)
{
    (void)state;
    struct pair p;
    pair_open(&p);
    line_send(&p.near, MESSAGE_REPLY, (struct iovec[]){{"ab", 2}, {NULL, 0}, {"c", 1}}, 3);
    assert_true(line_offer(&p.near, MESSAGE_DISMISSAL, NULL, 0));
    line_send(&p.near, MESSAGE_ORDER, &(struct iovec){"a longer one than before", 24}, 1);
    char wire[200];
    const size_t size = (size_t)read(p.far.fd, wire, sizeof wire);
    for (size_t piece = 1; piece <= size; piece++) {
        for (size_t at = 0; at < size; at += piece) {
            assert_true(write(p.near.fd, wire + at, size - at < piece ? size - at : piece) > 0);
            assert_int_equal(line_receive(&p.far, note, &p.heard), LINE_OPEN);
        }
        assert_string_equal(buffer_text(&p.heard), "3<abc>2<>0<a longer one than before>");
        buffer_truncate(&p.heard, 0);
    }
    assert_int_equal(line_receive(&p.far, note, &p.heard), LINE_OPEN);
    line_cut(&p.near);
    assert_int_equal(line_receive(&p.far, note, &p.heard), LINE_CLOSED);
    pair_close(&p);
}

static void an_absurd_size_is_refused(void **state)
{
    (void)state;
    struct pair p;
    pair_open(&p);
    const struct message_head head = {MESSAGE_REPLY, UINT64_MAX};
    assert_int_equal(write(p.near.fd, &head, sizeof head), sizeof head);
    assert_int_equal(line_receive(&p.far, note, &p.heard), LINE_TOO_LARGE);
    pair_close(&p);
}

static void an_offer_never_waits(void **state)
{
    (void)state;
    struct pair p;
    pair_open(&p);
    int n = 0;
    while (line_offer(&p.near, MESSAGE_PULSE, "x", 1))
        n++;
    assert_true(n > 0);
    for (int i = 0; i < n; i++)
        assert_int_equal(line_receive(&p.far, note, &p.heard), LINE_OPEN);
    assert_int_equal(p.heard.length, 4 * (size_t)n);
    pair_close(&p);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(messages_survive_any_cutting),
        cmocka_unit_test(an_absurd_size_is_refused),
        cmocka_unit_test(an_offer_never_waits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
