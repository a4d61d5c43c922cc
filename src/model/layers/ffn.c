#include "model/layers/ffn.h"

void ffn_describe(struct weight_table *t, struct ffn *w, int width, int inner_width, bool with_biases)
{
    weights_add_linear(t, (struct linear_spec){&w->gate, "gate_proj", inner_width, width,
                                               .outputs = BY_CHANNELS, .with_bias = with_biases});
    weights_add_linear(t, (struct linear_spec){&w->up, "up_proj", inner_width, width, .outputs = BY_CHANNELS,
                                               .with_bias = with_biases});
    weights_add_linear(t, (struct linear_spec){&w->down, "down_proj", width, inner_width,
                                               .inputs = BY_CHANNELS, .with_bias = with_biases});
}

void ffn_forward(struct stream *s, const struct ffn *w, struct activation activation, struct tensor y,
                 struct tensor x)
{
    const size_t mark = scratch_mark(s);
    const struct tensor inner = scratch_tensor(s, x.n_rows, w->gate.matrix->n_outputs);
    op_gated_linear(s, .y = inner, .x = x, .gate = w->gate, .up = w->up, .activation = activation);
    op_project(s, y, inner, w->down);
    scratch_release(s, mark);
}
