#include "backend/ascend/probe.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"

static bool read_chip(const char *name, struct ascend_facts *facts, struct error *err)
{
    static const struct {
        const char *prefix;
        enum ascend_chip chip;
    } chips[] = {{"Ascend910B", CHIP_A2},
                 {"Ascend910_93", CHIP_A3},
                 {"Ascend950PR", CHIP_950PR},
                 {"Ascend950DT", CHIP_950DT}};
    snprintf(facts->chip_name, sizeof facts->chip_name, "%s", name ? name : "");
    for (size_t i = 0; i < COUNT_OF(chips); i++)
        if (strncmp(facts->chip_name, chips[i].prefix, strlen(chips[i].prefix)) == 0)
            facts->chip = chips[i].chip;
    return facts->chip ||
           error_set(err, ERR_DEVICE,
                     "aclrtGetSocName gives \"%s\", but cairn knows only A2 (910B), A3 (910_93) and 950",
                     facts->chip_name);
}

/* A toolkit that cannot tell its version is older than any that can. */
static void read_version(const struct cann *cann, struct ascend_facts *facts)
{
    enum { OLDEST = 80500 };
    char package[] = "runtime";
    if (!cann->aclsysGetVersionStr || cann->aclsysGetVersionStr(package, facts->version_text) != 0) {
        snprintf(facts->version_text, sizeof facts->version_text, "unknown, and taken for 8.5");
        facts->version = OLDEST;
        return;
    }
    char *at = facts->version_text;
    for (int part = 0; part < 3; part++, at += *at == '.')
        facts->version = facts->version * 100 + (int)(strtoul(at, &at, 10) % 100);
}

bool ascend_probe(const struct cann *cann, struct ascend_facts *facts, struct error *err)
{
    *facts = (struct ascend_facts){.present = fusions_present(cann)};
    read_version(cann, facts);
    uint32_t count = 0;
    if (!CANN_CALL(cann, err, aclrtGetDeviceCount, &count))
        return error_prefix(err, "there is no NPU to use; see `npu-smi info`");
    if (count == 0)
        return error_set(err, ERR_DEVICE,
                         "there is no NPU to use: aclrtGetDeviceCount gives 0; see `npu-smi info`, and "
                         "ASCEND_RT_VISIBLE_DEVICES");
    facts->n_devices = (int)count;
    if (!CANN_CALL(cann, err, aclrtSetDevice, 0))
        return false;
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    const bool ok = read_chip(cann->aclrtGetSocName(), facts, err) &&
                    CANN_CALL(cann, err, aclrtGetMemInfo, ACL_HBM_MEM, &free_bytes, &total_bytes);
    facts->free_bytes = free_bytes;
    facts->total_bytes = total_bytes;
    cann->aclrtResetDevice(0);
    return ok;
}
