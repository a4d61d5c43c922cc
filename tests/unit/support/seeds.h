/* The seeds of a property test. They are 0, 1, 2... unless CAIRN_TEST_SEED gives another first one.
 *
 *     for (struct seeds s = seeds_begin(200); seeds_next(&s);)
 *         check_something(&s.random);
 *
 * A test that is listed with SEEDED prints the seed at which it fails or aborts. */
#pragma once

#include "base/random.h"
#include "support/check.h"

struct seeds {
    uint64_t next, n_left;
    struct random random; /* drawn from the present seed alone */
};

struct seeds seeds_begin(uint64_t count);
bool seeds_next(struct seeds *s);

#define SEEDED(test) cmocka_unit_test_teardown(test, seeds_report)
int seeds_report(void **state);
