/* Measuring this machine. No test asks for any speed, only that there is one. */
#include <linux/magic.h>
#include <sched.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/machine.h"
#include "base/path.h"
#include "base/random.h"
#include "plan/hardware/parts.h"
#include "support/check.h"

enum { SHARD_BYTES = 17 << 20 };

static void put(const char *path, const char *text)
{
    struct error err;
    assert_ok(path_write_text(path, text, &err), &err);
}

static bool is_tmpfs(const char *path)
{
    struct statfs disk;
    return statfs(path, &disk) == 0 && disk.f_type == TMPFS_MAGIC;
}

static void expect_disk(const char *folder, const char *note)
{
    struct hardware h = {0};
    hardware_measure_disk(folder, &h);
    if (!strstr(h.disk_note, note))
        fail_msg("the note is \"%s\"", h.disk_note);
    assert_int_equal(h.disk_bytes_per_s > 0, !strstr(h.disk_note, "not measured"));
}

static void the_machine_is_what_its_files_say(void **state)
{
    (void)state;
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        skip(); /* more CPUs than one set holds */
    int first = 0;
    while (!CPU_ISSET(first, &allowed))
        first++;
    char *own = xasprintf("%d\n", first), *others = xasprintf("9000,%d-1023\n", first + 1);
    put("sys/devices/system/node/node0/cpulist", own);
    put("sys/devices/system/node/node1/cpulist", others);
    put("sys/devices/system/node/node2/cpulist", "\n");
    put("sys/devices/system/node/node3/cpulist", "8000-8100\n");
    put("proc/meminfo", "MemAvailable: 1048576 kB\n");
    put("proc/cpuinfo", "processor\t: 0\nmodel name\t: Pebble 9\nflags\t: none\n");
    const int n_threads = MIN(machine_cores("."), 3);
    struct hardware h;
    struct error err;
    assert_ok(hardware_find("local", (struct local_options){".", "/proc", n_threads}, &h, &err), &err);
    assert_true(h.is_local && h.kind == HARDWARE_CPU);
    assert_non_null(strstr(h.title, "Pebble 9, "));
    assert_int_equal(h.usable_bytes, 1 << 30);
    assert_int_equal(h.n_cores, n_threads);
    assert_int_equal(h.n_domains, MIN(n_threads, 2));
    assert_true(h.bytes_per_s > 0);
    for (int type = 0; type < ARITHMETICS; type++)
        assert_true(h.operations_per_s[type] > 0);

    json_t *written = hardware_json(&h);
    struct hardware read;
    assert_ok(hardware_read(written, NULL, "", &read, &err), &err);
    assert_close(read.bytes_per_s, h.bytes_per_s, 1e-5 * h.bytes_per_s);
    assert_int_equal(read.memory_bytes, h.memory_bytes);
    assert_int_equal(read.n_domains, h.n_domains);
    json_decref(written);
    free(others);
    free(own);
}

static void too_little_memory_to_measure_is_an_error(void **state)
{
    (void)state;
    put("proc/meminfo", "MemAvailable: 100000 kB\n");
    struct hardware h;
    struct error err;
    assert_fails(hardware_measure((struct local_options){.root = "."}, &h, &err), &err,
                 "only 102 MB can be spared");
}

static void a_disk_is_measured_on_a_file_that_leaves_no_trace(void **state)
{
    (void)state;
    if (is_tmpfs("."))
        skip();
    put("model/hollow.safetensors", "");
    assert_int_equal(truncate("model/hollow.safetensors", SHARD_BYTES), 0);
    expect_disk("model/not/yet/there", "measured on a temporary file");
    assert_int_equal(unlink("model/hollow.safetensors"), 0);
    assert_int_equal(rmdir("model"), 0);
}

/* The limit stands in for a full disk. */
static void a_shard_is_read_where_nothing_can_be_written(void **state)
{
    (void)state;
    if (is_tmpfs("."))
        skip();
    struct random random = {1};
    char *bytes = xmalloc(SHARD_BYTES);
    for (size_t i = 0; i < SHARD_BYTES; i++)
        bytes[i] = (char)random_bits(&random);
    free(scratch_file(".", "blob", bytes, SHARD_BYTES));
    free(bytes);
    struct error err;
    assert_ok(path_write_link("model/model.safetensors", "../blob", &err), &err);
    struct rlimit before;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &before), 0);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1 << 20, before.rlim_max}), 0);
    expect_disk("model", "measured on the model's largest shard");
    expect_disk(".", "not measured: it has no shard to read");
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &before), 0);
}

static void a_folder_that_cannot_be_written_is_no_failure(void **state)
{
    (void)state;
    expect_disk("/proc", "cannot be written");
}

static void memory_is_not_taken_for_a_disk(void **state)
{
    (void)state;
    if (!is_tmpfs("/dev/shm") || access("/dev/shm", W_OK) != 0)
        skip();
    expect_disk("/dev/shm", "tmpfs");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_SCRATCH_FOLDER(the_machine_is_what_its_files_say),
        IN_SCRATCH_FOLDER(too_little_memory_to_measure_is_an_error),
        IN_SCRATCH_FOLDER(a_disk_is_measured_on_a_file_that_leaves_no_trace),
        IN_SCRATCH_FOLDER(a_shard_is_read_where_nothing_can_be_written),
        cmocka_unit_test(a_folder_that_cannot_be_written_is_no_failure),
        cmocka_unit_test(memory_is_not_taken_for_a_disk),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
