/* The mixture of experts. In K3 the routed experts work in a narrower latent space, while the router and
 * the shared experts read the full width.
 *
 * Each rank makes its share of the latent, and later projects that share of the experts' sum back. */
#include "model/kimi/kimi.h"

void moe_describe(struct kimi *k, int layer, const char *scope)
{
    const struct moe_config *c = &k->config.moe;
    struct weight_table *t = &k->model.weights;
    struct moe *w = &k->layers[layer].moe;
    const int width = k->model.width;
    const int routed_width = c->latent_width ? c->latent_width : width;

    weights_scope(t, "%sblock_sparse_moe.", scope);
    t->part = PART_ROUTERS;
    weights_add_matrix(t, &w->router.matrix, "gate", c->n_experts, width, WEIGHT_PRECISE);
    weights_add(t, (struct weight_spec){&w->router_bias, "gate.e_score_correction_bias", 1, c->n_experts,
                                        .use = WEIGHT_VECTOR, .is_published_in_f32 = kimi_is_k3(k)});
    t->part = PART_LATENT;
    if (c->latent_width)
        weights_add_linear(t, (struct linear_spec){&w->latent_down, "routed_expert_down_proj", routed_width,
                                                   width, .outputs = BY_CHANNELS});
    t->part = PART_EXPERTS;
    const struct cut inner = {.rule = CUT_EXPERT_CHANNELS};
    weights_add(t, (struct weight_spec){&w->gate, "experts", c->expert_width, routed_width,
                                        .other = "w1.weight", .outputs = inner, .n_experts = c->n_experts});
    weights_add(t, (struct weight_spec){&w->up, "experts", c->expert_width, routed_width,
                                        .other = "w3.weight", .outputs = inner, .n_experts = c->n_experts});
    weights_add(t, (struct weight_spec){&w->down, "experts", routed_width, c->expert_width,
                                        .other = "w2.weight", .inputs = inner, .n_experts = c->n_experts});
    t->part = PART_LATENT;
    if (c->latent_norm)
        weights_add_gain(t, &w->latent_gain, "routed_expert_norm", routed_width);
    if (c->latent_width)
        weights_add_linear(t, (struct linear_spec){&w->latent_up, "routed_expert_up_proj", width,
                                                   routed_width, .inputs = BY_CHANNELS});
    if (c->shared_width) {
        weights_scope(t, "%sblock_sparse_moe.shared_experts.", scope);
        t->part = PART_SHARED_EXPERTS;
        ffn_describe(t, &w->shared, width, c->shared_width, false);
    }
}

void moe_forward(struct stream *s, const struct kimi *k, const struct moe *w, const struct batch *batch,
                 struct tensor y, struct tensor x)
{
    const struct moe_config *c = &k->config.moe;
    const struct place *place = &k->model.place;
    const struct split split = channel_split(c->latent_width, place->tensor.size);
    const struct share own = own_share(split, place->tensor);
    const struct tensor logits = scratch_tensor(s, x.n_rows, c->n_experts);
    const struct tensor latent = c->latent_width ? scratch_tensor(s, x.n_rows, c->latent_width) : x;
    op_linear(s, .x = x, .parts = {{logits, w->router}, {tensor_share(latent, own), w->latent_down}});
    if (c->latent_width)
        op_all_gather(s, .x = latent, .granule = split.granule, .group = place->tensor);

    const struct tensor experts = scratch_indices(s, x.n_rows, c->n_chosen);
    const struct tensor weights = scratch_tensor(s, x.n_rows, c->n_chosen);
    const struct tensor routed = c->latent_width ? scratch_tensor(s, x.n_rows, c->latent_width) : y;
    const struct experts_op op = {.y = routed,
                                  .x = latent,
                                  .experts = experts,
                                  .weights = weights,
                                  .gate = w->gate,
                                  .up = w->up,
                                  .down = w->down,
                                  .activation = k->config.activation,
                                  .places = place_experts(c->n_experts, c->expert_width, place),
                                  .most_rows = batch->most_rows,
                                  .is_partial = !c->latent_width};
    op_route(s, .experts = experts, .weights = weights, .logits = logits, .bias = w->router_bias,
             .routing = c->routing, .chosen_for = &op);

    /* These come first, since the routed experts may be on their way from a disk. */
    const struct tensor shared = scratch_tensor(s, x.n_rows, c->shared_width ? x.width : 0);
    if (c->shared_width)
        ffn_forward(s, &w->shared, k->config.activation, shared, x);

    stream_queue(s, OP_EXPERTS, &op);
    if (c->latent_norm) /* of the whole sum, and never of a rank's part */
        op_norm(s, .y = routed, .x = routed, .gain = w->latent_gain, .eps = k->model.eps);
    if (c->latent_width)
        op_project(s, y, tensor_share(routed, own), w->latent_up);
    if (c->shared_width)
        op_add(s, .y = y, .x = shared);
}
