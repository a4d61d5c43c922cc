#include "engine/fingerprint.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "engine/disk/entry.h"

enum { PROBE_TOKENS = 8 };

static bool probe(float *logits, const struct model *m, const struct budget *budget, struct runner *runner,
                  struct error *err)
{
    int32_t ids[PROBE_TOKENS];
    for (int i = 0; i < PROBE_TOKENS; i++)
        ids[i] = i * (m->vocab_size / PROBE_TOKENS);
    struct step *step = step_new(budget->step);
    bool ok = true;
    for (int done = 0, n; ok && done < PROBE_TOKENS; done += n) {
        n = MIN(PROBE_TOKENS - done, budget->step.n_rows);
        step_clear(step);
        step_add(step, (struct step_part){ids + done, n, done, 1, &(int32_t){0}, done ? 0 : NO_SLOT, 0});
        ok = runner_run(runner, step, logits, err);
    }
    free(step);
    return ok;
}

bool fingerprint_take(struct cache_key *out, const struct model *m, const struct device *device,
                      const struct budget *budget, struct runner *runner, struct error *err)
{
    char *facts = xasprintf("format %d, config %" PRIx64 ", weights %" PRIx64 ", device %s %s, precision %d, "
                            "quantization %d, page %" PRIu64 ", slot %" PRIu64,
                            ENTRY_VERSION, m->config_checksum, (uint64_t)m->weights.checksum, device->name,
                            device->kernels, (int)device->options.precision,
                            (int)device->options.quantization, budget->page_bytes, budget->slot_bytes);
    const struct cache_key described = key_extend(&(struct cache_key){0}, facts, strlen(facts));
    free(facts);
    float *logits = xcalloc((size_t)m->vocab_size, sizeof *logits);
    const bool ok = probe(logits, m, budget, runner, err);
    *out = key_extend(&described, logits, (size_t)m->vocab_size * sizeof *logits);
    free(logits);
    return ok;
}
