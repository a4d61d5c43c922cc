#include "support/seeds.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char advice[80]; /* empty unless a seed is being tried */

static void report(int signal_number)
{
    (void)signal_number;
    if (write(STDERR_FILENO, advice, strlen(advice)) >= 0)
        advice[0] = '\0';
}

struct seeds seeds_begin(uint64_t count)
{
    const char *chosen = getenv("CAIRN_TEST_SEED");
    char *end = NULL;
    const uint64_t first = chosen ? strtoull(chosen, &end, 10) : 0;
    if (chosen && (end == chosen || *end))
        fail_msg("CAIRN_TEST_SEED must be a whole number, not \"%s\"", chosen);
    print_message("seeds %" PRIu64 " to %" PRIu64 "\n", first, first + count - 1);
    sigaction(SIGABRT, &(struct sigaction){.sa_handler = report}, NULL);
    return (struct seeds){.next = first, .n_left = count};
}

bool seeds_next(struct seeds *s)
{
    advice[0] = '\0';
    if (s->n_left == 0)
        return false;
    snprintf(advice, sizeof advice, "CAIRN_TEST_SEED=%" PRIu64 " begins with this case\n", s->next);
    s->random.state = random_bits(&(struct random){s->next++});
    s->n_left--;
    return true;
}

int seeds_report(void **state)
{
    (void)state;
    report(0);
    return 0;
}
