#include "base/machine.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"

enum { MAX_CPUS = 8192, UNTOUCHED_BYTES = 512 << 20 };
static const uint64_t UNLIMITED = UINT64_MAX;

static FILE *open_in(const char *folder, const char *name)
{
    char *path = xasprintf("%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    free(path);
    return file;
}

/* The first line that begins with `key`, less that key; or "". */
struct line {
    char text[4096];
};

static struct line read_line(const char *folder, const char *name, const char *key)
{
    struct line found = {0};
    FILE *file = open_in(folder, name);
    for (struct line line; file && !found.text[0] && fgets(line.text, sizeof line.text, file);)
        if (strncmp(line.text, key, strlen(key)) == 0)
            snprintf(found.text, sizeof found.text, "%s", line.text + strlen(key));
    if (file)
        fclose(file);
    return found;
}

/* Words such as "max" and "-1" give the fallback. */
static uint64_t leading_number(const char *text, uint64_t fallback)
{
    text += strspn(text, " \t");
    return *text >= '0' && *text <= '9' ? strtoull(text, NULL, 10) : fallback;
}

static uint64_t read_number(const char *folder, const char *name, const char *key, uint64_t fallback)
{
    return leading_number(read_line(folder, name, key).text, fallback);
}

static bool lists_controller(const char *controllers, const char *wanted)
{
    char *list = xasprintf(",%s,", controllers);
    char *item = xasprintf(",%s,", wanted);
    const bool listed = strstr(list, item) != NULL;
    free(item);
    free(list);
    return listed;
}

/* The tightest limit among this process's groups and their ancestors. In a container the group's own
 * folder may be mounted in place of the root, which the walk upwards reaches as well. */
static uint64_t group_limit(const char *root, const char *controller,
                            uint64_t (*limit_of)(const char *folder))
{
    uint64_t limit = UNLIMITED;
    FILE *file = open_in(root, "proc/self/cgroup");
    for (struct line line; file && fgets(line.text, sizeof line.text, file);) {
        char *rest = line.text; /* NUMBER:CONTROLLERS:PATH */
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":");
        if (!rest || (*controllers && !lists_controller(controllers, controller)))
            continue;
        rest[strcspn(rest, "\n")] = 0;
        for (char *end = rest + strlen(rest); end; end = strrchr(rest, '/')) {
            *end = 0;
            char *folder = xasprintf("%s/sys/fs/cgroup/%s%s", root, *controllers ? controller : "", rest);
            const uint64_t own = limit_of(folder);
            limit = MIN(limit, own);
            free(folder);
        }
    }
    if (file)
        fclose(file);
    return limit;
}

static uint64_t group_cores(const char *folder)
{
    const struct line both = read_line(folder, "cpu.max", "");
    const char *space = strchr(both.text, ' ');
    const uint64_t quota =
        space ? leading_number(both.text, 0) : read_number(folder, "cpu.cfs_quota_us", "", 0);
    const uint64_t period =
        space ? leading_number(space, 0) : read_number(folder, "cpu.cfs_period_us", "", 0);
    return quota && period ? quota / period : UNLIMITED;
}

static uint64_t memory_stat(const char *folder, const char *v1_key, const char *v2_key)
{
    return read_number(folder, "memory.stat", v1_key, read_number(folder, "memory.stat", v2_key, 0));
}

static uint64_t group_spare_memory(const char *folder)
{
    const uint64_t killed_at =
        read_number(folder, "memory.max", "", read_number(folder, "memory.limit_in_bytes", "", UNLIMITED));
    const uint64_t throttled_at = read_number(folder, "memory.high", "", UNLIMITED);
    const uint64_t limit = MIN(killed_at, throttled_at);
    /* Cached files count as use, but are given up on demand, unless memory is their only home (tmpfs). */
    const uint64_t used =
        memory_stat(folder, "total_rss ", "anon ") + memory_stat(folder, "total_shmem ", "shmem ");
    return limit - MIN(used, limit);
}

static int affinity_cores(const char *root)
{
    cpu_set_t allowed[MAX_CPUS / CPU_SETSIZE];
    if (sched_getaffinity(0, sizeof allowed, allowed) != 0)
        return (int)sysconf(_SC_NPROCESSORS_ONLN);
    /* Threads of one core share its vector units. A core goes by the number of its first thread. */
    cpu_set_t cores[MAX_CPUS / CPU_SETSIZE] = {0};
    for (size_t cpu = 0; cpu < MAX_CPUS; cpu++) {
        if (!CPU_ISSET_S(cpu, sizeof allowed, allowed))
            continue;
        char *folder = xasprintf("%s/sys/devices/system/cpu/cpu%zu/topology", root, cpu);
        const size_t core = read_number(folder, "thread_siblings_list", "", cpu);
        CPU_SET_S(core, sizeof cores, cores);
        free(folder);
    }
    return CPU_COUNT_S(sizeof cores, cores);
}

int machine_cpu_quota(const char *root)
{
    const uint64_t quota = group_limit(root, "cpu", group_cores);
    return (int)MIN(quota, INT_MAX);
}

int machine_cores(const char *root)
{
    const int cores = affinity_cores(root), quota = machine_cpu_quota(root);
    return MAX(1, MIN(cores, quota));
}

/* What is left under one of the limits that `ulimit` sets, as batch schedulers do. These also count what is
 * mapped and never touched, such as stacks and the ends of arenas. */
static uint64_t rlimit_spare(const char *root, const char *limit_key, const char *used_key)
{
    const uint64_t limit = read_number(root, "proc/self/limits", limit_key, UNLIMITED);
    const uint64_t used = 1024 * read_number(root, "proc/self/status", used_key, 0);
    const uint64_t left = limit - MIN(used, limit);
    return left - MIN(left / 2, UNTOUCHED_BYTES);
}

uint64_t machine_spare_memory(const char *root)
{
    const uint64_t installed_kib = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE) / 1024;
    const uint64_t available = 1024 * read_number(root, "proc/meminfo", "MemAvailable:", installed_kib);
    const uint64_t limit = group_limit(root, "memory", group_spare_memory);
    const uint64_t data = rlimit_spare(root, "Max data size", "VmData:");
    const uint64_t addresses = rlimit_spare(root, "Max address space", "VmSize:");
    return MIN(MIN(available, limit), MIN(data, addresses));
}

uint64_t process_memory(void)
{
    return 1024 * read_number("/proc/self", "status", "VmRSS:", 0);
}

uint64_t process_peak_memory(void)
{
    return 1024 * read_number("/proc/self", "status", "VmHWM:", 0);
}
