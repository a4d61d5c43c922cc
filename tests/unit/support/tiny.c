#include "support/tiny.h"

#include "base/random.h"
#include "support/check.h"

struct model *tiny_open(void)
{
    struct error err;
    struct model *m = model_open(TEST_DATA "/tiny-k31", (struct model_options){0}, &err);
    assert_ok(m, &err);
    assert_int_equal(m->vocab_size, TINY_VOCAB);
    return m;
}

struct budget tiny_budget(struct model *m, const struct device *device, int step_tokens, int context_tokens,
                          int n_sequences)
{
    const struct budget_wishes wishes = {.memory_bytes = 1 << 30,
                                         .context_tokens = context_tokens,
                                         .step_tokens = step_tokens,
                                         .n_sequences = n_sequences};
    struct error err;
    struct budget budget;
    assert_ok(budget_plan(&budget, m, device, wishes, &err), &err);
    return budget;
}

void tiny_random_ids(int32_t *ids, int n, uint64_t seed)
{
    struct random random = {seed};
    for (int i = 0; i < n; i++)
        ids[i] = random_below(&random, TINY_VOCAB);
}
