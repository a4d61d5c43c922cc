/* `cairn profile`: where a benchmark's time goes, and how near each part comes to the machine's ceilings. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "cli/report_fields.h"
#include "cli/workload.h"

static void print_ceilings(const json_t *report)
{
    const json_t *list = json_object_get(report, "ceilings");
    printf("%-18s %9s %9s %9s %9s %9s\n", "ceilings", "GB/s", "f32 G/s", "bf16 G/s", "i16 G/s", "i8 G/s");
    for (size_t rank = 0; rank < json_array_size(list); rank++) {
        const json_t *row = json_array_get(list, rank);
        const json_t *rates = json_object_get(row, "operations_per_s");
        printf("rank %-13zu %9.1f %9.0f %9.0f %9.0f %9.0f\n", rank, number_of(row, "bytes_per_s") / 1e9,
               number_of(rates, "f32") / 1e9, number_of(rates, "bf16") / 1e9, number_of(rates, "i16") / 1e9,
               number_of(rates, "i8") / 1e9);
    }
}

static void print_row(const json_t *row, const char *key, double wall_s)
{
    const json_t *label = json_object_get(row, key);
    if (json_is_integer(label))
        printf("%-18d", (int)json_integer_value(label));
    else
        printf("%-18s", json_is_string(label) ? json_string_value(label) : "outside layers");
    printf(" %7.0f %10.2f %5.1f%% %10.2f %9.3f %6.0f%% %9.2f %6.0f%%", number_of(row, "calls"),
           1e3 * number_of(row, "time_s"), 100 * number_of(row, "time_s") / wall_s,
           1e3 * number_of(row, "waiting_s"), number_of(row, "bytes") / 1e9,
           100 * number_of(row, "memory_share"), number_of(row, "operations") / 1e9,
           100 * number_of(row, "arithmetic_share"));
    const json_t *load = json_object_get(row, "experts");
    if (load)
        printf("  %.0f%% used; %.1f rows each, %.0f at most", 100 * number_of(load, "used_share"),
               number_of(load, "mean_rows"), number_of(load, "most_rows"));
    putchar('\n');
}

static void print_table(const json_t *rows, const json_t *phase, const char *heading, const char *key)
{
    printf("\n%-18s %7s %10s %6s %10s %9s %7s %9s %7s  %s\n", heading, "calls", "ms", "share", "waiting ms",
           "GB", "of peak", "G ops", "of peak", json_object_get(phase, "experts") ? "experts" : "");
    for (size_t i = 0; i < json_array_size(rows); i++)
        if (strcmp(text_of(json_array_get(rows, i), "phase"), text_of(phase, "phase")) == 0)
            print_row(json_array_get(rows, i), key, number_of(phase, "wall_s"));
}

static void print_phase(const json_t *report, const json_t *phase)
{
    const double wall_s = number_of(phase, "wall_s");
    printf("\n%s: %.0f tokens in %.3f s, or %.2f a second\n", text_of(phase, "phase"),
           number_of(phase, "tokens"), wall_s, number_of(phase, "tokens") / wall_s);
    printf("%.1f%% work, %.1f%% waiting for other ranks, %.1f%% between operators, %.1f%% between steps\n",
           100 * (number_of(phase, "time_s") - number_of(phase, "waiting_s") - number_of(phase, "disk_s")) /
               wall_s,
           100 * number_of(phase, "waiting_s") / wall_s, 100 * number_of(phase, "overhead_s") / wall_s,
           100 * number_of(phase, "idle_s") / wall_s);
    if (number_of(phase, "disk_s") > 0)
        printf("%.1f%% waiting for the disk\n", 100 * number_of(phase, "disk_s") / wall_s);
    print_table(json_object_get(report, "operators"), phase, "operator", "name");
    print_table(json_object_get(report, "layers"), phase, "layer", "layer");
    print_table(json_object_get(report, "ranks"), phase, "rank", "rank");
}

static void print_report(const json_t *report)
{
    const json_t *phases = json_object_get(report, "phases");
    print_ceilings(report);
    for (size_t i = 0; i < json_array_size(phases); i++)
        print_phase(report, json_array_get(phases, i));
    printf("\nbottleneck:");
    for (size_t i = 0; i < json_array_size(phases); i++)
        printf("%s in %s, %s", i ? ";" : "", text_of(json_array_get(phases, i), "phase"),
               text_of(json_array_get(phases, i), "bottleneck"));
    putchar('\n');
}

/* Before the run, which may be long; and without harm to a file that is there. */
static bool check_path(const char *path, struct error *err)
{
    const int made = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (made < 0 && errno == EEXIST) {
        struct stat status;
        if (stat(path, &status) == 0 && S_ISDIR(status.st_mode))
            errno = EISDIR;
        else if (access(path, W_OK) == 0)
            return true;
    }
    if (made < 0)
        return refuse_result(path, "trace", err);
    close(made);
    unlink(path);
    return true;
}

static bool write_trace(const char *path, const struct profile *p, struct error *err)
{
    struct buffer json = {0};
    traces_write(&json, p->traces, PHASES);
    const bool ok = write_result(path, &json, "trace", err);
    buffer_free(&json);
    return ok;
}

static int count_threads(const struct benchmark *b, const struct layout *layout)
{
    int n_threads = 0;
    for (int rank = 0; rank < layout_ranks(layout); rank++)
        n_threads += b->reports[rank].n_threads;
    return n_threads;
}

static bool profile(const struct arguments *args, struct error *err)
{
    const char *path = flag_text(args, "trace");
    if (path && !check_path(path, err))
        return false;
    struct benchmark b = {.profile = xcalloc(1, sizeof *b.profile)};
    struct service *s = workload_run(&profile_command, args, &b, err);
    if (s) {
        json_t *report = profile_summarise(b.profile, layout_ranks(&s->budget.layout), s->model->n_layers);
        json_object_set_new(report, "kernels", json_string_nocheck(s->device->kernels));
        json_object_set_new(report, "threads", json_integer(count_threads(&b, &s->budget.layout)));
        if (args->json)
            print_json(json_incref(report));
        else
            print_report(report);
        json_decref(report);
    }
    const bool ok = s && (!path || write_trace(path, b.profile, err));
    for (enum phase phase = 0; phase < PHASES; phase++)
        trace_free(&b.profile->traces[phase]);
    free(b.profile);
    service_close(s);
    return ok;
}

static const struct flag profile_flags[] = {
    {"trace", "FILE", "also write every operator's time, for Perfetto"},
    {0},
};

const struct command profile_command = {
    .name = "profile",
    .operands = "MODEL",
    .min_operands = 1,
    .max_operands = 1,
    .summary = "Show the time, bytes and operations of each operator, layer and rank",
    .flags = {profile_flags, workload_flags, model_flags},
    .run = profile,
};
