/* Kimi Delta Attention: each head keeps a matrix that maps keys to values, lets it decay along every key
 * channel, and corrects it with each token. */
#include "base/alloc.h"
#include "model/kimi/kimi.h"

static const float QK_EPS = 1e-6F; /* added to a sum of squares, not to a mean; not in the config */

void kda_describe(struct kimi *k, int layer)
{
    static const char *const names[3][2] = {
        {"q_proj", "q_conv1d.weight"}, {"k_proj", "k_conv1d.weight"}, {"v_proj", "v_conv1d.weight"}};
    const struct kda_config *c = &k->config.kda;
    struct model *m = &k->model;
    struct weight_table *t = &m->weights;
    struct kda *w = &k->layers[layer].kda;
    const int width = c->n_heads * c->head_width;
    const struct cut heads = by_heads(c->n_heads);
    const bool is_k3 = kimi_is_k3(k);

    t->part = PART_KDA;
    for (int i = 0; i < 3; i++) {
        struct kda_channel *channel = &w->channels[i];
        weights_add_linear(
            t, (struct linear_spec){&channel->projection, names[i][0], width, m->width, .outputs = heads});
        weights_add(t, (struct weight_spec){&channel->taps, names[i][1], c->n_taps, width, WEIGHT_VECTOR,
                                            .transform = TRANSPOSED, .inputs = heads,
                                            .is_published_in_f32 = is_k3});
        model_add_cache(m, (struct cache_part){CACHE_STATE, layer, c->n_taps - 1, width, &channel->history,
                                               .cut = heads});
    }
    if (c->full_rank_gate) {
        weights_add_linear(t, (struct linear_spec){&w->gate, "g_proj", width, m->width, .outputs = heads});
    } else {
        weights_add_projection(t, &w->gate_down, "g_a_proj", c->head_width, m->width, false);
        weights_add_linear(
            t, (struct linear_spec){&w->gate, "g_b_proj", width, c->head_width, .outputs = heads});
    }
    /* An error in the decay or in beta stays in the state. */
    weights_add_matrix(t, &w->decay_down.matrix, "f_a_proj", c->head_width, m->width, WEIGHT_PRECISE);
    weights_add_linear(t, (struct linear_spec){&w->beta, "b_proj", c->n_heads, m->width, .outputs = heads,
                                               .use = WEIGHT_PRECISE});
    weights_add_linear(t, (struct linear_spec){&w->decay_up, "f_b_proj", width, c->head_width,
                                               .outputs = heads, .use = WEIGHT_PRECISE});
    weights_add(t, (struct weight_spec){&w->decay_bias, "dt_bias", 1, width, WEIGHT_VECTOR, .inputs = heads,
                                        .is_published_in_f32 = true});
    /* One for each head, though K3 pads it to the length of a head. */
    weights_add(t,
                (struct weight_spec){&w->rate, "A_log", 1, c->n_heads, WEIGHT_VECTOR,
                                     .transform = EXPONENTIAL, .inputs = heads, .is_published_in_f32 = true,
                                     .n_padding = is_k3 ? MAX(0, c->head_width - c->n_heads) : 0});
    weights_add(t, (struct weight_spec){&w->gain, "o_norm.weight", 1, c->head_width, WEIGHT_VECTOR,
                                        .is_gain = true, .is_published_in_f32 = is_k3});
    weights_add_linear(t, (struct linear_spec){&w->out, "o_proj", m->width, width, .inputs = heads});
    model_add_cache(
        m, (struct cache_part){CACHE_STATE, layer, 1, width * c->head_width, &w->state, .cut = heads});
}

void kda_forward(struct stream *s, const struct kimi *k, const struct kda *w, const struct batch *batch,
                 struct tensor y, struct tensor x)
{
    const struct kda_config *c = &k->config.kda;
    struct linear_op linear = {.x = x};
    struct tensor qkv[3];
    for (int i = 0; i < 3; i++)
        qkv[i] = linear_add(s, &linear, w->channels[i].projection);
    const struct tensor gate = linear_add(s, &linear, c->full_rank_gate ? w->gate : w->gate_down);
    const struct tensor decay = linear_add(s, &linear, w->decay_down);
    const struct tensor beta = linear_add(s, &linear, w->beta);
    stream_queue(s, OP_LINEAR, &linear);

    /* Each convolution writes where the one before it read. */
    struct tensor spare = scratch_tensor(s, x.n_rows, qkv[0].width);
    for (int i = 0; i < 3; i++) {
        const struct tensor input = qkv[i];
        op_short_conv(s, .y = spare, .history = w->channels[i].history, .x = input,
                      .taps = w->channels[i].taps, .batch = batch);
        qkv[i] = spare;
        spare = input;
    }

    const struct tensor read = spare;
    op_kda(s, .y = read, .state = w->state, .q = qkv[0], .k = qkv[1], .v = qkv[2],
           .decay = projected(s, decay, w->decay_up), .beta = beta, .decay_bias = w->decay_bias,
           .rate = w->rate, .lower_bound = c->lower_bound, .eps = QK_EPS, .batch = batch);
    const struct tensor heads = tensor_by_head(read, beta.width);
    op_norm(s, .y = heads, .x = heads, .gain = w->gain, .eps = k->model.eps);
    op_sigmoid_gate(s, .y = read, .gate = c->full_rank_gate ? gate : projected(s, gate, w->gate));
    op_project(s, y, read, w->out);
}
