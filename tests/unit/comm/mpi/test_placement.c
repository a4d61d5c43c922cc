#include <limits.h>

#include "base/alloc.h"
#include "base/buffer.h"
#include "comm/mpi/placement.h"
#include "support/check.h"

enum { MAX_RANKS = 200 };

static const char LARGE[] = "package:2 group:4 [numa] core:24 pu:1";
/* As Linux numbers them: CPUs 0 to 7 are the cores' first threads. */
static const char SMT[] = "package:2 [numa] core:4 pu:2(indexes=0,8,1,9,2,10,3,11,4,12,5,13,6,14,7,15)";

struct placed {
    int n_threads[MAX_RANKS];
    char cpus[MAX_RANKS][32];
};

/* Rank i has masks[i % n_masks]. */
static struct placed place(const char *machine, const char *const *masks, int n_masks, int n_ranks, int quota)
{
    hwloc_topology_t topology;
    assert_int_equal(hwloc_topology_init(&topology), 0);
    assert_int_equal(hwloc_topology_set_synthetic(topology, machine), 0);
    assert_int_equal(hwloc_topology_load(topology), 0);
    struct placement places[MAX_RANKS];
    hwloc_cpuset_t sets[MAX_RANKS];
    for (int i = 0; i < n_ranks; i++) {
        places[i].mask = sets[i] = hwloc_bitmap_alloc();
        assert_int_equal(hwloc_bitmap_list_sscanf(sets[i], masks[i % n_masks]), 0);
    }
    divide_cores(topology, places, n_ranks, quota);
    struct placed out;
    for (int i = 0; i < n_ranks; i++) {
        out.n_threads[i] = places[i].n_threads;
        hwloc_bitmap_list_snprintf(out.cpus[i], sizeof out.cpus[i], places[i].cpus);
        hwloc_bitmap_free(places[i].cpus);
        hwloc_bitmap_free(sets[i]);
    }
    hwloc_topology_destroy(topology);
    return out;
}

static void expect_placed(const struct placed *p, int n_ranks, const char *wanted)
{
    struct buffer text = {0};
    for (int i = 0; i < n_ranks; i++)
        buffer_printf(&text, "%s%d on %s", i ? "; " : "", p->n_threads[i], p->cpus[i]);
    assert_string_equal(text.data, wanted);
    buffer_free(&text);
}

static void expect(const char *machine, const char *mask, int n_ranks, int quota, const char *wanted)
{
    const struct placed p = place(machine, &mask, 1, n_ranks, quota);
    expect_placed(&p, n_ranks, wanted);
}

static void few_ranks_take_whole_domains(void **state)
{
    (void)state;
    expect(LARGE, "0-191", 1, INT_MAX, "192 on 0-191");
    expect(LARGE, "0-191", 2, INT_MAX, "96 on 0-95; 96 on 96-191");
    expect(LARGE, "0-191", 3, INT_MAX, "48 on 0-47; 48 on 48-95; 96 on 96-191");
}

static void many_ranks_share_domains_evenly(void **state)
{
    (void)state;
    static const int counts[] = {8, 16, 200};
    for (size_t c = 0; c < COUNT_OF(counts); c++) {
        const int n = counts[c];
        const struct placed p = place(LARGE, &(const char *){"0-191"}, 1, n, INT_MAX);
        for (int i = 0; i < n; i++) {
            const int first = i / (n / 8) * 24;
            char *domain = xasprintf("%d-%d", first, first + 23);
            assert_int_equal(p.n_threads[i], MAX(1, 192 / n));
            assert_string_equal(p.cpus[i], domain);
            free(domain);
        }
    }
}

static void threads_of_a_core_count_once(void **state)
{
    (void)state;
    expect(SMT, "0-15", 2, INT_MAX, "4 on 0-3,8-11; 4 on 4-7,12-15");
    expect(SMT, "8-15", 2, INT_MAX, "4 on 8-11; 4 on 12-15");
    expect(SMT, "0-3,8-9", 2, INT_MAX, "2 on 0-3,8-9; 2 on 0-3,8-9");
    expect(SMT, "0,8", 2, INT_MAX, "1 on 0,8; 1 on 0,8");
}

static void nobody_leaves_the_mask(void **state)
{
    (void)state;
    expect(LARGE, "20-27", 2, INT_MAX, "4 on 20-23; 4 on 24-27");
    expect(LARGE, "20-27", 1, INT_MAX, "8 on 20-27");
    expect(LARGE, "30-35", 3, INT_MAX, "2 on 30-35; 2 on 30-35; 2 on 30-35");
    expect(LARGE, "500-503", 2, INT_MAX, "1 on 500-503; 1 on 500-503");
}

static void a_launchers_binding_stands(void **state)
{
    (void)state;
    struct placed p = place(LARGE, (const char *[]){"0-95", "96-191"}, 2, 4, INT_MAX);
    expect_placed(&p, 4, "48 on 0-47; 48 on 96-143; 48 on 48-95; 48 on 144-191");
    p = place(LARGE, (const char *[]){"0", "1"}, 2, 2, INT_MAX);
    expect_placed(&p, 2, "1 on 0; 1 on 1");
}

static void the_quota_is_shared(void **state)
{
    (void)state;
    expect(LARGE, "0-191", 2, 9, "5 on 0-95; 4 on 96-191");
    expect(LARGE, "0-191", 3, 150, "48 on 0-47; 48 on 48-95; 54 on 96-191");
    expect(LARGE, "0-191", 2, 0, "1 on 0-95; 1 on 96-191");
}

static void memory_of_the_whole_machine_binds_nobody_to_it(void **state)
{
    (void)state;
    expect("[numa] package:2 [numa] core:4 pu:1", "0-7", 2, INT_MAX, "4 on 0-3; 4 on 4-7");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(few_ranks_take_whole_domains),
        cmocka_unit_test(many_ranks_share_domains_evenly),
        cmocka_unit_test(threads_of_a_core_count_once),
        cmocka_unit_test(nobody_leaves_the_mask),
        cmocka_unit_test(a_launchers_binding_stands),
        cmocka_unit_test(the_quota_is_shared),
        cmocka_unit_test(memory_of_the_whole_machine_binds_nobody_to_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
