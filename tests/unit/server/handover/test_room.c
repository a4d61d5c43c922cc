#include "base/alloc.h"
#include "base/random.h"
#include "server/handover/room.h"
#include "support/check.h"

enum { PAGE = 10, SLOT = 90, N_GUESTS = 30, N_PARCELS = 40 };

static int fill(struct room *r, struct guest *g, uint64_t size_bytes)
{
    int n = 0;
    while (n < N_PARCELS && room_take(r, g, size_bytes))
        n++;
    return n;
}

static void one_that_stalls_leaves_room_for_any_parcel(void **state)
{
    (void)state;
    struct room r = {.capacity_bytes = 200, .page_bytes = PAGE, .slot_bytes = SLOT};
    struct guest stalled = {0}, other = {0};
    assert_int_equal(fill(&r, &stalled, PAGE), 5);
    assert_false(room_take(&r, &stalled, PAGE + SLOT));
    assert_true(room_take(&r, &other, PAGE + SLOT));
    room_give_back(&r, &other, PAGE + SLOT);
    assert_int_equal(fill(&r, &other, PAGE), 5);
}

static void pages_cannot_keep_a_state_out(void **state)
{
    (void)state;
    struct room r = {.capacity_bytes = 200, .page_bytes = PAGE, .slot_bytes = SLOT};
    struct guest guests[N_GUESTS] = {0}, last = {0};
    for (int i = 0; i < N_GUESTS; i++)
        fill(&r, &guests[i], PAGE);
    assert_true(room_take(&r, &last, PAGE + SLOT));
    assert_int_equal(r.used_bytes, 200);
}

static void shares_follow_the_number_of_guests(void **state)
{
    (void)state;
    struct room r = {.capacity_bytes = 200, .page_bytes = PAGE};
    struct guest guests[4] = {0}, *first = &guests[0];
    for (int i = 1; i < 4; i++)
        assert_true(room_take(&r, &guests[i], PAGE));
    assert_int_equal(fill(&r, first, PAGE), 5);
    room_leave(&r, &guests[1]);
    room_leave(&r, &guests[2]);
    assert_int_equal(fill(&r, first, PAGE), 5);
}

/* Guests take their parcels in order, and give them back in order, at random times. */
static void all_finish_within_the_least_capacity(void **state)
{
    (void)state;
    for (uint64_t slot = 0; slot <= SLOT; slot += 3) {
        struct random random = {slot};
        struct room r = {.capacity_bytes = 2 * (PAGE + slot), .page_bytes = PAGE, .slot_bytes = slot};
        struct guest guests[N_GUESTS] = {0};
        int n_taken[N_GUESTS] = {0}, n_sent[N_GUESTS] = {0}, n_finished = 0;
        for (int turn = 0; turn < 1000000 && n_finished < N_GUESTS; turn++) {
            const int i = random_below(&random, N_GUESTS);
            const uint64_t last_bytes = 1 + i % PAGE + slot;
            if (n_taken[i] < N_PARCELS && random_below(&random, 4)) {
                n_taken[i] += room_take(&r, &guests[i], n_taken[i] == N_PARCELS - 1 ? last_bytes : PAGE);
            } else if (n_sent[i] < n_taken[i]) {
                room_give_back(&r, &guests[i], ++n_sent[i] == N_PARCELS ? last_bytes : PAGE);
                n_finished += n_sent[i] == N_PARCELS;
            }
            if (n_sent[i] == N_PARCELS)
                room_leave(&r, &guests[i]);
            assert_true(r.used_bytes <= r.capacity_bytes);
        }
        assert_int_equal(n_finished, N_GUESTS);
        assert_true(r.used_bytes == 0 && r.plain_bytes == 0 && r.n_guests == 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_that_stalls_leaves_room_for_any_parcel),
        cmocka_unit_test(pages_cannot_keep_a_state_out),
        cmocka_unit_test(shares_follow_the_number_of_guests),
        cmocka_unit_test(all_finish_within_the_least_capacity),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
