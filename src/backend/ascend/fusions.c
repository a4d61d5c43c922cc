#include "backend/ascend/fusions.h"

#include <string.h>

#include "base/buffer.h"

enum { ALL_CHIPS = CHIP_A2 | CHIP_A3 | CHIP_950, GROUPED = 1U << FUSE_GROUPED };

const struct fusion_row fusion_rows[FUSIONS] = {
    [FUSE_ADD_NORM] = {"add-norm", 1, {ACLNN_AddRmsNorm}, ALL_CHIPS, 80500, 0, "norm"},
    [FUSE_SITU] = {"situ", 1, {ACLNN_SituGlu}, ALL_CHIPS, 90200, 0, "gated linear"},
    [FUSE_RESIDUALS] = {"residuals",
                        2,
                        {ACLNN_BlockAttnResPrepare, ACLNN_BlockAttnResUpdate},
                        CHIP_950,
                        90200,
                        0,
                        "residual mix"},
    [FUSE_QUANTIZED] = {"quantized", 1, {ACLNN_WeightQuantBatchMatmulV2}, ALL_CHIPS, 80500, 0, "linear"},
    [FUSE_CONV] =
        {"conv", 2, {ACLNN_CausalConv1dFn, ACLNN_CausalConv1dUpdate}, CHIP_950, 90200, 0, "convolution"},
    [FUSE_KDA_CHUNK] = {"kda-chunk", 1, {ACLNN_ChunkKdaFwd}, ALL_CHIPS, 90200, 0, "KDA, prefill"},
    [FUSE_KDA_STEP] = {"kda-step", 1, {ACLNN_RecurrentKda}, ALL_CHIPS, 90200, 0, "KDA, decode"},
    [FUSE_PROLOG] =
        {"prolog", 2, {ACLNN_MlaPrologV4WeightNz, ACLNN_NpuFormatCast}, ALL_CHIPS, 90200, 0, "MLA prolog"},
    [FUSE_INDEXER] = {"indexer", 1, {ACLNN_LightningIndexer}, ALL_CHIPS, 90000, 0, "index top-k"},
    [FUSE_ATTENTION] =
        {"attention", 1, {ACLNN_SparseFlashAttention}, ALL_CHIPS, 90000, 0, "sparse attention"},
    [FUSE_GATING] = {"gating", 1, {ACLNN_MoeGatingTopK}, ALL_CHIPS, 80500, 0, "route"},
    [FUSE_GROUPED] =
        {"grouped", 2, {ACLNN_GroupedMatmulV5, ACLNN_GroupedMatmulWeightNz}, ALL_CHIPS, 80500, 0, "experts"},
    [FUSE_ROUTING] = {"routing",
                      2,
                      {ACLNN_MoeInitRoutingV3, ACLNN_MoeFinalizeRoutingV2},
                      ALL_CHIPS,
                      80500,
                      GROUPED,
                      "experts"},
    [FUSE_DISPATCH] = {"dispatch",
                       2,
                       {ACLNN_MoeDistributeDispatchV2, ACLNN_MoeDistributeCombineV2},
                       CHIP_A2 | CHIP_A3 | CHIP_950DT,
                       80500,
                       GROUPED,
                       "exchange of tokens"},
};

unsigned fusions_present(const struct cann *cann)
{
    unsigned set = 0;
    for (enum fusion f = 0; f < FUSIONS; f++) {
        const struct fusion_row *row = &fusion_rows[f];
        if (cann->second_phases[row->operators[0]] &&
            cann->second_phases[row->operators[row->n_operators - 1]])
            set |= 1U << f;
    }
    return set;
}

unsigned fusions_offered(enum ascend_chip chip, int version)
{
    unsigned set = 0;
    for (enum fusion f = 0; f < FUSIONS; f++)
        if (fusion_rows[f].chips & chip && version >= fusion_rows[f].since)
            set |= 1U << f;
    return set;
}

unsigned fusions_settle(unsigned set)
{
    for (enum fusion f = 0; f < FUSIONS; f++)
        if (fusion_rows[f].needs & ~set)
            set &= ~(1U << f);
    return set;
}

static unsigned named(const char *word, size_t length)
{
    for (enum fusion f = 0; f < FUSIONS; f++)
        if (strlen(fusion_rows[f].name) == length && memcmp(fusion_rows[f].name, word, length) == 0)
            return 1U << f;
    return length == 3 && memcmp(word, "all", 3) == 0 ? (1U << FUSIONS) - 1 : 0;
}

bool fusions_parse(const char *list, unsigned *set, struct error *err)
{
    *set = 0;
    for (const char *at = list + strspn(list, ", "); *at; at += strspn(at, ", ")) {
        const size_t length = strcspn(at, ", ");
        if (!named(at, length)) {
            struct buffer known = {0};
            for (enum fusion f = 0; f < FUSIONS; f++)
                buffer_printf(&known, "%s, ", fusion_rows[f].name);
            error_set(err, ERR_USAGE, "names \"%.*s\", but takes only %sor all", (int)length, at, known.data);
            buffer_free(&known);
            return false;
        }
        *set |= named(at, length);
        at += length;
    }
    return true;
}
