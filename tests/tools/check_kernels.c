/* Checks every kernel that this CPU can run. It needs no library, so it cross-builds for any machine.
 * Usage: check_kernels [SEED] */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "kernels/check/check.h"
#include "kernels/cpu.h"

static void print_outcome(void *context, const char *name, enum check_outcome outcome, const char *detail)
{
    (void)context;
    printf("%-24s %s%s%s\n", name, check_outcome_name(outcome), *detail ? ": " : "", detail);
}

int main(int argc, char **argv)
{
    const uint64_t seed = argc > 1 ? strtoull(argv[1], NULL, 10) : (uint64_t)time(NULL);
    printf("seed %" PRIu64 "\n", seed);
    return check_kernels(cpu_features(), seed, print_outcome, NULL) ? EXIT_SUCCESS : EXIT_FAILURE;
}
