#include "backend/ascend/vetting.h"

#include <string.h>

#include "backend/ascend/communicators.h"
#include "backend/ascend/launch.h"
#include "backend/ascend/plan.h"
#include "backend/check/cases.h"
#include "base/log.h"

bool ascend_run_case(struct backend *b, const struct op_case *c, const struct place *place,
                     struct case_results *out, struct error *err)
{
    struct npu *n = (struct npu *)b;
    const size_t mark = npu_mark(n);
    const bool ok = case_run(c, b, place, out, err);
    b->experts_loss = (struct loss){0};
    if (!ok)
        npu_recover(n);
    executors_trim(n, true);
    plans_forget(n, true);
    npu_release(n, mark);
    return ok;
}

static bool run_with(struct npu *n, unsigned fusions, const struct op_case *c, const struct place *place,
                     struct case_results *out, struct error *err)
{
    n->fusions = fusions;
    return ascend_run_case(&n->backend, c, place, out, err);
}

/* A failure of the composed form is the device's, and sticks. */
static bool agrees(struct npu *n, enum fusion f, const struct place *place, struct error *reason)
{
    const struct fusion_row *row = &fusion_rows[f];
    bool ok = true;
    for (const struct op_case *c = op_cases; ok && c->name && npu_is_live(n); c++) {
        if (strncmp(c->name, row->cases, strlen(row->cases)) != 0)
            continue;
        struct case_results want = {0};
        struct case_results got = {0};
        struct error failure;
        if (!run_with(n, row->needs, c, place, &want, &failure))
            n->failure = failure;
        else if (!(ok = run_with(n, row->needs | 1U << f, c, place, &got, reason)))
            error_prefix(reason, "it failed on \"%s\"", c->name);
        else if (!(ok = case_error(&got, &want) <= CASE_16_BITS))
            error_set(reason, ERR_NUMERIC,
                      "on \"%s\" it differs from its composed form by %.2g, and may by %g", c->name,
                      case_error(&got, &want), CASE_16_BITS);
        case_results_free(&want);
        case_results_free(&got);
    }
    return ok;
}

/* Ranks repeat some arithmetic, and meet inside dispatch, so all must use the same. */
static unsigned kept_by_all(unsigned own, struct fabric *fabric, const struct place *place)
{
    unsigned *all = ranks_tell(fabric, place, &own, sizeof own);
    for (int rank = 0; rank < place_ranks(place); rank++)
        own &= all[rank];
    free(all);
    return fusions_settle(own);
}

void vet_fusions(struct npu *n, struct fabric *fabric, const struct place *place)
{
    unsigned kept = n->fusions;
    for (enum fusion f = 0; f < FUSIONS && npu_is_live(n); f++) {
        if (f == FUSE_DISPATCH)
            kept = kept_by_all(communicator_name(n) ? kept : kept & ~(1U << f), fabric, place);
        struct error reason;
        if (!(kept >> f & 1) || agrees(n, f, place, &reason))
            continue;
        kept = fusions_settle(kept & ~(1U << f));
        n->drop_reasons[f] = xstrdup(reason.message);
        log_warning("device %d will do without aclnn%s: %s. `--no-fuse %s` skips it", n->index,
                    aclnn_name(fusion_rows[f].operators[0]), reason.message, fusion_rows[f].name);
    }
    n->fusions = npu_is_live(n) ? kept_by_all(kept, fabric, place) : 0;
}
