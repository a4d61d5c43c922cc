#include "engine/device.h"

#include "backend/cpu/cpu.h"
#include "base/machine.h"
#include "comm/ranks.h"

struct device *device_new(struct device_options options, struct error *err)
{
    return cpu_device_new(options, err);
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
