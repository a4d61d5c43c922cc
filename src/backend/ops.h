/* The operator boundary: all that a model knows of the hardware.
 *
 * An operator is a plain record, and `op_NAME(stream, .field = ...)` queues it. It may not have run when
 * the call returns, but operators run in order. Fields marked optional may be left out. Activations are
 * f32, and a tensor without rows is fine. A row's result never depends on the other rows of its step.
 * Results come first in each record, and overlap no input unless it says so.
 *
 * An operator that names a group must be queued by all of its members, in the same order. A group of one
 * costs nothing. All members get the same bits of a sum, which the CPU takes in the order of the ranks. */
#pragma once

#include "backend/tensor.h"

/* Host memory must stay as it is until a later fence has been waited for. It has no gaps between rows. */
struct upload_op {
    struct tensor y;
    const void *host;
};

struct download_op {
    void *host;
    struct tensor x;
};

/* y[i] = x[rows[i]], or x[i] without `rows`. Any type. */
struct copy_op {
    struct tensor y, x;
    struct tensor rows; /* optional, I32 [n, 1] */
};

/* x = the sum of all the members' x. */
struct all_reduce_op {
    struct tensor x;
    struct rank_group group;
};

/* Each member has filled its share of x's columns, and receives the others'. F32 or I32. */
struct all_gather_op {
    struct tensor x;
    int granule;
    struct rank_group group;
};

/* Each member gets its share of the columns of every member's x, side by side in y. */
struct all_to_all_op {
    struct tensor y, x;
    int granule;
    struct rank_group group;
};

/* The record of OP_SEND and of OP_RECEIVE. */
struct transfer_op {
    struct tensor x;
    int rank;
};

/* y[i] = table[ids[i] - first_id], or zeros for an id that is neither there nor among the features. With
 * `weights`, it is the sum over j of weights[i][j] * table[ids[i][j]]. */
struct embed_op {
    struct tensor y, ids;
    const struct weight *table;
    int first_id;
    struct tensor weights;  /* optional */
    struct tensor features; /* optional: an id below zero takes row -1 - id of these */
};

/* x = gelu(x), by erf or by its approximation with tanh. */
struct gelu_op {
    struct tensor x;
    bool by_tanh;
};

/* y += x */
struct add_op {
    struct tensor y, x;
};

/* y *= sigmoid(gate) */
struct sigmoid_gate_op {
    struct tensor y, gate;
};

/* x += update, then y = gain * x / sqrt(mean(x * x) + eps). With a bias it is a LayerNorm: the mean is
 * taken from x first, and the bias is added last. y may be x. */
struct norm_op {
    struct tensor y, x;
    struct tensor update;             /* optional */
    const struct weight *gain, *bias; /* the bias is optional */
    float eps;
};

/* sum += update. Then the banked vectors and the sum are mixed by a softmax over query . v / rms(v),
 * and y is the RMS norm of that mix. */
struct residual_mix_op {
    struct tensor y, sum;
    struct tensor update; /* optional */
    struct tensor bank;   /* [rows, n_banked * width] */
    const struct weight *query, *gain;
    float eps;
};

struct projection {
    const struct weight *matrix;
    const struct weight *bias; /* optional */
};

enum { MAX_LINEAR_PARTS = 6 };

/* y = matrix x + bias, for each part that has a matrix. */
struct linear_op {
    struct linear_part {
        struct tensor y;
        struct projection w;
    } parts[MAX_LINEAR_PARTS];
    struct tensor x;
};

/* silu(gate) * up, where each cap above zero bends its operand by cap * tanh(x / cap): that is SiTU. */
struct activation {
    float gate_cap, up_cap;
};

/* y = activation(gate x, up x) */
struct gated_linear_op {
    struct tensor y, x;
    struct projection gate, up;
    struct activation activation;
};

/* y[i] = matrices[i mod count] x[i], on tensors seen by head. */
struct head_linear_op {
    struct tensor y, x;
    const struct weight *matrices;
};

