/* Linear layers. A matrix that must be widened first is taken a tile of its rows at a time. */
#include "backend/ascend/basic.h"
#include "backend/ascend/fused/fused.h"

/* An input, in each type that a matrix has asked for. */
struct input {
    struct view given, narrowed;
};

static struct view input_for(struct npu_call *c, struct input *x, const struct weight *w)
{
    const aclDataType type = working_type(c, w);
    if (type != ACL_FLOAT && (!x->narrowed.address || x->narrowed.type != type))
        x->narrowed = dense_as(c, x->given, type);
    return type == ACL_FLOAT ? x->given : x->narrowed;
}

static void project(struct npu_call *c, struct view y, struct input *input, struct projection p)
{
    const struct weight *w = p.matrix;
    const struct view x = input_for(c, input, w);
    const bool is_ready =
        stored(c, w).packing.form == FORM_FLOAT && stored_values(stored(c, w)).type == x.type;
    if (!fused_quantized(c, y, x, w)) {
        FOR_TILES (c, first, n, w->n_outputs, is_ready ? w->n_outputs : per_tile(w->n_inputs)) {
            const struct view values =
                weight_values(c, w, (struct weight_part){{0, 1}, .outputs = {(int)first, (int)n}});
            matmul(c, view_columns(y, first, n), x, view_transpose(view_pick(values, 0, 0)));
        }
    }
    if (p.bias)
        add(c, y, y, vector_of(c, p.bias));
}

void npu_op_linear(struct npu_call *c, const void *record)
{
    const struct linear_op *op = record;
    struct input x = {.given = view_of(c, op->x)};
    for (int i = 0; op->x.n_rows > 0 && i < MAX_LINEAR_PARTS && op->parts[i].w.matrix; i++)
        project(c, view_of(c, op->parts[i].y), &x, op->parts[i].w);
}

static void bend(struct npu_call *c, struct view x, float cap)
{
    if (cap > 0)
        scale(c, x, apply(c, x, TANH, scale(c, x, x, 1 / cap)), cap);
}

void activate(struct npu_call *c, struct view y, struct view both, struct activation activation)
{
    if (fused_situ(c, y, both, activation))
        return;
    both = dense_as(c, both, ACL_FLOAT);
    const struct view gate = view_pick(both, 0, 0);
    const struct view up = view_pick(both, 0, 1);
    if (activation.gate_cap > 0) {
        const struct view opening = apply(c, take_like(c, gate, ACL_FLOAT), SIGMOID, gate);
        bend(c, gate, activation.gate_cap);
        multiply(c, gate, gate, opening);
    } else {
        apply(c, gate, SILU, gate);
    }
    bend(c, up, activation.up_cap);
    multiply(c, y, gate, up);
}

void npu_op_gated_linear(struct npu_call *c, const void *record)
{
    const struct gated_linear_op *op = record;
    if (op->x.n_rows == 0)
        return;
    struct input x = {.given = view_of(c, op->x)};
    const struct view both = F32(c, 2, op->y.n_rows, op->y.width);
    project(c, view_pick(both, 0, 0), &x, op->gate);
    project(c, view_pick(both, 0, 1), &x, op->up);
    activate(c, view_of(c, op->y), both, op->activation);
}

void npu_op_head_linear(struct npu_call *c, const void *record)
{
    const struct head_linear_op *op = record;
    const struct weight *w = op->matrices;
    const int n_tokens = op->x.n_rows / w->count;
    if (n_tokens == 0)
        return;
    const struct view x =
        dense_as(c, view_swap(view_split(view_of(c, op->x), 0, n_tokens), 0, 1), working_type(c, w));
    const struct view values =
        weight_values(c, w, (struct weight_part){{0, w->count}, .outputs = {0, w->n_outputs}});
    matmul(c, view_swap(view_split(view_of(c, op->y), 0, n_tokens), 0, 1), x, view_transpose(values));
}
