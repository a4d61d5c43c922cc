/* The back end for Ascend NPUs. It has never run on one: see docs/ascend.md.
 *
 * Every operator has a composed form, made of CANN's basic operators. Where fusions.c allows, a fused one of
 * the vendor's takes its place. */
#pragma once

#include "backend/ascend/fusions.h"
#include "backend/check/cases.h"

struct ascend_facts {
    enum ascend_chip chip;
    char chip_name[64];
    int version; /* of CANN: 90100 is 9.1.0 */
    char version_text[128];
    int n_devices;
    uint64_t free_bytes, total_bytes; /* of the first device */
    unsigned present;                 /* the fusions whose symbols the toolkit has */
};

/* Asks this machine's CANN. The caller frees the device with device_free, after its back ends. */
struct device *ascend_device_new(struct device_options options, struct error *err);

/* The same for any chip, without CANN. Its back ends hold no values, and only count their launches. */
struct device *ascend_device_describe(struct device_options options, struct ascend_facts facts);

/* What a back end will have taken of its device, after some allocations in turn. */
struct ascend_blocks {
    uint64_t size_bytes;
    size_t slab_bytes;              /* that are left of the block which small ones share */
    size_t batch_bytes, room_bytes; /* of the batches' tensors, and of the lists that are made of them */
};

struct ascend_blocks ascend_blocks_start(const struct device *device);
void ascend_blocks_add(struct ascend_blocks *b, struct memory_wish wish);

const struct ascend_facts *ascend_facts(const struct device *device);

/* The fusions that it would use, if they could read the type of its cache. */
unsigned ascend_fusions_given_way(const struct device *device);

/* The fusions that an open back end uses. One that it could use, but has dropped, has a reason. */
unsigned ascend_fusions(const struct backend *b);
const char *ascend_drop_reason(const struct backend *b, enum fusion fusion);

/* As case_run, on a back end that holds nothing yet. It leaves nothing behind, not even a failure. */
bool ascend_run_case(struct backend *b, const struct op_case *c, const struct place *place,
                     struct case_results *out, struct error *err);

/* Kernels and collectives, so far. */
uint64_t ascend_launches(const struct backend *b);
