#include "plan/planner/forecast.h"

#include <math.h>
#include <stdio.h>

#include "backend/count/cost.h"
#include "base/alloc.h"

static void name_limit(struct estimate *e, const struct step_time *t, double n_steps, int n_stages)
{
    const double busy_share = n_steps * t->likely.all_s / n_stages / e->likely_s;
    const bool is_full = n_steps * t->likely.slowest_s > t->likely.all_s;
    static const char *const names[CAUSES] = {"memory", "arithmetic", "launches",
                                              "links",  "the disk",   "logits"};
    double sums[CAUSES] = {0};
    enum cause top = 0;
    for (enum cause cause = 0; cause < CAUSES; cause++) {
        for (enum op_kind kind = 0; kind < OP_KINDS; kind++)
            sums[cause] += t->causes_s[cause][kind];
        top = sums[cause] > sums[top] ? cause : top;
    }
    if (sums[CAUSE_LOGITS] >= t->likely.slowest_s && is_full) {
        snprintf(e->limit, sizeof e->limit, "logits, on their way to the driver");
        return;
    }
    enum op_kind most = 0;
    for (enum op_kind kind = 0; kind < OP_KINDS; kind++)
        most = t->causes_s[top][kind] > t->causes_s[top][most] ? kind : most;
    const bool has_op = top == CAUSE_MEMORY || top == CAUSE_ARITHMETIC || top == CAUSE_LINKS;
    char bubbles[32] = "";
    if (busy_share < 0.75)
        snprintf(bubbles, sizeof bubbles, "; stages idle %.0f%%", 100 * (1 - busy_share));
    snprintf(e->limit, sizeof e->limit, "%s %.0f%%%s%s%s", names[top], 100 * sums[top] / t->likely.all_s,
             has_op ? ", most in " : "", has_op ? op_name(most) : "", bubbles);
}

static struct estimate time_prompts(struct stopwatch *w, const struct layout *l, struct step_options steps,
                                    struct workload load, int n_prompts)
{
    const int n_each = CEIL_DIV(n_prompts, l->dp);
    const double n_tokens = (double)n_each * load.prompt;
    const int micro_rows = micro_batch_rows(l->pp, (int)fmin(n_tokens, INT32_MAX / 2));
    const double n_steps =
        ceil(n_tokens / (l->pp > 1 && !steps.fills_steps ? MIN(steps.n_rows, micro_rows) : steps.n_rows));
    const int n_sequences = (int)ceil(n_tokens / n_steps / load.prompt);
    const int n_rows = (int)ceil(n_tokens / n_steps / n_sequences);
    const int n_cached = load.context - load.generate - load.prompt;
    const struct step_time t =
        stopwatch_time(w, (struct step_shape){STEP_PREFILL, MIN(n_prompts, l->dp), n_sequences, n_rows,
                                              n_cached, n_cached + load.prompt - n_rows, n_each / n_steps});
    struct estimate e = {.bound_s = fmax(t.bound.all_s, n_steps * t.bound.slowest_s),
                         .likely_s = t.likely.all_s + (n_steps - 1) * t.likely.slowest_s};
    name_limit(&e, &t, n_steps, l->pp);
    return e;
}

/* Each stage has a step of its own in flight, if there are sequences enough. */
static struct estimate time_token(struct stopwatch *w, const struct layout *l, struct step_options steps,
                                  struct workload load)
{
    const int n_each = CEIL_DIV(load.concurrency, l->dp);
    const int n_sequences = MIN(CEIL_DIV(n_each, l->pp), steps.n_rows);
    const int n_steps = CEIL_DIV(n_each, n_sequences);
    const int n_rows = 1 + steps.n_drafted;
    const int position = load.context - 1 - load.generate / 2;
    const struct step_time t =
        stopwatch_time(w, (struct step_shape){STEP_DECODE, MIN(load.concurrency, l->dp), n_sequences, n_rows,
                                              position, position, n_sequences * n_rows});
    struct estimate e = {.bound_s = fmax(t.bound.all_s, n_steps * t.bound.slowest_s),
                         .likely_s = fmax(t.likely.all_s, n_steps * t.likely.slowest_s)};
    name_limit(&e, &t, n_steps, l->pp);
    return e;
}

struct forecast forecast_of(struct stopwatch *w, const struct layout *layout, struct step_options steps,
                            struct workload load, enum duty duty)
{
    struct forecast f = {0};
    if (duty != DUTY_DECODE) {
        f.ttft = time_prompts(w, layout, steps, load, 1);
        f.prompts = load.concurrency == 1 ? f.ttft : time_prompts(w, layout, steps, load, load.concurrency);
    }
    if (duty != DUTY_PREFILL)
        f.tpot = time_token(w, layout, steps, load);
    const double decoding_s = load.generate * f.tpot.likely_s;
    const bool prompts_lead = f.prompts.likely_s > decoding_s;
    f.round.bound_s = fmax(f.prompts.bound_s, load.generate * f.tpot.bound_s); /* they may share steps */
    f.round.likely_s = f.prompts.likely_s + decoding_s;
    snprintf(f.round.limit, sizeof f.round.limit, "%s %.0f%%", prompts_lead ? "prompts" : "decoding",
             100 * fmax(f.prompts.likely_s, decoding_s) / f.round.likely_s);
    return f;
}

/* Pages move as they are made, so a handover is a stage of the prompt's pipeline. */
struct forecast forecast_pools(const struct forecast *prefill, const struct forecast *decode,
                               double handover_s, struct workload load)
{
    struct forecast f = {prefill->ttft, prefill->prompts, .tpot = decode->tpot};
    if (handover_s > f.ttft.likely_s)
        f.ttft = (struct estimate){f.ttft.bound_s, handover_s, "the handover"};
    f.ttft.likely_s += f.tpot.likely_s; /* the decode pool runs the prompt's last token */
    const double user_s = f.ttft.likely_s + load.generate * f.tpot.likely_s;
    const double moving_s = load.concurrency * handover_s;
    f.round.bound_s = fmax(f.prompts.bound_s, load.generate * f.tpot.bound_s);
    f.round.likely_s = fmax(user_s, fmax(f.prompts.likely_s, moving_s));
    snprintf(f.round.limit, sizeof f.round.limit, "%s",
             f.round.likely_s == user_s     ? "each user's own request"
             : f.round.likely_s == moving_s ? "handovers"
                                            : "the prefill pool");
    return f;
}

double forecast_overrun(const struct forecast *f, struct workload load)
{
    return fmax(1, fmax(load.ttft_s > 0 ? f->ttft.likely_s / load.ttft_s : 0,
                        load.tpot_s > 0 ? f->tpot.likely_s / load.tpot_s : 0));
}
