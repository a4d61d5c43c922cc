#include "kernels/check/check.h"

#include <stdio.h>

#include "kernels/cpu.h"

const char *check_outcome_name(enum check_outcome outcome)
{
    return outcome == CHECK_OK ? "ok" : outcome == CHECK_FAILED ? "FAILED" : "skipped";
}

bool check_kernels(unsigned features, uint64_t seed, check_report *report, void *context)
{
    bool all_ok = true;
    for (const struct gemm_kernel *const *table = gemm_tables; *table; table++) {
        for (const struct gemm_kernel *k = *table; k->name; k++) {
            struct error err = {0};
            const bool runs = cpu_allows(features, k->needs);
            const bool ok = !runs || check_gemm(k, seed, &err);
            report(context, k->name, !runs ? CHECK_SKIPPED : ok ? CHECK_OK : CHECK_FAILED, err.message);
            all_ok &= ok;
        }
    }
    for (const struct index_kernel *const *k = index_kernels; *k; k++) {
        struct error err = {0};
        const bool runs = cpu_allows(features, (*k)->needs);
        const bool ok = !runs || check_index(*k, seed, &err);
        report(context, (*k)->name, !runs ? CHECK_SKIPPED : ok ? CHECK_OK : CHECK_FAILED, err.message);
        all_ok &= ok;
    }
    for (const struct vector_kernels *const *table = vector_tables; *table; table++) {
        struct error err = {0};
        const bool runs = cpu_allows(features, (*table)->needs);
        const bool is_reference = *table == &vector_scalar;
        const bool ok = !runs || ((is_reference || check_vector(*table, seed, &err)) &&
                                  check_unpacked(*table, seed, &err));
        char name[64];
        snprintf(name, sizeof name, "rows_%s", (*table)->name);
        report(context, name, !runs ? CHECK_SKIPPED : ok ? CHECK_OK : CHECK_FAILED, err.message);
        all_ok &= ok;
    }
    return all_ok;
}
