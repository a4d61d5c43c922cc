#include "engine/fingerprint.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "engine/disk/entry.h"

/* Raise it only when stored values were wrong: every entry then misses. New rounding is no reason. */
enum { VALUES_REVISION = 2 };

struct engine_identity identity_take(const struct model *m, const struct device *device,
                                     const struct budget *budget, uint64_t weights)
{
    return (struct engine_identity){.config = m->config_checksum,
                                    .weights = weights,
                                    .precision = (int)device->options.precision,
                                    .quantization = (int)device->options.quantization,
                                    .int4_experts = device->options.int4_experts,
                                    .cache_type = (int)device->cache_type,
                                    .page_bytes = budget->page_bytes,
                                    .slot_bytes = budget->slot_bytes};
}

struct cache_key fingerprint_of(const struct engine_identity *id, const struct device *device)
{
    char *facts =
        xasprintf("format %d.%d, config %" PRIx64 ", weights %" PRIx64 ", device %s, precision %d, "
                  "quantization %d, int4 experts %d, cache %d, page %" PRIu64 ", slot %" PRIu64,
                  ENTRY_VERSION, VALUES_REVISION, id->config, id->weights, device->maker, id->precision,
                  id->quantization, id->int4_experts, id->cache_type, id->page_bytes, id->slot_bytes);
    const struct cache_key key = key_extend(&(struct cache_key){0}, facts, strlen(facts));
    free(facts);
    return key;
}
