#include "comm/launcher.h"

#include <limits.h>

#include "base/alloc.h"
#include "base/environment.h"

/* The first row that is set counts. A batch script has SLURM_NTASKS too, but only srun's tasks have a step.
 */
static const struct {
    const char *rank, *n_ranks;
} variables[] = {
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
    {"PMIX_RANK", "SLURM_STEP_NUM_TASKS"},
    {"PMI_RANK", "PMI_SIZE"}, /* MPICH's, which is refused: better that than many copies of one rank */
};

static int number_in(const char *variable)
{
    char *end;
    const long number = strtol(environment_or(variable, "-1"), &end, 10);
    return *end || number < 0 || number > INT_MAX ? -1 : (int)number;
}

struct launched launched_as(void)
{
    for (size_t i = 0; i < COUNT_OF(variables); i++) {
        const struct launched as = {number_in(variables[i].rank), number_in(variables[i].n_ranks)};
        if (as.rank >= 0 && as.rank < as.n_ranks)
            return as;
    }
    return (struct launched){0};
}
