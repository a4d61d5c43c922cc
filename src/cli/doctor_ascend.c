/* `cairn doctor --device ascend`: every operator on the first NPU, composed and then fused, beside the CPU.
 */
#include <stdio.h>

#include "backend/ascend/ascend.h"
#include "backend/cpu/cpu.h"
#include "base/alloc.h"
#include "base/units.h"
#include "cli/doctor.h"
#include "cli/report_fields.h"

static const char CAUTION[] =
    "This back end has never run on an NPU; it was tested only on a stand-in. Whatever "
    "this report says, please send it to cairn's maintainers.";

static void add_facts(json_t *report, const struct ascend_facts *f)
{
    json_t *facts =
        json_pack("{s:o, s:o, s:i, s:I, s:I}", "chip", json_string_nocheck(f->chip_name), "cann_version",
                  json_string_nocheck(f->version_text), "devices", f->n_devices, "free_memory_bytes",
                  (json_int_t)f->free_bytes, "total_memory_bytes", (json_int_t)f->total_bytes);
    json_object_update(report, facts);
    json_decref(facts);
}

static const char *why_unused(enum fusion f, const struct backend *b)
{
    const struct ascend_facts *facts = ascend_facts(b->device);
    const struct fusion_row *row = &fusion_rows[f];
    return !(row->chips & facts->chip)                    ? "not on this chip"
           : facts->version < row->since                  ? "needs a later CANN"
           : !(facts->present >> f & 1)                   ? "this toolkit lacks its symbol"
           : b->device->options.unfused >> f & 1          ? "turned off"
           : ascend_fusions_given_way(b->device) >> f & 1 ? "cannot read an int8 cache"
           : row->needs & ~ascend_fusions(b)              ? "needs another that is not in use"
                                             : "needs several ranks, and is checked when they start";
}

static void add_fusions(json_t *report, const struct backend *b)
{
    for (enum fusion f = 0; f < FUSIONS; f++) {
        const struct fusion_row *row = &fusion_rows[f];
        const bool is_used = ascend_fusions(b) >> f & 1;
        const char *reason = ascend_drop_reason(b, f);
        char *name = xasprintf("fusion %s (aclnn%s)", row->name, aclnn_name(row->operators[0]));
        doctor_add_check(report, name,
                         is_used  ? "ok"
                         : reason ? "failed"
                                  : "skipped",
                         is_used  ? ""
                         : reason ? reason
                                  : why_unused(f, b));
        free(name);
    }
}

static bool check_case(json_t *report, const struct op_case *c, struct backend *b, const struct device *cpu,
                       struct error *err)
{
    const bool is_exact = b->device->options.precision == PRECISION_EXACT;
    struct case_results want = {0};
    struct case_results got = {0};
    struct backend *reference = cpu->open(cpu, NULL, NULL, err);
    const bool ok = reference && case_run(c, reference, NULL, &want, err);
    struct error detail;
    bool agrees = ok && ascend_run_case(b, c, NULL, &got, &detail);
    if (agrees) {
        const double limit = is_exact && !got.are_rounded ? CASE_32_BITS : CASE_16_BITS;
        const double error = case_error(&got, &want);
        agrees = error <= limit;
        error_set(&detail, ERR_NUMERIC, "error %.1e, %s %g", error, agrees ? "within" : "beyond", limit);
    }
    char *name = xasprintf("%s (%s)", c->name, is_exact ? "exact" : "fast");
    if (ok)
        doctor_add_check(report, name, agrees ? "ok" : "failed", detail.message);
    free(name);
    case_results_free(&got);
    case_results_free(&want);
    backend_close(reference);
    return ok;
}

static bool examine(json_t *report, struct device_options options, const struct device *cpu,
                    struct error *err)
{
    struct device *device = ascend_device_new(options, err);
    if (device)
        add_facts(report, ascend_facts(device));
    struct backend *b = device ? device->open(device, NULL, NULL, err) : NULL;
    bool ok = b != NULL;
    if (ok && options.precision == PRECISION_FAST)
        add_fusions(report, b);
    for (const struct op_case *c = op_cases; ok && c->name; c++)
        ok = c->needs_ranks || check_case(report, c, b, cpu, err);
    backend_close(b);
    device_free(device);
    return ok;
}

bool doctor_examine_ascend(json_t *report, struct device_options options, struct error *err)
{
    json_object_set_new(report, "caution", json_string(CAUTION));
    struct device *cpu = cpu_device_new(
        (struct device_options){.precision = PRECISION_EXACT, .n_threads = 1, .cache = options.cache}, err);
    struct device_options exact = options;
    exact.precision = PRECISION_EXACT;
    const bool ok = cpu && examine(report, exact, cpu, err) && examine(report, options, cpu, err);
    device_free(cpu);
    return ok;
}

void doctor_print_ascend(const json_t *report)
{
    const json_t *chip = json_object_get(report, "chip");
    if (chip) {
        printf("chip     %s, %d of them\n", json_string_value(chip), (int)number_of(report, "devices"));
        printf("CANN     %s\n", text_of(report, "cann_version"));
        printf("device   %s free, of %s\n",
               format_bytes((uint64_t)number_of(report, "free_memory_bytes")).text,
               format_bytes((uint64_t)number_of(report, "total_memory_bytes")).text);
    }
    printf("\n%s\n", CAUTION);
}
