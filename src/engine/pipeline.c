#include "engine/pipeline.h"

#include "base/alloc.h"
#include "base/clock.h"

void pipeline_init(struct pipeline *p, struct team *team, const struct budget *budget, int vocab_size)
{
    const struct layout *l = &budget->layout;
    *p = (struct pipeline){.team = team,
                           .steps = xcalloc((size_t)l->dp, sizeof(struct step *)),
                           .n_groups = l->dp,
                           .depth = l->pp,
                           .group_logits = (size_t)budget->step.n_outputs * vocab_size,
                           .flights = xcalloc((size_t)l->pp, sizeof *p->flights)};
    for (int group = 0; group < p->n_groups; group++)
        p->steps[group] = step_new(budget_step_room(budget));
    for (int i = 0; i < p->depth; i++)
        p->flights[i] = (struct flight){i, .logits = xcalloc(p->n_groups * p->group_logits, sizeof(float))};
}

void pipeline_free(struct pipeline *p)
{
    for (int group = 0; group < p->n_groups; group++)
        free(p->steps[group]);
    for (int i = 0; i < p->depth; i++)
        free(p->flights[i].logits);
    free(p->steps);
    free(p->flights);
}

bool pipeline_launch(struct pipeline *p)
{
    bool has_rows = false;
    for (int group = 0; group < p->n_groups; group++)
        has_rows |= p->steps[group]->count.n_rows > 0;
    if (!has_rows)
        return false;
    assert(p->n_flying < p->depth);
    struct flight *f = &p->flights[pipeline_next(p)];
    p->n_flying++;
    f->launched_s = clock_seconds();
    team_step(p->team, p->steps, f->logits, &f->receipt);
    for (int group = 0; group < p->n_groups; group++)
        step_clear(p->steps[group]);
    return true;
}

bool pipeline_can_land(const struct pipeline *p)
{
    return p->n_flying > 0 && team_is_done(p->team, &p->flights[p->oldest].receipt);
}

bool pipeline_land(struct pipeline *p, const struct flight **flight, struct error *err)
{
    struct flight *f = &p->flights[p->oldest];
    *flight = f;
    p->oldest = (p->oldest + 1) % p->depth;
    p->n_flying--;
    const bool ok = team_wait(p->team, &f->receipt, err);
    f->elapsed_s = (f->receipt.done_s >= f->launched_s ? f->receipt.done_s : clock_seconds()) - f->launched_s;
    return ok;
}
