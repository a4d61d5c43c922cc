/* The operators that carry a state from token to token: the short convolution and KDA. Prefill runs the
 * same recurrence as decode, so the bits cannot depend on where a prompt was cut. */
#include <math.h>

#include "backend/cpu/operators.h"

enum { MOST_CHANNELS = 1024, LEAST_CHANNELS = 32, LEAST_VALUES = 1024 }; /* in a task of the convolution */

static bool continues(const struct batch *batch, size_t part)
{
    return part > 0 &&
           batch_sequence_at(batch, part)->source_slot == batch_sequence_at(batch, part - 1)->target_slot;
}

/* A part that goes on from the one before it must wait for it, so the first one's task runs them all. Returns
 * the end of the parts that the task of `first` runs. */
static size_t chain_end(const struct batch *batch, size_t first)
{
    if (continues(batch, first))
        return first;
    size_t end = first + 1;
    while (end < (size_t)batch->sequences.n_rows && continues(batch, end))
        end++;
    return end;
}

struct conv_job {
    const struct short_conv_op *op;
    const struct vector_kernels *vector;
    struct worker_areas windows;
    size_t block_channels, n_blocks;
};

/* Row t of the sequence's input, where t < 0 reaches into its history. */
static const float *conv_input(const struct short_conv_op *op, const struct batch_sequence *sequence, int t,
                               size_t channel)
{
    static const float zeros[MOST_CHANNELS];
    if (t >= 0)
        return f32_row(op->x, sequence->first_row + t) + channel;
    if (sequence->source_slot == NO_SLOT)
        return zeros;
    return f32_row(op->history, sequence->source_slot) + (size_t)(op->taps->n_outputs - 1 + t) * op->x.width +
           channel;
}

static void convolve_part(const struct conv_job *job, const struct batch_sequence *sequence, size_t channel,
                          int worker)
{
    const struct short_conv_op *op = job->op;
    const size_t width = (size_t)op->x.width;
    const size_t n = MIN(job->block_channels, width - channel);
    const int n_past = op->taps->n_outputs - 1;

    const float **window = area_of(job->windows, worker);
    for (int t = 0; t < sequence->n_rows; t++) {
        for (int j = 0; j <= n_past; j++)
            window[j] = conv_input(op, sequence, t - n_past + j, channel);
        job->vector->convolve(f32_row(op->y, sequence->first_row + t) + channel, window,
                              vector_values(op->taps) + channel, width, n_past + 1, (int)n);
    }
    /* Oldest first, since a short step moves rows down within one slot. */
    for (int j = 0; j < n_past; j++)
        memcpy(f32_row(op->history, sequence->target_slot) + j * width + channel,
               conv_input(op, sequence, sequence->n_rows - n_past + j, channel), n * sizeof(float));
}

static void convolve_block(const void *argument, size_t task, int worker)
{
    const struct conv_job *job = argument;
    const struct batch *batch = job->op->batch;
    for (size_t part = task / job->n_blocks, end = chain_end(batch, part); part < end; part++)
        convolve_part(job, batch_sequence_at(batch, part), task % job->n_blocks * job->block_channels,
                      worker);
}

void cpu_short_conv(struct call *call, const void *record)
{
    const struct short_conv_op *op = record;
    const size_t width = (size_t)op->x.width;
    const size_t fair = MAX(width / call_workers(call), LEAST_VALUES / MAX(1, (size_t)op->x.n_rows));
    const size_t channels = MIN(MOST_CHANNELS, ROUND_UP(MAX(1, fair), LEAST_CHANNELS));
    const struct conv_job job = {op, call->device->vector,
                                 call_take_each(call, (size_t)op->taps->n_outputs, sizeof(float *)), channels,
                                 CEIL_DIV(width, channels)};
    if (!call_is_measuring(call))
        pool_run(call->pool, op->batch->sequences.n_rows * job.n_blocks, convolve_block, &job);
}

enum { RUN_TOKENS = 32 }; /* that the kernel takes at once */

struct kda_job {
    const struct kda_op *op;
    const struct vector_kernels *vector;
    struct worker_areas tokens; /* q, k and the decay, for each of a run */
};

static struct kda_token prepare_token(const struct kda_job *job, float *memory, int row, size_t head)
{
    const struct kda_op *op = job->op;
    const struct vector_kernels *vector = job->vector;
    const int n = op->q.width / op->beta.width;
    const size_t at = head * n;
    float *q = memory;
    float *k = q + n;
    float *decay = k + n;
    const float *raw_q = f32_row(op->q, row) + at;
    const float *raw_k = f32_row(op->k, row) + at;
    vector->scale(q, raw_q, 1 / sqrtf((vector->dot(raw_q, raw_q, n) + op->eps) * (float)n), n);
    vector->scale(k, raw_k, 1 / sqrtf(vector->dot(raw_k, raw_k, n) + op->eps), n);
    vector->kda_decay(decay, f32_row(op->decay, row) + at, vector_values(op->decay_bias) + at,
                      vector_values(op->rate)[head], op->lower_bound, n);
    const float beta = 1 / (1 + expf(-f32_row(op->beta, row)[head]));
    return (struct kda_token){q, k, f32_row(op->v, row) + at, decay, beta, .out = f32_row(op->y, row) + at};
}

/* One head of one sequence. Its state stays in the cache for all of the sequence's rows. */
static void scan_part(const struct kda_job *job, const struct batch_sequence *sequence, size_t head,
                      int worker)
{
    const struct kda_op *op = job->op;
    const int n = op->q.width / op->beta.width;
    const size_t at = head * n;

    const size_t state_bytes = (size_t)n * n * sizeof(float);
    float *state = f32_row(op->state, sequence->target_slot) + at * n;
    if (sequence->source_slot == NO_SLOT)
        memset(state, 0, state_bytes);
    else if (sequence->source_slot != sequence->target_slot)
        memcpy(state, f32_row(op->state, sequence->source_slot) + at * n, state_bytes);

    float *memory = area_of(job->tokens, worker);
    for (int done = 0; done < sequence->n_rows; done += RUN_TOKENS) {
        struct kda_token tokens[RUN_TOKENS];
        const int n_tokens = MIN(RUN_TOKENS, sequence->n_rows - done);
        for (int i = 0; i < n_tokens; i++)
            tokens[i] = prepare_token(job, memory + (size_t)3 * i * n, sequence->first_row + done + i, head);
        job->vector->kda_steps(state, tokens, n_tokens, n);
    }
}

static void scan_head(const void *argument, size_t task, int worker)
{
    const struct kda_job *job = argument;
    const struct batch *batch = job->op->batch;
    const size_t n_parts = (size_t)batch->sequences.n_rows;
    for (size_t part = task % n_parts, end = chain_end(batch, part); part < end; part++)
        scan_part(job, batch_sequence_at(batch, part), task / n_parts, worker);
}

void cpu_kda(struct call *call, const void *record)
{
    const struct kda_op *op = record;
    const size_t n_heads = (size_t)op->beta.width;
    const struct kda_job job = {
        op, call->device->vector,
        call_take_each(call, (size_t)3 * RUN_TOKENS * (op->q.width / n_heads), sizeof(float))};
    if (!call_is_measuring(call))
        pool_run(call->pool, n_heads * op->batch->sequences.n_rows, scan_head, &job);
}
