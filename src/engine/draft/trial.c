#include "engine/draft/trial.h"

#include "base/alloc.h"

static int most_tokens(const struct scheduler *s, const struct sequence *q, const struct draft_room *room)
{
    const struct lease *lease = &q->lease;
    const int length = sequence_length(q);
    /* A prompt may have snapshots to take; and only a step without a draft is sure to end a replay. */
    if (q->n_in_flight || lease->n_tokens < q->job->n_prompt ||
        length - 1 - lease->n_tokens > s->drafts.n_tokens)
        return 0;
    const int n_wanted = q->job->n_prompt + q->job->max_tokens - length - 1;
    const int most = MIN(MIN(s->drafts.n_tokens, n_wanted), MIN(room->n_rows, room->n_outputs));
    if (policy_has_room(cache_pages_left(&s->cache, lease, length + most), s->stats.n_running))
        return most;
    return MIN(most, (int)lease->pages.count * PAGE_TOKENS - length);
}

void trial_prepare(struct scheduler *s, struct sequence *q, struct draft_room *room)
{
    struct draft *draft = &q->draft;
    const int most = most_tokens(s, q, room);
    if (most <= 0)
        return;
    if (!q->drafter)
        q->drafter = s->new_drafter(q->job->n_prompt);
    q->drafter->propose(q->drafter, q->ids.ids, sequence_length(q), most, draft);
    if (!s->drafts.always)
        draft->n_tokens =
            policy_draft_length(draft->chances, draft->n_tokens, room->row_cost, cache_has_state(&s->cache));
    if (draft->n_tokens && !cache_begin_trial(&s->cache, &q->lease))
        draft->n_tokens = 0;
    cache_reserve(&s->cache, &q->lease, sequence_length(q) + draft->n_tokens);
    room->n_rows -= draft->n_tokens;
    room->n_outputs -= draft->n_tokens;
}

const int32_t *trial_rows(struct scheduler *s, const struct sequence *q)
{
    s->trial_ids.count = 0;
    id_list_extend(&s->trial_ids, q->ids.ids + q->lease.n_tokens, q->ids.count - (size_t)q->lease.n_tokens);
    id_list_extend(&s->trial_ids, q->draft.ids, (size_t)q->draft.n_tokens);
    return s->trial_ids.ids;
}

bool trial_judge(struct scheduler *s, struct sequence *q, const float *logits)
{
    for (int i = 0;; i++) {
        const int length = sequence_length(q);
        const bool goes_on =
            sequence_take_logits(q, length - 1, logits + (size_t)i * s->vocab_size, s->scratch);
        s->stats.total_generated_tokens++;
        if (goes_on && i < q->draft.n_tokens && q->ids.ids[length] == q->draft.ids[i])
            continue;
        q->n_verified = length;
        s->stats.total_drafted_tokens += (uint64_t)q->draft.n_tokens;
        s->stats.total_drafts[i]++;
        return goes_on;
    }
}

int trial_end(struct scheduler *s, struct sequence *q, int step_end)
{
    const bool is_whole = q->n_verified == step_end;
    q->draft.n_tokens = 0;
    cache_end_trial(&q->lease, is_whole);
    return is_whole || (!cache_has_state(&s->cache) && q->n_verified > q->lease.n_tokens) ? q->n_verified : 0;
}
