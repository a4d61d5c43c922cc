#include "backend/count/cost.h"

#include "base/alloc.h"

struct tally {
    const struct device *device;
    const struct op_facts *facts;
    struct op_cost cost;
};

static double n_values(struct tensor t)
{
    return tensor_exists(t) ? (double)t.n_rows * t.width : 0;
}

static void move(struct tally *t, const struct tensor *list, size_t count)
{
    for (size_t i = 0; i < count; i++)
        t->cost.bytes += n_values(list[i]) * (double)dtype_bytes(list[i].type);
}

#define MOVE(t, ...) move(t, (struct tensor[]){__VA_ARGS__}, COUNT_OF(((struct tensor[]){__VA_ARGS__})))

static void move_kept(struct tally *t, double size_bytes)
{
    t->cost.bytes += size_bytes;
    t->cost.kept_bytes += size_bytes;
}

static void move_rows(struct tally *t, struct tensor table, double n_rows)
{
    const double scale_bytes = table.scales ? 2.0 / tensor_scale_run(table) : 0;
    move_kept(t, n_rows * table.width * ((double)dtype_bytes(table.type) + scale_bytes));
}

static void compute(struct tally *t, struct tensor x, double per_value)
{
    t->cost.operations[IN_F32] += per_value * n_values(x);
}

/* So many rows each meet one matrix of the weight, and so many of its matrices are read. */
static void multiply(struct tally *t, const struct weight *w, double n_rows, int n_matrices)
{
    if (!w || n_rows == 0)
        return;
    move_kept(t, (double)t->device->weight_bytes(t->device, w) * n_matrices / w->count);
    t->cost.operations[t->device->arithmetic(t->device, w)] += 2 * n_rows * w->n_inputs * w->n_outputs;
}

struct reading {
    double n_pairs, n_keys; /* of a row and a key; that some row reads */
};

/* A row reads at most `most` of the keys that it sees, and none unless it sees more than `least`. */
static struct reading count_keys(const struct tally *t, const struct batch *batch, int least, int most)
{
    struct reading all = {0};
    for (int i = 0; i < batch->sequences.n_rows; i++) {
        const struct batch_sequence q = t->facts->sequences[i];
        double n_pairs = 0;
        int n_seen = 0;
        for (int row = 0; row < q.n_rows; row++) {
            n_seen = t->facts->lengths ? t->facts->lengths[i]
                                       : context_places_before(batch->context, q.position + row + 1);
            n_pairs += n_seen > least ? MIN(n_seen, most) : 0;
        }
        all.n_pairs += n_pairs;
        all.n_keys += MIN(n_pairs, n_seen);
    }
    return all;
}

/* A selection is taken to lie evenly on the ranks of a context group. */
static void attend(struct tally *t, const struct attention_op *op)
{
    const int n_selected = CEIL_DIV(op->selection.width, group_size(op->batch->context));
    const struct reading r =
        count_keys(t, op->batch, 0, tensor_exists(op->selection) ? n_selected : INT32_MAX);
    MOVE(t, op->y, op->q);
    move_rows(t, op->keys, r.n_keys);
    if (op->values.memory != op->keys.memory || op->values.offset_bytes != op->keys.offset_bytes)
        move_rows(t, op->values, r.n_keys);
    t->cost.operations[t->device->arithmetic(t->device, NULL)] +=
        2 * r.n_pairs * op->n_heads * (op->keys.width + op->values.width) / op->n_kv_heads;
}

static void score_keys(struct tally *t, const struct index_topk_op *op, int least)
{
    const struct reading r = count_keys(t, op->batch, least, INT32_MAX);
    if (r.n_pairs > 0)
        MOVE(t, op->selection, op->queries, op->weights);
    move_rows(t, op->keys, r.n_keys);
    t->cost.operations[t->device->index_arithmetic] += 2 * r.n_pairs * op->queries.width;
}

static void prepare_mla(struct tally *t, const struct mla_prolog_op *op)
{
    MOVE(t, op->queries, op->query_latent, op->x);
    move_rows(t, op->cache, op->x.n_rows);
    multiply(t, op->q_down, op->x.n_rows, 1);
    multiply(t, op->q_up, op->x.n_rows, 1);
    multiply(t, op->kv_down, op->x.n_rows, 1);
    multiply(t, op->absorb, (double)op->x.n_rows * op->absorb->count, op->absorb->count);
}

