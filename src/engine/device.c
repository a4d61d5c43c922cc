#include "engine/device.h"

#include "backend/ascend/ascend.h"
#include "backend/cpu/cpu.h"
#include "base/machine.h"
#include "comm/ranks.h"

struct device_options device_options_read(const struct json_fields *f)
{
    struct device_options o = {0};
    o.kind = json_field_choice(f, "device", DEVICE_CPU, (const char *const[]){"cpu", "ascend", NULL});
    o.precision =
        json_field_choice(f, "precision", PRECISION_FAST, (const char *const[]){"fast", "exact", NULL});
    o.quantization =
        json_field_choice(f, "quantize", QUANTIZE_NONE, (const char *const[]){"none", "q8", "q4", NULL});
    o.cache =
        json_field_choice(f, "cache_type", CACHE_AUTO, (const char *const[]){"auto", "bf16", "int8", NULL});
    o.streaming = json_field_choice(f, "streaming", STREAMING_DIRECT,
                                    (const char *const[]){"direct", "buffered", "off", NULL});
    o.int4_experts = json_field_choice(f, "experts", 0, (const char *const[]){"lossless", "int4", NULL});
    struct error problem;
    if (!fusions_parse(json_field_string(f, "no_fuse", ""), &o.unfused, &problem))
        json_field_fail(f, "no_fuse", "%s", problem.message);
    if (o.kind != DEVICE_ASCEND && (o.int4_experts || o.unfused))
        json_field_fail(f, o.unfused ? "no_fuse" : "experts", "is only for --device ascend");
    return o;
}

struct device *device_new(struct device_options options, struct error *err)
{
    return (options.kind == DEVICE_ASCEND ? ascend_device_new : cpu_device_new)(options, err);
}

int device_ranks_given(void)
{
    return ranks_found();
}

bool device_survey(int n_ranks, int *n_threads, uint64_t *memory_bytes, struct error *err)
{
    struct rank_means means = {machine_cores(""), machine_spare_memory("")};
    const bool ok = n_ranks == 1 || ranks_survey(n_ranks, &means, err);
    *n_threads = means.most_threads;
    *memory_bytes = means.memory_bytes;
    return ok;
}
