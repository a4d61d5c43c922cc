/* `cairn doctor`: what this machine has, and whether each kernel agrees with its reference on it. */
#include <stdio.h>
#include <string.h>

#include "base/json_repaired.h"
#include "base/machine.h"
#include "base/units.h"
#include "cli/doctor.h"
#include "cli/model_flags.h"
#include "cli/report_fields.h"
#include "kernels/check/check.h"
#include "kernels/cpu.h"

enum { CHECK_SEED = 1 };

void doctor_add_check(json_t *report, const char *name, const char *outcome, const char *detail)
{
    json_array_append_new(
        json_object_get(report, "checks"),
        json_pack("{s:s, s:s, s:o}", "name", name, "outcome", outcome, "detail", json_repaired(detail)));
    if (strcmp(outcome, "failed") == 0)
        json_object_set_new(report, "ok", json_false());
}

static void note_check(void *report, const char *name, enum check_outcome outcome, const char *detail)
{
    doctor_add_check(report, name, check_outcome_name(outcome), detail);
}

static void print_report(const json_t *report)
{
    printf("cairn    %s\n", text_of(report, "version"));
    printf("cores    %d\n", (int)number_of(report, "cores"));
    printf("memory   %s to spare\n", format_bytes((uint64_t)number_of(report, "spare_memory_bytes")).text);
    printf("kernels  %s; CAIRN_CPU may be", text_of(report, "cpu_path"));
    const json_t *paths = json_object_get(report, "cpu_paths");
    for (size_t i = 0; i < json_array_size(paths); i++)
        printf("%s %s", i ? "," : "", json_string_value(json_array_get(paths, i)));
    putchar('\n');
    if (json_object_get(report, "caution"))
        doctor_print_ascend(report);
    putchar('\n');
    const json_t *checks = json_object_get(report, "checks");
    for (size_t i = 0; i < json_array_size(checks); i++) {
        const json_t *check = json_array_get(checks, i);
        const char *detail = text_of(check, "detail");
        printf("%-9s%s%s%s\n", text_of(check, "outcome"), text_of(check, "name"), *detail ? ": " : "",
               detail);
    }
}

static bool doctor(const struct arguments *args, struct error *err)
{
    struct flag_fields flags;
    flag_fields_open(&flags, &doctor_command, args, err);
    const struct device_options options = service_options_read(&flags.fields).device;
    const struct cpu_path *chosen = flag_fields_check(&flags) ? cpu_path_choose(err) : NULL;
    flag_fields_close(&flags);
    if (!chosen)
        return false;

    json_t *paths = json_array();
    for (const struct cpu_path *path = cpu_paths; path->name; path++)
        if (cpu_allows(cpu_features(), path->features))
            json_array_append_new(paths, json_string(path->name));
    json_t *report =
        json_pack("{s:b, s:s, s:i, s:I, s:s, s:o, s:[]}", "ok", true, "version", CAIRN_VERSION, "cores",
                  machine_cores(""), "spare_memory_bytes", (json_int_t)machine_spare_memory(""), "cpu_path",
                  chosen->name, "cpu_paths", paths, "checks");
    const bool is_cpu = options.kind == DEVICE_CPU;
    const bool is_examined = is_cpu || doctor_examine_ascend(report, options, err);
    if (is_cpu)
        check_kernels(chosen->features, CHECK_SEED, note_check, report);
    if (!is_examined)
        doctor_add_check(report, "opening the device", "failed", err->message);
    const bool ok = json_is_true(json_object_get(report, "ok"));
    if (args->json)
        print_json(json_incref(report));
    else
        print_report(report);
    json_decref(report);
    if (!ok && is_examined)
        error_set(
            err, ERR_NUMERIC, "%s",
            is_cpu ? "a kernel disagrees with its reference; set CAIRN_CPU to a lower path, and report this"
                   : "an operator has failed; please report all of the above");
    return ok;
}

static const struct flag doctor_flags[] = {
    {"device", "cpu|ascend", "the device to examine (default: cpu)"},
    {"no-fuse", "LIST", "on Ascend, fused operators to leave out, or all"},
    {"cache-type", "auto|bf16|int8", "on Ascend, the type of cache to check (default: auto)"},
    {0},
};

const struct command doctor_command = {
    .name = "doctor",
    .operands = "",
    .summary = "Show what this machine has, and check every kernel on it",
    .flags = {doctor_flags},
    .run = doctor,
};
