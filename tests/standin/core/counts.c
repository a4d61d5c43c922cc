/* The counters, and the files that tests read them from. */
#include "core.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { FORMAT_VERSION = 1, N_SLOTS = 1024 /* several times the number of entry points */ };
enum span { TOTAL, INTERVAL, N_SPANS };

static const char *const table_names[N_TABLES] = {"calls", "phase_one", "phase_two", "kernels", "replayed"};
static const char *const counter_names[N_COUNTERS] = {
    "copies_to_device", "bytes_to_device",  "copies_to_host",  "bytes_to_host",
    "copies_on_device", "bytes_on_device",  "blocking_copies", "allocations",
    "host_allocations", "synchronisations", "refusals",
};
static const char *const kind_names[N_KINDS] = {
    "tensors",  "scalars", "int_arrays", "tensor_lists", "executors",
    "contexts", "streams", "events",     "graphs",       "communicators",
};

static struct slot {
    const char *name;
    uint64_t n[N_SPANS][N_TABLES];
} slots[N_SLOTS];
static struct slot *used[N_SLOTS];
static size_t n_used;
static uint64_t counters[N_SPANS][N_COUNTERS];
static int device = -1; /* the last on which a call was made */
static pid_t counting;  /* a forked child must not write its parent's counts as its own */

void count_name(enum table table, const char *name)
{
    size_t hash = 0;
    for (const char *c = name; *c; c++)
        hash = hash * 33 + (unsigned char)*c;
    struct slot *slot = &slots[hash % N_SLOTS];
    while (slot->name && slot->name != name && strcmp(slot->name, name) != 0)
        slot = &slots[++hash % N_SLOTS];
    if (!slot->name) {
        slot->name = name;
        used[n_used++] = slot;
        counting = getpid();
    }
    slot->n[TOTAL][table]++;
    slot->n[INTERVAL][table]++;
    if (context_current())
        device = context_current()->device;
}

void count_add(enum counter counter, uint64_t n)
{
    counters[TOTAL][counter] += n;
    counters[INTERVAL][counter] += n;
}

/* Opens the process's file and writes an object's first members. NULL if no test wants them. */
static FILE *begin_record(const char *extension, const char *mode, enum span span)
{
    if (!settings()->counts[0])
        return NULL;
    char path[sizeof settings()->counts + 32];
    snprintf(path, sizeof path, "%s/%d.%s", settings()->counts, (int)getpid(), extension);
    FILE *file = fopen(path, mode);
    if (!file) {
        fprintf(stderr, "Ascend stand-in: cannot write %s; ASCEND_STANDIN_COUNTS must name a folder\n", path);
        return NULL;
    }
    fprintf(file, "{\"version\":%d,\"device\":%d", FORMAT_VERSION, device);
    for (int i = 0; i < N_COUNTERS; i++)
        fprintf(file, ",\"%s\":%" PRIu64, counter_names[i], counters[span][i]);
    for (int table = 0; table < N_TABLES; table++) {
        fprintf(file, ",\"%s\":{", table_names[table]);
        for (size_t i = 0, n = 0; i < n_used; i++)
            if (used[i]->n[span][table])
                fprintf(file, "%s\"%s\":%" PRIu64, n++ ? "," : "", used[i]->name, used[i]->n[span][table]);
        fputc('}', file);
    }
    return file;
}

void counts_end_interval(void)
{
    count_add(SYNCHRONISATIONS, 1);
    FILE *file = begin_record("jsonl", "ae", INTERVAL);
    if (file) {
        fputs("}\n", file);
        fclose(file);
    }
    memset(counters[INTERVAL], 0, sizeof counters[INTERVAL]);
    for (size_t i = 0; i < n_used; i++)
        memset(used[i]->n[INTERVAL], 0, sizeof used[i]->n[INTERVAL]);
}

void counts_write_totals(void)
{
    FILE *file = begin_record("json", "we", TOTAL);
    if (!file)
        return;
    fprintf(file, ",\"peak_device_bytes\":%zu,\"finalised\":%s,\"leaks\":{", memory_peak(),
            standin_initialised ? "false" : "true");
    fprintf(file, "\"device_blocks\":%zu,\"host_blocks\":%zu", memory_blocks(false), memory_blocks(true));
    for (int kind = 0; kind < N_KINDS; kind++)
        fprintf(file, ",\"%s\":%zu", kind_names[kind], objects_live(kind));
    fputs("}}\n", file);
    fclose(file);
}

__attribute__((destructor)) static void write_at_exit(void)
{
    if (counting != getpid())
        return;
    standin_lock();
    counts_write_totals();
    standin_unlock();
}
