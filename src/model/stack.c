/* The stack that every family shares: embedding, residual stream, and head.
 *
 * With attention residuals, the running sum is banked and restarted at the first layer of each block, and
 * a sublayer reads a learned mix of the bank and the sum. Otherwise it reads just the sum. */
#include "base/alloc.h"
#include "model/family.h"

static void describe_site(struct model *m, struct residual_site *site, const char *norm, const char *mix)
{
    m->weights.part = PART_NORMS;
    weights_add_gain(&m->weights, &site->gain, norm, m->width);
    if (!m->block_layers)
        return;
    char *name = xasprintf("%s_norm.weight", mix);
    char *other = xasprintf("%s_proj.weight", mix);
    weights_add(&m->weights, (struct weight_spec){&site->query, name, 1, m->width, WEIGHT_VECTOR,
                                                  .transform = TIMES_OTHER, .other = other});
    free(other);
    free(name);
}

void stack_describe(struct model *m, bool own_head)
{
    struct weight_table *t = &m->weights;
    m->sites = xcalloc((size_t)m->n_layers, sizeof *m->sites);
    for (int layer = 0; layer < m->n_layers; layer++) {
        char *scope = xasprintf("%slayers.%d.", m->stack_scope, layer);
        weights_scope(t, "%s", scope);
        t->owner = layer;
        describe_site(m, &m->sites[layer].attention, "input_layernorm", "self_attention_res");
        describe_site(m, &m->sites[layer].feed_forward, "post_attention_layernorm", "mlp_res");
        m->family->describe_layer(m, layer, scope);
        free(scope);
    }
    weights_scope(t, "%s", m->stack_scope);
    t->owner = OWNER_LAST_STAGE;
    describe_site(m, &m->output, "norm", "output_attn_res");
    t->owner = own_head ? OWNER_FIRST_STAGE : OWNER_BOTH_ENDS;
    t->part = PART_EMBEDDING;
    weights_add(t, (struct weight_spec){&m->embedding, "embed_tokens.weight", m->vocab_size, m->width,
                                        WEIGHT_TABLE, .outputs = BY_CHANNELS});
    weights_scope(t, "%s", m->tied ? m->stack_scope : m->head_scope);
    t->owner = OWNER_LAST_STAGE;
    t->part = PART_HEAD;
    if (own_head)
        weights_add(t,
                    (struct weight_spec){&m->head, m->tied ? "embed_tokens.weight" : "lm_head.weight",
                                         m->vocab_size, m->width, WEIGHT_SENSITIVE, .outputs = BY_CHANNELS});
}

struct share model_vocabulary(const struct model *m, const struct place *place)
{
    return cut_share(BY_CHANNELS, m->vocab_size, place);
}

/* The vectors in the bank once `n_layers` layers have begun. */
static int count_banked(const struct model *m, int n_layers)
{
    return m->block_layers ? CEIL_DIV(n_layers, m->block_layers) : 0;
}

static struct carry carry_new(struct stream *s, const struct model *m, int n_rows)
{
    const struct tensor sum = scratch_tensor(s, n_rows, m->width);
    return (struct carry){sum, scratch_tensor(s, n_rows, count_banked(m, m->n_layers) * m->width)};
}

struct carry model_embed(struct stream *s, const struct model *m, struct tensor ids)
{
    const struct carry carry = carry_new(s, m, ids.n_rows);
    op_embed(s, .y = carry.sum, .ids = ids, .table = m->embedding,
             .first_id = model_vocabulary(m, &m->place).first,
             .features = m->vision ? m->vision->features : (struct tensor){0});
    op_all_reduce(s, .x = carry.sum, .group = m->place.tensor);
    return carry;
}

/* Adds the last sublayer's `update`, if there is one, and gives the next its normalised input. */
static void read_residual(struct stream *s, const struct model *m, struct tensor y, const struct carry *carry,
                          struct tensor update, int n_banked, struct residual_site site)
{
    if (n_banked)
        op_residual_mix(s, .y = y, .sum = carry->sum, .update = update,
                        .bank = tensor_columns(carry->bank, 0, n_banked * m->width), .query = site.query,
                        .gain = site.gain, .eps = m->eps);
    else
        op_norm(s, .y = y, .x = carry->sum, .update = update, .gain = site.gain, .eps = m->eps);
}