/* y[t] = silu(sum over j of taps[j] * x[t - n_taps + 1 + j]). A slot of `history` has the last n_taps - 1
 * rows of x. */
struct short_conv_op {
    struct tensor y, history, x;
    const struct weight *taps; /* [n_taps, width] */
    const struct batch *batch;
};

/* Kimi Delta Attention. It normalises q and k, decays the state by the gate that `decay` gives, corrects it
 * by sigmoid(beta) times the delta rule, and reads it with q. A slot of `state` is [head][key][value]. */
struct kda_op {
    struct tensor y, state, q, k, v, decay;
    struct tensor beta;                     /* [rows, n_heads] */
    const struct weight *decay_bias, *rate; /* for each channel; for each head */
    float lower_bound;                      /* of the log decay; 0 chooses the softplus gate */
    float eps;
    const struct batch *batch;
};

/* angles[t] = gain * cos(position * frequencies), then the same with sin. */
struct rope_angles_op {
    struct tensor angles;
    const struct weight *frequencies;
    float gain;
    const struct batch *batch; /* gives the positions, or else: */
    struct tensor coordinates; /* I32 [rows, n]; frequency i takes coordinate i mod n */
};

/* Turns each pair (x[i], x[n + i]) of each head by its angle, in place. */
struct rope_op {
    struct tensor x, angles;
};

/* Stores each row at its position, if this rank has that; in a scaled type, with its scales. */
struct cache_write_op {
    struct tensor cache, x;
    const struct batch *batch;
};

/* Everything of multi-head latent attention that comes before the attention itself, in the absorbed form. */
struct mla_prolog_op {
    struct tensor queries;      /* for each head: its latent query, then its shared channels */
    struct tensor query_latent; /* normalised; only with q_down */
    struct tensor cache;        /* receives the normalised latent, then the shared channels */
    struct tensor x;
    const struct weight *q_down, *q_gain; /* optional: without them, q_up reads x */
    const struct weight *q_up, *kv_down, *kv_gain;
    const struct weight *absorb; /* each head's key matrix, transposed */
    float eps;
    const struct batch *batch;
};

/* Scores each position s up to a row's own by the sum over heads of weight * max(0, query . key[s]), and
 * chooses the best `selection.width` over the whole context group. Ties go to the lower position. A rank
 * lists the places of those that it has, and then -1; the CPU lists them in ascending order. A row that sees
 * no more positions than the width keeps them all, and its back end need not write it. */
struct index_topk_op {
    struct tensor selection; /* I32 */
    struct tensor queries, weights, keys;
    const struct batch *batch;
};

/* Its two halves. OP_INDEX_CANDIDATES has the same record, and its `selection` is twice as wide: this rank's
 * best, each a score and a position in a form of the back end's own. The second half takes every member's,
 * side by side. */
struct merge_candidates_op {
    struct tensor selection, candidates;
    const struct batch *batch;
};

/* Softmax attention over paged keys and values, which may be views of one cache. The counts of heads are
 * those of the whole context group, and q and y have this rank's share of them. */
struct attention_op {
    struct tensor y, q, keys, values;
    struct tensor selection; /* optional, from index_topk: only these places are read */
    struct tensor
        lengths; /* optional, I32: each sequence's rows see this many positions; or else it is causal */
    int n_heads, n_kv_heads;
    /* Optional, for where ranks part heads that read the same keys: head h reads key head
     * (n_skipped_heads + h) / heads_per_key. */
    int heads_per_key, n_skipped_heads;
    float scale;
    const struct batch *batch;
};

/* Its two halves. OP_PARTIAL_ATTENTION has the same record, with all the group's heads in q and y, and reads
 * only this rank's keys. Each head's result is followed by the log of the sum of exp(score); without a key,
 * they are zeros and -infinity. The second half takes every member's results for some heads, side by side. */
struct merge_attention_op {
    struct tensor y, parts;
    int n_heads;
};

