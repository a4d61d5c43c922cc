#include "base/alloc.h"
#include "plan/residency.h"
#include "support/check.h"

enum { MB = 1 << 20, N_LAYERS = 20, N_EXPERTS = 16, N_ITEMS = 2 + 5 * N_LAYERS, N_THREADS = 4 };

static struct weight_item item(enum weight_class class, int layer, int count, uint64_t size_bytes)
{
    return (struct weight_item){class, layer, count, size_bytes, size_bytes, .piece_bytes = 64 << 10};
}

static struct residency choose(struct weight_item items[N_ITEMS], uint64_t room_bytes)
{
    struct weight_item *w = items;
    *w++ = item(CLASS_TABLE, -1, 1, (uint64_t)30 * MB);
    *w++ = item(CLASS_TOWER, -4, 1, (uint64_t)20 * MB);
    for (int layer = 0; layer < N_LAYERS; layer++) {
        *w++ = item(CLASS_FIXED, layer, 1, 4096);
        *w++ = item(CLASS_MATRIX, layer, 1, (uint64_t)10 * MB);
        for (int part = 0; part < 3; part++)
            *w++ = item(CLASS_EXPERTS, layer, N_EXPERTS, (uint64_t)N_EXPERTS * MB);
    }
    return residency_choose(items, N_ITEMS, room_bytes, N_THREADS);
}

static uint64_t used_bytes(const struct residency *r)
{
    return r->resident_bytes + streaming_bytes(&r->sizes, N_THREADS);
}

static void it_fills_its_room_and_never_passes_it(void **state)
{
    (void)state;
    struct weight_item items[N_ITEMS];
    const struct residency least = choose(items, 0);
    assert_true(used_bytes(&least) < (uint64_t)5 * MB);
    for (uint64_t room = used_bytes(&least); room < (uint64_t)1200 * MB; room += room / 50) {
        const struct residency r = choose(items, room);
        assert_in_range(used_bytes(&r), room - MIN(room, (uint64_t)3 * MB), room);
        uint64_t resident_bytes = 0;
        for (const struct weight_item *w = items; w < items + N_ITEMS; w++) {
            resident_bytes += w->is_streamed ? 0 : w->packed_bytes;
            assert_true(w->class != CLASS_FIXED || !w->is_streamed);
            assert_true(r.sizes.has_matrices || w->class >= CLASS_TABLE || !w->is_streamed);
        }
        assert_int_equal(r.resident_bytes, resident_bytes);
    }
}

static void experts_get_only_what_the_others_leave(void **state)
{
    (void)state;
    struct weight_item items[N_ITEMS];
    struct residency r = choose(items, (uint64_t)600 * MB);
    assert_int_equal(r.resident_bytes + r.experts_bytes, r.all_bytes);
    assert_in_range(r.sizes.n_cached, 100, 116);
    assert_int_equal(r.matrices_read_bytes, 0);
    r = choose(items, (uint64_t)1 << 40);
    assert_int_equal(r.sizes.n_cached, N_LAYERS * N_EXPERTS);
    assert_int_equal(r.experts_read_bytes, 0);
}

static void resident_matrices_are_spread_among_the_streamed(void **state)
{
    (void)state;
    struct weight_item items[N_ITEMS];
    const struct residency r = choose(items, (uint64_t)115 * MB);
    assert_true(items[0].is_streamed && items[1].is_streamed);
    assert_int_equal(r.matrices_read_bytes, 100 * MB);
    for (int layer = 0; layer + 2 < N_LAYERS; layer++) {
        const struct weight_item *w = &items[3 + 5 * layer];
        assert_in_range(w[0].is_streamed + w[5].is_streamed + w[10].is_streamed, 1, 2);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(it_fills_its_room_and_never_passes_it),
                                       cmocka_unit_test(experts_get_only_what_the_others_leave),
                                       cmocka_unit_test(resident_matrices_are_spread_among_the_streamed)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