/* Nothing after the last attention reaches the cache, so from there on only the output rows matter. */
static void keep_output_rows(struct stream *s, const struct model *m, struct carry *carry, struct tensor rows)
{
    const struct carry kept = carry_new(s, m, rows.n_rows);
    op_copy(s, .y = kept.sum, .x = carry->sum, .rows = rows);
    op_copy(s, .y = kept.bank, .x = carry->bank, .rows = rows);
    *carry = kept;
}

void model_layers(struct stream *s, const struct model *m, const struct batch *batch, struct carry *carry,
                  int first, int end)
{
    static const struct tensor none = {0};
    struct step_inputs inputs = {.batch = batch};
    if (m->family->begin_step)
        m->family->begin_step(s, m, &inputs, carry->sum.n_rows);
    struct tensor x = scratch_tensor(s, carry->sum.n_rows, m->width);
    struct tensor y = scratch_tensor(s, carry->sum.n_rows, m->width);

    for (int layer = first; layer < end; layer++) {
        stream_enter_layer(s, layer);
        const int n_before = count_banked(m, layer);
        const int n_banked = count_banked(m, layer + 1);
        read_residual(s, m, x, carry, layer > first ? y : none, n_before, m->sites[layer].attention);
        const bool restarts = n_banked > n_before;
        if (restarts)
            op_copy(s, .y = tensor_columns(carry->bank, n_before * m->width, m->width), .x = carry->sum);
        size_t mark = scratch_mark(s);
        m->family->attention(s, m, layer, &inputs, restarts ? carry->sum : y, x);
        scratch_release(s, mark);
        op_all_reduce(s, .x = restarts ? carry->sum : y, .group = m->place.tensor);

        struct tensor update = restarts ? none : y;
        if (layer == m->n_layers - 1) {
            if (!restarts)
                op_add(s, .y = carry->sum, .x = y);
            keep_output_rows(s, m, carry, batch->outputs);
            update = none;
            x = tensor_rows(x, 0, carry->sum.n_rows);
            y = tensor_rows(y, 0, carry->sum.n_rows);
        }
        read_residual(s, m, x, carry, update, n_banked, m->sites[layer].feed_forward);
        mark = scratch_mark(s);
        m->family->feed_forward(s, m, layer, &inputs, y, x);
        scratch_release(s, mark);
        op_all_reduce(s, .x = y, .group = m->place.tensor);
    }
    if (end > first)
        op_add(s, .y = carry->sum, .x = y);
    stream_enter_layer(s, NO_LAYER);
}

struct tensor model_logits(struct stream *s, const struct model *m, const struct carry *carry)
{
    const struct tensor x = scratch_tensor(s, carry->sum.n_rows, m->width);
    read_residual(s, m, x, carry, (struct tensor){0}, count_banked(m, m->n_layers), m->output);
    return projected(s, x, (struct projection){.matrix = m->head ? m->head : m->embedding});
}

/* Sends the sum, and the bank as it is before `layer`; or receives them. Every rank of a tensor group has
 * them whole, but only its share crosses to the other stage, which may be on another host. */
static void move_carry(struct stream *s, const struct model *m, const struct carry *carry, int layer,
                       bool sends)
{
    const struct place *p = &m->place;
    const int rank = group_rank(p->pipeline, p->pipeline.index + (sends ? 1 : -1));
    const struct tensor parts[] = {carry->sum,
                                   tensor_columns(carry->bank, 0, count_banked(m, layer) * m->width)};
    for (size_t i = 0; i < COUNT_OF(parts) && parts[i].width; i++) {
        const struct tensor own =
            tensor_share(parts[i], own_share((struct split){parts[i].width, 1}, p->tensor));
        if (sends) {
            op_send(s, .x = own, .rank = rank);
        } else {
            op_receive(s, .x = own, .rank = rank);
            op_all_gather(s, .x = parts[i], .granule = 1, .group = p->tensor);
        }
    }
}

struct tensor model_forward(struct stream *s, const struct model *m, const struct batch *batch,
                            struct tensor ids)
{
    const struct share layers = m->place.layers;
    struct carry carry = layers.first == 0 ? model_embed(s, m, ids) : carry_new(s, m, ids.n_rows);
    if (layers.first > 0)
        move_carry(s, m, &carry, layers.first, false);
    model_layers(s, m, batch, &carry, layers.first, layers.first + layers.n);
    if (place_is_last_stage(&m->place))
        return model_logits(s, m, &carry);
    move_carry(s, m, &carry, layers.first + layers.n, true);
    return (struct tensor){0};
}
