/* Each test builds a /proc and a /sys in its working folder. */
#include <sched.h>

#include "base/alloc.h"
#include "base/machine.h"
#include "base/path.h"
#include "support/check.h"

#define GROUPS "sys/fs/cgroup/"

static void put(const char *path, const char *text)
{
    struct error err;
    assert_ok(path_write_text(path, text, &err), &err);
}

static cpu_set_t affinity(void)
{
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        skip(); /* more CPUs than one set holds */
    return allowed;
}

/* A quota can only lower the number of CPUs that this test really has. */
static void expect_cores(int quota)
{
    const cpu_set_t allowed = affinity();
    assert_int_equal(machine_cores("."), MIN(quota, CPU_COUNT(&allowed)));
}

static void cores_follow_the_affinity_mask(void **state)
{
    (void)state;
    expect_cores(CPU_SETSIZE);
    const cpu_set_t allowed = affinity();
    cpu_set_t one = {0};
    CPU_SET(sched_getcpu(), &one);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    const int cores = machine_cores(".");
    assert_int_equal(sched_setaffinity(0, sizeof allowed, &allowed), 0);
    assert_int_equal(cores, 1);
}

static void threads_of_one_core_count_once(void **state)
{
    (void)state;
    const cpu_set_t allowed = affinity();
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        char *path = xasprintf("sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", cpu);
        if (CPU_ISSET(cpu, &allowed))
            put(path, "0-1023\n");
        free(path);
    }
    expect_cores(1);
}

static void a_v2_quota_is_rounded_down_and_inherited(void **state)
{
    (void)state;
    put("proc/self/cgroup", "0::/pod/box\n");
    put(GROUPS "pod/box/cpu.max", "max 100000\n");
    expect_cores(CPU_SETSIZE);
    put(GROUPS "pod/box/cpu.max", "100000 50000\n");
    expect_cores(2);
    put(GROUPS "pod/cpu.max", "190000 100000\n");
    expect_cores(1);
    put(GROUPS "pod/cpu.max", "10000 100000\n");
    expect_cores(1);
}

static void a_v1_quota_comes_from_the_cpu_controller(void **state)
{
    (void)state;
    put("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/box\n1:name=systemd:/other\n0::/\n");
    put(GROUPS "cpu/other/cpu.cfs_quota_us", "100000\n");
    put(GROUPS "cpu/other/cpu.cfs_period_us", "100000\n");
    put(GROUPS "cpu/box/cpu.cfs_quota_us", "-1\n");
    put(GROUPS "cpu/box/cpu.cfs_period_us", "100000\n");
    expect_cores(CPU_SETSIZE);
    put(GROUPS "cpu/box/cpu.cfs_quota_us", "150000\n");
    expect_cores(1);
}

static const uint64_t AVAILABLE = 8000000ULL * 1024;

static void put_machine(const char *groups)
{
    put("proc/meminfo", "MemTotal:  9000000 kB\nMemFree:  1000 kB\nMemAvailable:    8000000 kB\n");
    put("proc/self/cgroup", groups);
}

static void v2_memory_is_the_least_that_any_ancestor_has_left(void **state)
{
    (void)state;
    put_machine("0::/pod/a:b\n");
    put(GROUPS "pod/a:b/memory.max", "max\n");
    put(GROUPS "pod/a:b/memory.high", "max\n");
    put(GROUPS "pod/a:b/memory.stat", "anon_thp 7\nanon 1000\nfile 500000\n");
    assert_int_equal(machine_spare_memory("."), AVAILABLE);
    put(GROUPS "pod/a:b/memory.max", "6000001000\n");
    assert_int_equal(machine_spare_memory("."), 6000000000);
    put(GROUPS "pod/memory.max", "7000000000\n");
    put(GROUPS "pod/memory.stat", "anon 2000000000\n");
    assert_int_equal(machine_spare_memory("."), 5000000000);
    put(GROUPS "pod/memory.stat", "anon 7000000001\n");
    assert_int_equal(machine_spare_memory("."), 0);
}

static void v2_memory_stops_where_throttling_starts(void **state)
{
    (void)state;
    put_machine("0::/\n");
    put(GROUPS "memory.max", "9000\n");
    put(GROUPS "memory.high", "7000\n");
    assert_int_equal(machine_spare_memory("."), 7000);
}

static void files_that_live_in_memory_count_as_used(void **state)
{
    (void)state;
    put_machine("0::/\n");
    put(GROUPS "memory.max", "9000\n");
    put(GROUPS "memory.stat", "anon 1000\nfile 5000\nshmem 3000\nshmem_thp 0\n");
    assert_int_equal(machine_spare_memory("."), 5000);
}

/* The path is the host's, but the container sees its own group at the root. */
static void v1_memory_is_found_in_a_container(void **state)
{
    (void)state;
    put_machine("9:memory:/docker/0123\n");
    put(GROUPS "memory/memory.limit_in_bytes", "9223372036854771712\n");
    put(GROUPS "memory/memory.stat",
        "rss 1\nshmem 2\ntotal_cache 4000\ntotal_rss 1000\ntotal_rss_huge 0\ntotal_shmem 500\n");
    assert_int_equal(machine_spare_memory("."), AVAILABLE);
    put(GROUPS "memory/memory.limit_in_bytes", "9000\n");
    assert_int_equal(machine_spare_memory("."), 7500);
}

static void ulimit_bounds_data_and_addresses(void **state)
{
    (void)state;
    put_machine("0::/\n");
    put("proc/self/status", "VmSize:\t   3 kB\nVmData:\t   1 kB\n");
    put("proc/self/limits", "Max data size   unlimited  unlimited  bytes\nMax stack size  8  8  bytes\n");
    assert_int_equal(machine_spare_memory("."), AVAILABLE);
    put("proc/self/limits", "Max data size   9024  unlimited  bytes\n");
    assert_int_equal(machine_spare_memory("."), 8000 / 2);
    put("proc/self/limits", "Max data size   9024  9024  bytes\nMax address space  9072  9072  bytes\n");
    assert_int_equal(machine_spare_memory("."), 6000 / 2);
    put("proc/self/limits", "Max data size   4294968320  unlimited  bytes\n");
    assert_int_equal(machine_spare_memory("."), 3584ULL << 20);
}

static void missing_and_odd_files_set_no_limit(void **state)
{
    (void)state;
    assert_in_range(machine_spare_memory("."), 1 << 20, 1ULL << 50);
    put_machine("\nnonsense\n3:memory\n0::");
    put(GROUPS "memory.max", "");
    put(GROUPS "cpu.max", "100000 0\n");
    assert_int_equal(machine_spare_memory("."), AVAILABLE);
    expect_cores(CPU_SETSIZE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_SCRATCH_FOLDER(cores_follow_the_affinity_mask),
        IN_SCRATCH_FOLDER(threads_of_one_core_count_once),
        IN_SCRATCH_FOLDER(a_v2_quota_is_rounded_down_and_inherited),
        IN_SCRATCH_FOLDER(a_v1_quota_comes_from_the_cpu_controller),
        IN_SCRATCH_FOLDER(v2_memory_is_the_least_that_any_ancestor_has_left),
        IN_SCRATCH_FOLDER(v2_memory_stops_where_throttling_starts),
        IN_SCRATCH_FOLDER(files_that_live_in_memory_count_as_used),
        IN_SCRATCH_FOLDER(v1_memory_is_found_in_a_container),
        IN_SCRATCH_FOLDER(ulimit_bounds_data_and_addresses),
        IN_SCRATCH_FOLDER(missing_and_odd_files_set_no_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