struct routing {
    int n_groups, n_best_groups; /* experts come from the groups whose two best score highest */
    bool softmax;                /* or else a sigmoid for each expert */
    bool renormalize;
    float scale;
};

/* Chooses each row's `experts.width` experts by probability + bias. Ties go to the lower index. */
struct route_op {
    struct tensor experts; /* I32 */
    struct tensor weights, logits;
    const struct weight *bias;
    struct routing routing;
    const struct experts_op
        *chosen_for; /* optional: the next of its kind, whose weights may be sent for now */
};

/* The experts are cut into sets of whole ones. Consecutive ranks of a stage have one set between them, each
 * a slice of its inner width. `{0}` is a rank that has them all. */
struct expert_places {
    struct rank_group tensor, data;
    int n_experts, n_slices;
};

/* The experts of the rank that has this one's place in another data group. */
static inline struct share experts_held(struct expert_places p, int data_index)
{
    return share_of((struct split){p.n_experts, 1}, p.data.size * p.tensor.size / p.n_slices,
                    (data_index * p.tensor.size + p.tensor.index) / p.n_slices);
}

/* y = the sum over a row's experts of weight * down activation(gate x, up x). All ranks of a stage take part:
 * those of a tensor group with the same rows, and each data group with its own. */
struct experts_op {
    struct tensor y, x, experts, weights;
    const struct weight *gate, *up, *down;
    struct activation activation;
    struct expert_places places;
    int most_rows;   /* of any data group */
    bool is_partial; /* y is left for the caller to sum over the tensor group */
};

static inline struct share experts_here(const struct experts_op *op)
{
    return op->places.n_slices ? experts_held(op->places, op->places.data.index)
                               : (struct share){0, op->gate->count};
}

enum op_kind {
    OP_UPLOAD,
    OP_DOWNLOAD,
    OP_COPY,
    OP_ALL_REDUCE,
    OP_ALL_GATHER,
    OP_ALL_TO_ALL,
    OP_SEND,
    OP_RECEIVE,
    OP_EMBED,
    OP_GELU,
    OP_ADD,
    OP_SIGMOID_GATE,
    OP_NORM,
    OP_RESIDUAL_MIX,
    OP_LINEAR,
    OP_GATED_LINEAR,
    OP_HEAD_LINEAR,
    OP_SHORT_CONV,
    OP_KDA,
    OP_ROPE_ANGLES,
    OP_ROPE,
    OP_CACHE_WRITE,
    OP_MLA_PROLOG,
    OP_INDEX_TOPK,
    OP_INDEX_CANDIDATES,
    OP_MERGE_CANDIDATES,
    OP_ATTENTION,
    OP_PARTIAL_ATTENTION,
    OP_MERGE_ATTENTION,
    OP_ROUTE,
    OP_EXPERTS,
    OP_KINDS
};

/* An ordered queue of operators, with the scratch memory of their activations. One thread uses it. */
struct stream;

/* `op` is the record of that kind, and is not needed after the call. */
void stream_queue(struct stream *s, enum op_kind kind, const void *op);

/* Says whose the next operators are, for a profile. */
enum { NO_LAYER = -1 };
void stream_enter_layer(struct stream *s, int layer);

