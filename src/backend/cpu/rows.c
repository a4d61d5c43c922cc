/* Operators that compute each row from that row alone: sums, gates, norms and rotations. */
#include <math.h>

#include "backend/cpu/operators.h"

static void add_row(const struct row_job *job, int row, int worker)
{
    (void)worker;
    const struct add_op *op = job->op;
    job->vector->add_scaled(f32_row(op->y, row), f32_row(op->x, row), 1, op->y.width);
}

void cpu_add(struct call *call, const void *op)
{
    const struct tensor y = ((const struct add_op *)op)->y;
    call_each_row(call, add_row, op, NULL, y.n_rows, y.width);
}

static void sigmoid_gate_row(const struct row_job *job, int row, int worker)
{
    (void)worker;
    const struct sigmoid_gate_op *op = job->op;
    job->vector->sigmoid_gate(f32_row(op->y, row), f32_row(op->gate, row), op->y.width);
}

void cpu_sigmoid_gate(struct call *call, const void *op)
{
    const struct tensor y = ((const struct sigmoid_gate_op *)op)->y;
    call_each_row(call, sigmoid_gate_row, op, NULL, y.n_rows, y.width);
}

/* The form with tanh is x * sigmoid(2 * sqrt(2 / pi) * (x + 0.044715 x^3)). */
static void gelu_row(const struct row_job *job, int row, int worker)
{
    (void)worker;
    enum { RUN = 256 };
    const struct gelu_op *op = job->op;
    float *x = f32_row(op->x, row);
    for (int i = 0; !op->by_tanh && i < op->x.width; i++)
        x[i] *= 0.5F * (1 + erff(x[i] * (float)M_SQRT1_2));
    for (int first = 0; op->by_tanh && first < op->x.width; first += RUN) {
        const int n = MIN(RUN, op->x.width - first);
        float gate[RUN] = {0};
        memcpy(gate, x + first, n * sizeof *x);
        for (int i = 0; i < RUN; i++)
            gate[i] *= 1.59576912F * (1 + 0.044715F * gate[i] * gate[i]);
        job->vector->sigmoid_gate(x + first, gate, n);
    }
}

void cpu_gelu(struct call *call, const void *op)
{
    const struct tensor x = ((const struct gelu_op *)op)->x;
    call_each_row(call, gelu_row, op, NULL, x.n_rows, (size_t)x.width * 4);
}

static void center(float *y, const float *x, int n)
{
    double sum = 0;
    for (int i = 0; i < n; i++)
        sum += x[i];
    const float mean = (float)(sum / n);
    for (int i = 0; i < n; i++)
        y[i] = x[i] - mean;
}

static void norm_row(const struct row_job *job, int row, int worker)
{
    (void)worker;
    const struct norm_op *op = job->op;
    const int n = op->x.width;
    float *x = f32_row(op->x, row);
    float *y = f32_row(op->y, row);
    if (tensor_exists(op->update))
        job->vector->add_scaled(x, f32_row(op->update, row), 1, n);
    if (op->bias)
        center(y, x, n);
    job->vector->rms_norm(y, op->bias ? y : x, vector_values(op->gain), op->eps, n);
    if (op->bias)
        job->vector->add_scaled(y, vector_values(op->bias), 1, n);
}

void cpu_norm(struct call *call, const void *op)
{
    const struct tensor y = ((const struct norm_op *)op)->y;
    call_each_row(call, norm_row, op, NULL, y.n_rows, (size_t)y.width * 2);
}

/* One pass over the candidates, with a running softmax, so each is still in the cache when it is added. */
static void residual_mix_row(const struct row_job *job, int row, int worker)
{
    (void)worker;
    const struct residual_mix_op *op = job->op;
    const struct vector_kernels *vector = job->vector;
    const int n = op->sum.width;
    float *sum = f32_row(op->sum, row);
    float *y = f32_row(op->y, row);
    if (tensor_exists(op->update))
        vector->add_scaled(sum, f32_row(op->update, row), 1, n);

    struct running_softmax softmax = {-INFINITY, 0};
    for (int at = 0; at <= op->bank.width; at += n) {
        const float *v = at < op->bank.width ? f32_row(op->bank, row) + at : sum;
        const float score =
            vector->dot(vector_values(op->query), v, n) / sqrtf(vector->dot(v, v, n) / (float)n + op->eps);
        if (at == 0) {
            memcpy(y, v, (size_t)n * sizeof *y);
            softmax = (struct running_softmax){score, 1};
            continue;
        }
        if (score > softmax.level) {
            const float shrink = expf(softmax.level - score);
            vector->scale(y, y, shrink, n);
            softmax = (struct running_softmax){score, softmax.sum * shrink};
        }
        const float weight = expf(score - softmax.level);
        vector->add_scaled(y, v, weight, n);
        softmax.sum += weight;
    }
    vector->scale(y, y, 1 / softmax.sum, n);
    vector->rms_norm(y, y, vector_values(op->gain), op->eps, n);
}

void cpu_residual_mix(struct call *call, const void *record)
{
    const struct residual_mix_op *op = record;
    call_each_row(call, residual_mix_row, op, NULL, op->y.n_rows, ((size_t)op->bank.width + op->y.width) * 3);
}

static void rope_angles_row(const struct row_job *job, int row, int worker)
{
    (void)worker;
    const struct rope_angles_op *op = job->op;
    const int32_t own_position = op->batch ? row_position(batch_sequence_of_row(op->batch, row), row) : 0;
    const int32_t *positions = op->batch ? &own_position : i32_row(op->coordinates, row);
    const int n_positions = op->batch ? 1 : op->coordinates.width;
    const int n = op->angles.width / 2;
    float *y = f32_row(op->angles, row);
    for (int i = 0; i < n; i++) {
        /* Rounded to f32, as in training. */
        const float angle = (float)positions[i % n_positions] * vector_values(op->frequencies)[i];
        y[i] = op->gain * cosf(angle);
        y[n + i] = op->gain * sinf(angle);
    }
}

void cpu_rope_angles(struct call *call, const void *op)
{
    const struct tensor angles = ((const struct rope_angles_op *)op)->angles;
    call_each_row(call, rope_angles_row, op, NULL, angles.n_rows, (size_t)angles.width * 32);
}

static void rope_row(const struct row_job *job, int row, int worker)
{
    (void)worker;
    const struct rope_op *op = job->op;
    const float *angles = f32_row(op->angles, row);
    const int n = op->angles.width / 2;
    for (int at = 0; at < op->x.width; at += 2 * n)
        job->vector->rotate_pairs(f32_row(op->x, row) + at, angles, angles + n, n);
}

void cpu_rope(struct call *call, const void *op)
{
    const struct tensor x = ((const struct rope_op *)op)->x;
    call_each_row(call, rope_row, op, NULL, x.n_rows, x.width);
}
