#include "gateway/rollout/replacement.h"

#include <math.h>

enum replacement_move replacement_next(const struct replacement *r)
{
    const bool lacks = r->in.n_ready + r->in.n_coming < r->n_wanted;
    const bool can_give = r->out.n_ready + r->out.n_coming > r->n_kept;
    const bool is_growing = r->in.n_coming > 0 && r->in.n_ready < r->n_wanted;
    if (lacks && r->has_room)
        return REPLACEMENT_START;
    if (r->sheds && can_give)
        return REPLACEMENT_RETIRE;
    if (is_growing || r->out.n_leaving > 0 || (lacks && r->in.n_leaving > 0))
        return REPLACEMENT_WAIT;
    return lacks && can_give && !r->is_short ? REPLACEMENT_RETIRE : REPLACEMENT_DONE;
}

int replacement_wanted(int size, double share)
{
    return (int)ceil(size * share * (1 - 1e-12));
}