#define op_upload(s, ...) stream_queue(s, OP_UPLOAD, &(struct upload_op){__VA_ARGS__})
#define op_download(s, ...) stream_queue(s, OP_DOWNLOAD, &(struct download_op){__VA_ARGS__})
#define op_copy(s, ...) stream_queue(s, OP_COPY, &(struct copy_op){__VA_ARGS__})
#define op_all_reduce(s, ...) stream_queue(s, OP_ALL_REDUCE, &(struct all_reduce_op){__VA_ARGS__})
#define op_all_gather(s, ...) stream_queue(s, OP_ALL_GATHER, &(struct all_gather_op){__VA_ARGS__})
#define op_all_to_all(s, ...) stream_queue(s, OP_ALL_TO_ALL, &(struct all_to_all_op){__VA_ARGS__})
#define op_send(s, ...) stream_queue(s, OP_SEND, &(struct transfer_op){__VA_ARGS__})
#define op_receive(s, ...) stream_queue(s, OP_RECEIVE, &(struct transfer_op){__VA_ARGS__})
#define op_embed(s, ...) stream_queue(s, OP_EMBED, &(struct embed_op){__VA_ARGS__})
#define op_gelu(s, ...) stream_queue(s, OP_GELU, &(struct gelu_op){__VA_ARGS__})
#define op_add(s, ...) stream_queue(s, OP_ADD, &(struct add_op){__VA_ARGS__})
#define op_sigmoid_gate(s, ...) stream_queue(s, OP_SIGMOID_GATE, &(struct sigmoid_gate_op){__VA_ARGS__})
#define op_norm(s, ...) stream_queue(s, OP_NORM, &(struct norm_op){__VA_ARGS__})
#define op_residual_mix(s, ...) stream_queue(s, OP_RESIDUAL_MIX, &(struct residual_mix_op){__VA_ARGS__})
#define op_linear(s, ...) stream_queue(s, OP_LINEAR, &(struct linear_op){__VA_ARGS__})
#define op_gated_linear(s, ...) stream_queue(s, OP_GATED_LINEAR, &(struct gated_linear_op){__VA_ARGS__})
#define op_head_linear(s, ...) stream_queue(s, OP_HEAD_LINEAR, &(struct head_linear_op){__VA_ARGS__})
#define op_short_conv(s, ...) stream_queue(s, OP_SHORT_CONV, &(struct short_conv_op){__VA_ARGS__})
#define op_kda(s, ...) stream_queue(s, OP_KDA, &(struct kda_op){__VA_ARGS__})
#define op_rope_angles(s, ...) stream_queue(s, OP_ROPE_ANGLES, &(struct rope_angles_op){__VA_ARGS__})
#define op_rope(s, ...) stream_queue(s, OP_ROPE, &(struct rope_op){__VA_ARGS__})
#define op_cache_write(s, ...) stream_queue(s, OP_CACHE_WRITE, &(struct cache_write_op){__VA_ARGS__})
#define op_mla_prolog(s, ...) stream_queue(s, OP_MLA_PROLOG, &(struct mla_prolog_op){__VA_ARGS__})
#define op_index_topk(s, ...) stream_queue(s, OP_INDEX_TOPK, &(struct index_topk_op){__VA_ARGS__})
#define op_attention(s, ...) stream_queue(s, OP_ATTENTION, &(struct attention_op){__VA_ARGS__})
#define op_route(s, ...) stream_queue(s, OP_ROUTE, &(struct route_op){__VA_ARGS__})
#define op_experts(s, ...) stream_queue(s, OP_EXPERTS, &(struct experts_op){__VA_ARGS__})

/* Scratch tensors are a stack: releasing a mark frees all that were made after it. */
struct tensor scratch_tensor(struct stream *s, int n_rows, int width);
struct tensor scratch_indices(struct stream *s, int n_rows, int width); /* I32 */
size_t scratch_mark(const struct stream *s);
void scratch_release(struct stream *s, size_t mark);

/* y = matrix x + bias */
static inline void op_project(struct stream *s, struct tensor y, struct tensor x, struct projection w)
{
    op_linear(s, .x = x, .parts = {{.y = y, .w = w}});
}

/* The same, into a new scratch tensor. */
static inline struct tensor projected(struct stream *s, struct tensor x, struct projection w)
{
    const struct tensor y = scratch_tensor(s, x.n_rows, w.matrix->n_outputs);
    op_project(s, y, x, w);
    return y;
}

/* Adds a part to a linear operator that is yet to be queued, and returns its result: a new scratch tensor,
 * or none if there is no such matrix. Products that share an input are cheaper together. */
struct tensor linear_add(struct stream *s, struct linear_op *op, struct projection w);

/* A back end owns all memory, and frees it when it closes. */
struct backend;

struct weight *backend_add_weight(struct backend *b, const struct weight_source *source, struct error *err);