static void project(struct tally *t, const struct linear_op *op)
{
    MOVE(t, op->x);
    for (int i = 0; i < MAX_LINEAR_PARTS; i++) {
        MOVE(t, op->parts[i].y);
        multiply(t, op->parts[i].w.matrix, op->x.n_rows, 1);
    }
}

static void run_experts(struct tally *t, const struct experts_op *op)
{
    const struct weight *const matrices[] = {op->gate, op->up, op->down};
    MOVE(t, op->y, op->x);
    for (size_t i = 0; i < COUNT_OF(matrices); i++)
        multiply(t, matrices[i], t->facts->load.n_rows, t->facts->load.n_used);
}

/* For each element of a state, a token takes a decay and three multiply-adds. */
static void scan(struct tally *t, const struct kda_op *op)
{
    MOVE(t, op->y, op->q, op->k, op->v, op->decay, op->beta);
    move_rows(t, op->state, 2.0 * op->batch->sequences.n_rows);
    t->cost.operations[IN_F32] += 7.0 * op->q.n_rows * op->state.width;
}

#define AS(name) ((const struct name##_op *)op)

static void count_moves(struct tally *t, enum op_kind kind, const void *op)
{
    switch (kind) {
    case OP_UPLOAD:
        MOVE(t, AS(upload)->y);
        break;
    case OP_DOWNLOAD:
        MOVE(t, AS(download)->x);
        break;
    case OP_COPY:
        MOVE(t, AS(copy)->y, AS(copy)->y);
        break;
    case OP_ALL_REDUCE:
        MOVE(t, AS(all_reduce)->x);
        break;
    case OP_ALL_GATHER:
        MOVE(t, AS(all_gather)->x);
        break;
    case OP_ALL_TO_ALL:
        MOVE(t, AS(all_to_all)->x);
        break;
    case OP_SEND:
    case OP_RECEIVE:
        MOVE(t, AS(transfer)->x);
        break;
    case OP_EMBED:
        MOVE(t, AS(embed)->y);
        break;
    case OP_CACHE_WRITE:
        MOVE(t, AS(cache_write)->x);
        move_rows(t, AS(cache_write)->cache, AS(cache_write)->x.n_rows);
        break;
    case OP_MERGE_CANDIDATES:
        MOVE(t, AS(merge_candidates)->selection, AS(merge_candidates)->candidates);
        break;
    default:
        break;
    }
}

static void count_row_work(struct tally *t, enum op_kind kind, const void *op)
{
    switch (kind) {
    case OP_GELU:
        MOVE(t, AS(gelu)->x, AS(gelu)->x);
        compute(t, AS(gelu)->x, 1);
        break;
    case OP_ADD:
        MOVE(t, AS(add)->y, AS(add)->y, AS(add)->x);
        compute(t, AS(add)->y, 1);
        break;
    case OP_SIGMOID_GATE:
        MOVE(t, AS(sigmoid_gate)->y, AS(sigmoid_gate)->y, AS(sigmoid_gate)->gate);
        compute(t, AS(sigmoid_gate)->y, 2);
        break;
    case OP_NORM:
        MOVE(t, AS(norm)->y, AS(norm)->x, AS(norm)->update, AS(norm)->update);
        compute(t, AS(norm)->x, 4);
        break;
    case OP_RESIDUAL_MIX:
        MOVE(t, AS(residual_mix)->y, AS(residual_mix)->sum, AS(residual_mix)->bank, AS(residual_mix)->update,
             AS(residual_mix)->update);
        compute(t, AS(residual_mix)->bank, 6);
        compute(t, AS(residual_mix)->sum, 10);
        break;
    case OP_SHORT_CONV:
        MOVE(t, AS(short_conv)->y, AS(short_conv)->x);
        move_rows(t, AS(short_conv)->history, 2.0 * AS(short_conv)->batch->sequences.n_rows);
        compute(t, AS(short_conv)->x, 2.0 * AS(short_conv)->taps->n_outputs + 1);
        break;
    case OP_ROPE_ANGLES:
        MOVE(t, AS(rope_angles)->angles);
        compute(t, AS(rope_angles)->angles, 2);
        break;
    case OP_ROPE:
        MOVE(t, AS(rope)->x, AS(rope)->x, AS(rope)->angles);
        compute(t, AS(rope)->x, 3);
        break;
    case OP_MERGE_ATTENTION:
        MOVE(t, AS(merge_attention)->y, AS(merge_attention)->parts);
        compute(t, AS(merge_attention)->parts, 2);
        break;
    case OP_ROUTE:
        MOVE(t, AS(route)->experts, AS(route)->weights, AS(route)->logits);
        compute(t, AS(route)->logits, 2);
        break;
    default:
        break;
    }
}

