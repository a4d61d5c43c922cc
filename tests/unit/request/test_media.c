#include <sched.h>

#include "base/base64.h"
#include "request/media/media.h"
#include "support/check.h"

struct passer {
    struct gate *gate;
    uint64_t size_bytes;
    pthread_t thread;
};

static void *pass(void *context)
{
    struct passer *p = context;
    gate_enter(p->gate, p->size_bytes);
    return NULL;
}

/* Returns the bytes that are held once so many have arrived. */
static uint64_t held_after(struct gate *g, uint64_t n_arrived)
{
    for (;; sched_yield()) {
        pthread_mutex_lock(&g->lock);
        const bool all_came = g->n_arrived == n_arrived;
        const uint64_t held_bytes = g->held_bytes;
        pthread_mutex_unlock(&g->lock);
        if (all_came)
            return held_bytes;
    }
}

static void a_small_need_waits_behind_a_large_one(void **state)
{
    (void)state;
    struct gate gate;
    gate_init(&gate, 10);
    gate_enter(&gate, 5);
    struct passer large = {.gate = &gate, .size_bytes = 10}, small = {.gate = &gate, .size_bytes = 1};
    pthread_create(&large.thread, NULL, pass, &large);
    assert_int_equal(held_after(&gate, 2), 5);
    pthread_create(&small.thread, NULL, pass, &small);
    assert_int_equal(held_after(&gate, 3), 5);

    gate_leave(&gate, 5);
    pthread_join(large.thread, NULL);
    assert_int_equal(held_after(&gate, 3), 10);
    gate_leave(&gate, 10);
    pthread_join(small.thread, NULL);
    assert_int_equal(held_after(&gate, 3), 1);
    gate_destroy(&gate);
}

static struct cache_key numbered(int number)
{
    return key_extend(&(struct cache_key){0}, &number, sizeof number);
}

/* Each decoding passes the gate once. */
static void only_the_latest_sound_images_are_remembered(void **state)
{
    (void)state;
    static const char one_pixel[] = "R0lGODlhAQABAIAAAAAAAP///ywAAAAAAQABAAACAkQBADs=";
    struct error err;
    struct buffer gif = {0};
    assert_ok(base64_decode(&gif, one_pixel, strlen(one_pixel), &err), &err);
    struct media *m = media_new("", NULL, "");
    for (int i = 0; i < 2 * N_KNOWN_IMAGES; i++) {
        const struct cache_key digest = numbered(i % N_KNOWN_IMAGES);
        assert_ok(media_check_image(m, &gif, &digest, 1, &err), &err);
    }
    assert_int_equal(m->gate.n_passed, N_KNOWN_IMAGES);

    const struct cache_key first = numbered(0), newcomer = numbered(-1);
    assert_ok(media_check_image(m, &gif, &newcomer, 1, &err), &err);
    buffer_truncate(&gif, 20);
    assert_false(media_check_image(m, &gif, &first, 1, &err));
    assert_int_equal(m->gate.held_bytes, 0);
    media_free(m);
    buffer_free(&gif);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_small_need_waits_behind_a_large_one),
        cmocka_unit_test(only_the_latest_sound_images_are_remembered),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
