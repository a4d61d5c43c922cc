/* `local`: this machine's CPU, as much of it as this process may use. */
#include <dirent.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "backend/cpu/cpu.h"
#include "base/alloc.h"
#include "base/file.h"
#include "base/machine.h"
#include "base/units.h"
#include "plan/hardware/parts.h"

enum { MAX_CPUS = 8192, MEASURING_MIB = 288, THREAD_MEASURING_MIB = 16 /* see backend/cpu/ceilings.c */ };

/* Empty if there is no such file. */
static struct buffer read_under(const char *folder, const char *name)
{
    struct buffer text = {0};
    struct error ignored;
    char *path = xasprintf("%s/%s", folder, name);
    file_read(path, &text, &ignored);
    free(path);
    return text;
}

/* `list` is the kernel's: "0-15,32-47". */
static bool has_allowed_cpu(const char *list)
{
    cpu_set_t allowed[MAX_CPUS / CPU_SETSIZE];
    const bool knows = sched_getaffinity(0, sizeof allowed, allowed) == 0;
    for (char *end; *list >= '0' && *list <= '9'; list = end + (*end == ',')) {
        size_t cpu = strtoul(list, &end, 10);
        const size_t last = *end == '-' ? strtoul(end + 1, &end, 10) : cpu;
        for (; cpu <= last && cpu < MAX_CPUS; cpu++)
            if (!knows || CPU_ISSET_S(cpu, sizeof allowed, allowed))
                return true;
    }
    return false;
}

/* A domain counts if a rank could run there, so one of expansion memory does not. */
static int count_domains(const char *root)
{
    char *folder = xasprintf("%s/sys/devices/system/node", root);
    DIR *dir = opendir(folder);
    int n = 0;
    for (const struct dirent *entry; dir && (entry = readdir(dir));) {
        char *name = xasprintf("%s/cpulist", entry->d_name);
        struct buffer list = read_under(folder, name);
        n += strncmp(entry->d_name, "node", 4) == 0 && has_allowed_cpu(buffer_text(&list));
        buffer_free(&list);
        free(name);
    }
    if (dir)
        closedir(dir);
    free(folder);
    return MAX(n, 1);
}

static void write_title(const char *root, const char *kernels, struct hardware *h)
{
    struct buffer info = read_under(root, "proc/cpuinfo");
    const char *line = strstr(buffer_text(&info), "model name"), *colon = line ? strstr(line, ": ") : NULL;
    const char *model = colon ? colon + 2 : "CPU"; /* Arm's kernel gives no name */
    char *title = xasprintf("This machine: %.*s, %d core%s, %s", (int)MIN(strcspn(model, "\n"), 72), model,
                            h->n_cores, h->n_cores == 1 ? "" : "s", kernels);
    hardware_copy_text(h->title, sizeof h->title, title);
    free(title);
    buffer_free(&info);
}

static bool measure_rates(const char *root, int n_threads, struct hardware *h, struct error *err)
{
    /* A control group would kill the process, and leave no message. */
    const uint64_t needed_bytes = (MEASURING_MIB + (uint64_t)n_threads * THREAD_MEASURING_MIB) << 20;
    if (h->usable_bytes < needed_bytes)
        return error_set(
            err, ERR_NO_ROOM,
            "measuring this machine takes %s of memory, and only %s can be spared; free some, or "
            "describe the machine in a file",
            format_bytes(needed_bytes).text, format_bytes(h->usable_bytes).text);
    struct device *device = cpu_device_new((struct device_options){.n_threads = n_threads}, err);
    struct backend *b = device ? device->open(device, NULL, NULL, err) : NULL;
    struct ceilings ceilings;
    const bool ok = b && b->measure(&(struct stream){.backend = b}, &ceilings, err);
    if (ok) {
        h->bytes_per_s = ceilings.bytes_per_s;
        memcpy(h->operations_per_s, ceilings.operations_per_s, sizeof ceilings.operations_per_s);
        write_title(root, device->kernels, h);
    }
    backend_close(b);
    device_free(device);
    return ok;
}

bool hardware_measure(struct local_options local, struct hardware *out, struct error *err)
{
    const char *root = local.root ? local.root : "";
    *out = hardware_blank_cpu();
    snprintf(out->name, sizeof out->name, "local");
    out->is_local = true;
    const int n_cores = machine_cores(root), n_threads = local.n_threads ? local.n_threads : n_cores;
    const int n_domains = count_domains(root);
    out->n_cores = MIN(n_cores, n_threads);
    out->n_domains = MIN(n_domains, out->n_cores);
    const uint64_t installed_bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    out->usable_bytes = machine_spare_memory(root);
    out->memory_bytes = MAX(installed_bytes, out->usable_bytes);
    if (!measure_rates(root, n_threads, out, err))
        return false;
    hardware_measure_disk(local.folder ? local.folder : ".", out);
    return true;
}
