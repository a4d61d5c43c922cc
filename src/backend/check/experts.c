#include "backend/check/families.h"
enum { N_CHOSEN = 3 };

static void route(struct trial *t, struct routing routing)
{
    enum { N_ROWS = 9, N_EXPERTS = 48 };
    struct route_op op = {.experts = trial_integers(t, N_ROWS, N_CHOSEN, NULL), .routing = routing};
    op.weights = trial_empty(t, N_ROWS, N_CHOSEN);
    op.logits = trial_noise(t, N_ROWS, N_EXPERTS, 2);
    op.bias = trial_vector(t, 1, N_EXPERTS, 0, routing.softmax ? 0.03125F : 0.25F);
    stream_queue(t->stream, OP_ROUTE, &op);
    trial_keep_choices(t, op.experts, op.weights, N_EXPERTS);
}

void case_route(struct trial *t)
{
    route(t, (struct routing){.n_groups = 1, .n_best_groups = 1, .renormalize = true, .scale = 2.5F});
}

void case_route_in_groups(struct trial *t)
{
    route(t, (struct routing){.n_groups = 6, .n_best_groups = 2, .softmax = true, .scale = 1});
}

/* `op` has its places, and `gate` is the shape of this rank's first matrices. */
static void run_experts(struct trial *t, struct experts_op op, struct weight gate, int n_rows)
{
    const int n_experts = op.places.n_experts;
    int32_t *chosen = trial_memory(t, (size_t)n_rows * N_CHOSEN + 1, sizeof *chosen);
    for (int i = 0; i < n_rows * N_CHOSEN; i++)
        chosen[i] = i % N_CHOSEN ? (chosen[i - 1] + 1) % n_experts : random_below(&t->random, n_experts);
    struct weight down = gate;
    down.n_inputs = gate.n_outputs;
    down.n_outputs = gate.n_inputs;
    op.y = trial_empty(t, n_rows, gate.n_inputs);
    op.x = trial_noise(t, n_rows, gate.n_inputs, 4);
    op.experts = trial_integers(t, n_rows, N_CHOSEN, chosen);
    op.weights = trial_noise(t, n_rows, N_CHOSEN, 1);
    op.gate = trial_matrix(t, gate);
    op.up = trial_matrix(t, gate);
    op.down = trial_matrix(t, down);
    op.activation = (struct activation){4, 25};
    stream_queue(t->stream, OP_EXPERTS, &op);
    trial_keep(t, op.y);
}

/* As the second of two ranks, so that some tokens have no expert here; for many rows, and for few. */
static void run_held_experts(struct trial *t, enum dtype type)
{
    const struct experts_op op = {
        .places = {{0, 1, 2, 1}, {0, 1, 1, 0}, 14, 1}, .most_rows = 1 << 20, .is_partial = true};
    const struct weight gate = {7, 64, 128, type, WEIGHT_MATRIX, .is_experts = true};
    run_experts(t, op, gate, 21);
    run_experts(t, op, gate, 2);
}

void case_mxfp4_experts(struct trial *t)
{
    run_held_experts(t, DTYPE_U8);
}

void case_bf16_experts(struct trial *t)
{
    run_held_experts(t, DTYPE_BF16);
}

/* Data groups have different numbers of rows, and the second has none. */
void case_exchange(struct trial *t)
{
    enum { N_HELD = 2, N_ROWS = 5 };
    const struct place *p = t->place;
    const struct experts_op op = {.places = {p->tensor, p->data, N_HELD * p->tensor.size * p->data.size, 1},
                                  .most_rows = N_ROWS};
    const int n_rows = p->data.index == 1 ? 0 : N_ROWS - p->data.index % 3;
    run_experts(t, op, (struct weight){N_HELD, 64, 1024, DTYPE_U8, WEIGHT_MATRIX, .is_experts = true},
                n_rows);
}
