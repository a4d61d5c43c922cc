/* The gated feed-forward network: a dense layer, or a mixture's shared experts. */
#pragma once

#include "model/weights.h"

struct ffn {
    struct projection gate, up, down;
};

void ffn_describe(struct weight_table *t, struct ffn *w, int width, int inner_width, bool with_biases);

/* y = down activation(gate x, up x), over this rank's share of the inner width. */
void ffn_forward(struct stream *s, const struct ffn *w, struct activation activation, struct tensor y,
                 struct tensor x);