static void count_products(struct tally *t, enum op_kind kind, const void *op)
{
    switch (kind) {
    case OP_LINEAR:
        project(t, op);
        break;
    case OP_GATED_LINEAR:
        MOVE(t, AS(gated_linear)->y, AS(gated_linear)->x);
        multiply(t, AS(gated_linear)->gate.matrix, AS(gated_linear)->x.n_rows, 1);
        multiply(t, AS(gated_linear)->up.matrix, AS(gated_linear)->x.n_rows, 1);
        break;
    case OP_HEAD_LINEAR:
        MOVE(t, AS(head_linear)->y, AS(head_linear)->x);
        multiply(t, AS(head_linear)->matrices, AS(head_linear)->x.n_rows, AS(head_linear)->matrices->count);
        break;
    case OP_KDA:
        scan(t, op);
        break;
    case OP_MLA_PROLOG:
        prepare_mla(t, op);
        break;
    case OP_INDEX_TOPK:
    case OP_INDEX_CANDIDATES:
        score_keys(t, op, kind == OP_INDEX_TOPK ? AS(index_topk)->selection.width : 0);
        break;
    case OP_ATTENTION:
    case OP_PARTIAL_ATTENTION:
        attend(t, op);
        break;
    case OP_EXPERTS:
        run_experts(t, op);
        break;
    default:
        break;
    }
}

struct op_cost op_cost(const struct device *d, enum op_kind kind, const void *op,
                       const struct op_facts *facts)
{
    struct tally t = {.device = d, .facts = facts};
    count_moves(&t, kind, op);
    count_row_work(&t, kind, op);
    count_products(&t, kind, op);
    return t.cost;
}

const char *op_name(enum op_kind kind)
{
    static const char *const names[OP_KINDS] = {
        [OP_UPLOAD] = "upload",
        [OP_DOWNLOAD] = "download",
        [OP_COPY] = "copy",
        [OP_ALL_REDUCE] = "all_reduce",
        [OP_ALL_GATHER] = "all_gather",
        [OP_ALL_TO_ALL] = "all_to_all",
        [OP_SEND] = "send",
        [OP_RECEIVE] = "receive",
        [OP_EMBED] = "embed",
        [OP_GELU] = "gelu",
        [OP_ADD] = "add",
        [OP_SIGMOID_GATE] = "sigmoid_gate",
        [OP_NORM] = "norm",
        [OP_RESIDUAL_MIX] = "residual_mix",
        [OP_LINEAR] = "linear",
        [OP_GATED_LINEAR] = "gated_linear",
        [OP_HEAD_LINEAR] = "head_linear",
        [OP_SHORT_CONV] = "short_conv",
        [OP_KDA] = "kda",
        [OP_ROPE_ANGLES] = "rope_angles",
        [OP_ROPE] = "rope",
        [OP_CACHE_WRITE] = "cache_write",
        [OP_MLA_PROLOG] = "mla_prolog",
        [OP_INDEX_TOPK] = "index_topk",
        [OP_INDEX_CANDIDATES] = "index_candidates",
        [OP_MERGE_CANDIDATES] = "merge_candidates",
        [OP_ATTENTION] = "attention",
        [OP_PARTIAL_ATTENTION] = "partial_attention",
        [OP_MERGE_ATTENTION] = "merge_attention",
        [OP_ROUTE] = "route",
        [OP_EXPERTS] = "experts",
    };
    return names[kind];
}
