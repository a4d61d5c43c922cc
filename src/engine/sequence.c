#include "engine/sequence.h"

#include <limits.h>

#include "base/alloc.h"

enum { KEY_WORDS = sizeof(((struct picture *)0)->key) / sizeof(uint32_t) };

static void label_picture(struct id_list *labels, const struct picture *picture)
{
    uint32_t words[KEY_WORDS];
    memcpy(words, picture->key, sizeof words);
    int32_t *at = labels->ids + picture->position;
    for (int i = 0; i < MIN((int)KEY_WORDS, (int)labels->count - picture->position); i++)
        at[i] = -1 - (int32_t)(((uint32_t)at[i] + words[i]) & INT32_MAX); /* which no id is */
}

struct sequence *sequence_new(struct job *job)
{
    struct sequence *q = xcalloc(1, sizeof *q);
    q->job = job;
    q->n_sent = job->sink ? job->sink->first_position : 0;
    STAILQ_INIT(&q->outgoing);
    q->encodings = xcalloc((size_t)job->n_pictures, sizeof(struct encoding *));
    if (job->n_pictures)
        id_list_extend(&q->labels, job->prompt, (size_t)job->n_prompt);
    for (int i = 0; i < job->n_pictures; i++)
        label_picture(&q->labels, &job->pictures[i]);
    return q;
}

void sequence_finish(struct sequence *q)
{
    q->job->finish(q->job, q->end, q->failure);
    sampler_free(&q->sampler);
    id_list_free(&q->ids);
    id_list_free(&q->labels);
    free(q->encodings);
    free(q->marks);
    free(q->failure);
    free(q);
}

void sequence_prepare(struct sequence *q, int vocab_size)
{
    const struct job *job = q->job;
    if (q->ids.count)
        return;
    id_list_extend(&q->ids, job->prompt, (size_t)job->n_prompt);
    sampler_init(&q->sampler, job->sampling, vocab_size, job->prompt, (size_t)job->n_prompt);
}

static const int32_t *sequence_ids(const struct sequence *q)
{
    return q->ids.count ? q->ids.ids : q->job->prompt;
}

int sequence_length(const struct sequence *q)
{
    return MAX((int)q->ids.count, q->job->n_prompt);
}

int sequence_goal(const struct sequence *q)
{
    return sequence_length(q) - (q->job->sink != NULL);
}

const int32_t *sequence_labels(const struct sequence *q)
{
    return q->labels.count ? q->labels.ids : sequence_ids(q);
}

int sequence_sure_length(const struct sequence *q, int length)
{
    for (int i = q->job->n_pictures; i-- > 0;) {
        const int position = q->job->pictures[i].position;
        if (position < length && length < position + KEY_WORDS)
            length = position;
    }
    return length;
}

bool sequence_is_following(const struct sequence *q)
{
    return q->leader && q->leader->lease.n_tokens < q->shared_length;
}

bool sequence_is_scoring(const struct sequence *q)
{
    return q->job->scores_prompt && q->n_scored < q->job->n_prompt - 1;
}

int sequence_reusable(const struct sequence *q)
{
    return sequence_is_scoring(q) ? q->n_scored : sequence_length(q) - 1;
}

void sequence_add_mark(struct sequence *q, struct snapshot_mark mark)
{
    for (size_t i = 0; i < q->n_marks; i++) {
        if (q->marks[i].length == mark.length) {
            q->marks[i].reason = MAX(q->marks[i].reason, mark.reason);
            return;
        }
    }
    q->marks = xgrow(q->marks, &q->marks_capacity, q->n_marks + 1, sizeof *q->marks);
    q->marks[q->n_marks++] = mark;
}

struct snapshot_mark sequence_next_mark(const struct sequence *q, int length)
{
    struct snapshot_mark next = {.length = INT_MAX};
    for (size_t i = 0; i < q->n_marks; i++)
        if (q->marks[i].length > length && q->marks[i].length < next.length)
            next = q->marks[i];
    return next;
}

static bool end_with(struct sequence *q, enum job_end end)
{
    q->end = end;
    return false;
}

bool sequence_fail(struct sequence *q, const struct error *failure)
{
    if (!q->failure)
        q->failure = memcpy(xmalloc(sizeof *failure), failure, sizeof *failure);
    return end_with(q, JOB_FAILED);
}

static int32_t choose_token(struct sequence *q, const float *logits, struct sampling_scratch scratch)
{
    memcpy(scratch.logits, logits, (size_t)q->sampler.vocab_size * sizeof *logits);
    if (q->job->forbid)
        q->job->forbid(q->job, scratch.logits);
    return sampler_choose(&q->sampler, scratch.logits, scratch.candidates);
}

static void add_logprobs(struct token_report *report, const float *logits, int vocab_size, int n_top)
{
    const double normalizer = logits_normalizer(logits, vocab_size);
    report->token.value = (float)(logits[report->token.id] - normalizer);
    report->n_top = MIN(n_top, vocab_size);
    logits_top(report->top, report->n_top, logits, vocab_size);
    for (int i = 0; i < report->n_top; i++)
        report->top[i].value = (float)(report->top[i].value - normalizer);
}

bool sequence_take_logits(struct sequence *q, int position, const float *logits,
                          struct sampling_scratch scratch)
{
    struct job *job = q->job;
    struct error failure;
    if (position < sequence_reusable(q))
        return true; /* reported before it was pre-empted */
    if (!logits_are_finite(logits, q->sampler.vocab_size)) {
        error_set(&failure, ERR_NUMERIC,
                  "the model computed NaN or infinity at position %d; the weights may be damaged, or may "
                  "need --precision exact",
                  position);
        return sequence_fail(q, &failure);
    }
    struct token_report report = {.in_prompt = position + 1 < job->n_prompt};
    if (!report.in_prompt && job->max_tokens == 0)
        return end_with(q, JOB_OUT_OF_TOKENS);
    report.token.id = report.in_prompt ? job->prompt[position + 1] : choose_token(q, logits, scratch);
    if (report.token.id < 0) {
        error_set(&failure, ERR_INVALID, "logit_bias forbids every token that may come next");
        return sequence_fail(q, &failure);
    }
    if (report.in_prompt || job->wants_logprobs)
        add_logprobs(&report, logits, q->sampler.vocab_size, job->n_top);
    if (!job->take_token(job, &report))
        return end_with(q, JOB_STOPPED);
    if (report.in_prompt) {
        q->n_scored++;
        return true;
    }
    id_list_add(&q->ids, report.token.id);
    if (q->labels.count)
        id_list_add(&q->labels, report.token.id);
    return (int)q->ids.count < job->n_prompt + job->max_tokens || end_with(q, JOB_OUT_OF_TOKENS);
}
