/* Sparse MLA: its prolog, its indexer and its attention. */
#include <math.h>

#include "backend/ascend/basic.h"
#include "backend/ascend/fused/fused.h"
#include "backend/ascend/launch.h"

enum { INDEX_WIDTH = 128, MOST_HEADS = 128, UNMASKED = 0, CAUSAL = 3 };

static bool is_among(int value, const int *list)
{
    while (*list && *list != value)
        list++;
    return *list != 0;
}

static bool is_bf16(const struct npu_call *c, const struct weight *w)
{
    const struct packing p = stored(c, w).packing;
    return p.form == FORM_FLOAT && p.type == DTYPE_BF16;
}

/* It does not depend on the rows, so a layer's weights are read always by this operator, or never. */
static bool prolog_fits(const struct npu_call *c, const struct mla_prolog_op *op)
{
    static const int widths[] = {1024, 2048, 3072, 4096, 5120, 6144, 7168, 7680, 8192, 0};
    return fuses(c, FUSE_PROLOG) && op->q_down && is_among(op->x.width, widths) &&
           is_among(op->q_down->n_outputs, (const int[]){1536, 2048, 0}) &&
           is_among(op->absorb->n_inputs, (const int[]){128, 192, 0}) && op->absorb->count <= MOST_HEADS &&
           op->absorb->n_outputs == LATENT_WIDTH && op->cache.width == LATENT_WIDTH + SHARED_WIDTH &&
           is_bf16(c, op->q_down) && is_bf16(c, op->q_up) && is_bf16(c, op->kv_down) &&
           is_bf16(c, op->absorb);
}

/* It wants its matrices transposed, and three of them in NZ tiles. A weight does not say who will read it, so
 * it is rearranged where it lies, at its first use. */
static struct view rearranged(struct npu_call *c, const struct weight *w, bool in_tiles)
{
    const struct npu_weight own = stored(c, w);
    struct view wanted = view_dense(own.values, ACL_BF16, SHAPE(w->count, w->n_inputs, w->n_outputs));
    if (in_tiles) {
        wanted = view_pick(wanted, 0, 0);
        wanted.format = ACL_FORMAT_FRACTAL_NZ;
    }
    if (own.is_rearranged)
        return wanted;
    const size_t mark = c->used_bytes;
    const struct view lying = view_transpose(stored_values(own));
    const struct view copy = assign(c, take_like(c, lying, ACL_BF16), lying);
    if (in_tiles)
        LAUNCH(c, NpuFormatCast, T(view_pick(copy, 0, 0)), T(wanted));
    else
        assign(c, wanted, copy);
    if (c->npu)
        ((struct npu_weight *)w)->is_rearranged = true;
    c->used_bytes = mark;
    return wanted;
}

/* Its own write to the cache could not leave out the rows of other ranks, nor quantise as we do. So it writes
 * to plain rows. */
bool fused_mla_prolog(struct npu_call *c, const struct mla_prolog_op *op)
{
    if (!prolog_fits(c, op))
        return false;
    const int64_t n_rows = op->x.n_rows;
    const int64_t n_heads = op->absorb->count;
    if (n_rows == 0)
        return true;
    const struct view q_down = rearranged(c, op->q_down, true);
    const struct view q_up = rearranged(c, op->q_up, true);
    const struct view kv_down = rearranged(c, op->kv_down, true);
    const struct view absorb = rearranged(c, op->absorb, false);
    const struct view x = dense_as(c, view_of(c, op->x), ACL_BF16);
    const struct view q_gain = dense_as(c, vector_of(c, op->q_gain), ACL_BF16);
    const struct view kv_gain = dense_as(c, vector_of(c, op->kv_gain), ACL_BF16);
    const struct view latent = BF16(c, n_rows, LATENT_WIDTH);
    const struct view shared = BF16(c, n_rows, SHARED_WIDTH);
    const struct view q_latent = BF16(c, n_rows, n_heads, LATENT_WIDTH);
    const struct view q_shared = BF16(c, n_rows, n_heads, SHARED_WIDTH);
    const struct view normed = BF16(c, n_rows, op->q_down->n_outputs);
    LAUNCH(c, MlaPrologV4WeightNz, T(x), T(q_down), T(q_up), T(absorb), T(kv_down), T(q_gain), T(kv_gain),
           NULL, NULL, T(view_lift(latent, 1)), T(view_lift(shared, 1)), NULL, NULL, NULL, NULL, NULL, NULL,
           NULL, NULL, NULL, NULL, REAL(op->eps), REAL(op->eps), "TND", 0, 0, 0, 0, 0, 128, 1, 1, false,
           T(q_latent), T(q_shared), NULL, T(normed), NULL);
    const struct view queries = view_split(view_of(c, op->queries), 1, n_heads);
    assign(c, view_columns(queries, 0, LATENT_WIDTH), q_latent);
    assign(c, view_columns(queries, LATENT_WIDTH, SHARED_WIDTH), q_shared);
    assign(c, view_of(c, op->query_latent), normed);
    pages_write(c, op->cache, batch_on_host(c, op->batch, (int)n_rows), latent, shared);
    return true;
}

/* [pages, tokens, one head, width] */
static struct view as_pages(struct view plane)
{
    return view_reshape(plane, SHAPE(plane.dims[0] / PAGE_TOKENS, PAGE_TOKENS, 1, plane.dims[1]));
}

static struct view row_ends(struct npu_call *c, struct host_batch b)
{
    return view_rows(plan_list(c, b, PLAN_ROW_STARTS, 0), 1, b.n_sequences);
}

/* Further heads have no weight. Where pages are spread, a row does not see one key more than the row before
 * it, so each is given as a sequence of its own. */
bool fused_indexer(struct npu_call *c, const struct index_topk_op *op, struct host_batch b,
                   struct view selection)
{
    const int64_t k = selection.dims[1];
    const int n_given = op->weights.width;
    if (!fuses(c, FUSE_INDEXER) || op->keys.type != DTYPE_BF16 || op->keys.width != INDEX_WIDTH ||
        n_given > 64 || (k > 2048 && (k % 1024 || k > 8192)))
        return false;
    const int n_heads = !is_chip(c, CHIP_950) ? n_given : n_given > 32 ? 64 : ROUND_UP(n_given, 8);
    const struct view q = padded_as(c, view_split(view_of(c, op->queries), 1, n_given), 1, n_heads, ACL_BF16);
    const struct view weights = padded_as(c, view_of(c, op->weights), 1, n_heads, ACL_BF16);
    const bool is_spread = b.batch->context.size > 1;
    const struct view ends = is_spread ? view_rows(iota(c, b.n_rows + 1), 1, b.n_rows) : row_ends(c, b);
    const struct view lengths = plan_list(c, b, is_spread ? PLAN_SEEN : PLAN_LENGTHS, 0);
    struct view pages = plan_list(c, b, PLAN_PAGES, 0);
    if (is_spread)
        pages = gather(c, pages, plan_list(c, b, PLAN_SEQUENCE_OF, 0));
    LAUNCH(c, LightningIndexer, T(q), T(as_pages(view_of(c, op->keys))), T(weights), T(ends), T(lengths),
           T(pages), "TND", "PA_BSND", INT(k), INT(is_spread ? UNMASKED : CAUSAL), INT64_MAX, INT64_MAX,
           false, T(view_lift(selection, 1)), NULL);
    return true;
}

struct sparse_call {
    struct view q_latent, q_shared, latent, shared, result;
    double scale;
};

enum { ONE_TOKEN = 1, ABSORBED = 2 };

static void attend_to_pages(struct npu_call *c, struct sparse_call a, struct host_batch b,
                            struct view selection)
{
    const struct view pages = plan_list(c, b, PLAN_PAGES, 0);
    const struct view lengths = plan_list(c, b, PLAN_LENGTHS, 0);
    const struct view ends = row_ends(c, b);
    LAUNCH(c, SparseFlashAttention, T(a.q_latent), T(as_pages(a.latent)), T(as_pages(a.latent)),
           T(view_lift(selection, 1)), T(pages), T(ends), T(lengths), T(a.q_shared), T(as_pages(a.shared)),
           REAL(a.scale), ONE_TOKEN, "TND", "PA_BSND", CAUSAL, INT64_MAX, INT64_MAX, ABSORBED, false,
           T(a.result), NULL, NULL);
}

/* It gives the softmax's sums only for a cache without pages. So the whole pool is passed as one sequence,
 * and the selection as rows of that. A row that selects nothing reads any one key, and its result is
 * replaced. Returns the logarithms of the sums, [rows, heads, 1]. */
static struct view attend_to_pool(struct npu_call *c, struct sparse_call a, struct host_batch b,
                                  struct view selection)
{
    const int64_t n_rows = b.n_rows;
    const int64_t n_heads = a.result.dims[1];
    const struct view rows = pages_find(c, b, 0, selection);
    const struct view later = view_columns(selection, 1, selection.dims[1] - 1);
    if (later.dims[1] > 0)
        fill_where(c, view_columns(rows, 1, later.dims[1]), is_below(c, later, 0), -1);
    const struct view n_queries = fill(c, I32(c, 1), (double)n_rows);
    const struct view n_keys = fill(c, I32(c, 1), (double)a.latent.dims[0]);
    const struct view largest = F32(c, 1, n_rows, n_heads);
    const struct view sums = F32(c, 1, n_rows, n_heads);
    LAUNCH(c, SparseFlashAttention, T(a.q_latent), T(view_lift(a.latent, 1)), T(view_lift(a.latent, 1)),
           T(view_lift(rows, 1)), NULL, T(n_queries), T(n_keys), T(a.q_shared), T(view_lift(a.shared, 1)),
           REAL(a.scale), ONE_TOKEN, "TND", "TND", UNMASKED, INT64_MAX, INT64_MAX, ABSORBED, true,
           T(a.result), T(largest), T(sums));
    const struct view logarithms =
        view_reshape(add(c, sums, apply(c, sums, LOG, sums), largest), SHAPE(n_rows, n_heads, 1));
    const struct view is_empty = view_lift(is_below(c, view_columns(selection, 0, 1), 0), 2);
    fill_where(c, a.result, is_empty, 0);
    return fill_where(c, logarithms, is_empty, -INFINITY);
}

/* A2 and A3 take only a power of two of heads, so further ones are zeros. */
bool fused_attention(struct npu_call *c, const struct attention_op *op, struct host_batch b, bool is_partial)
{
    const struct planes planes = planes_of(c, op->keys);
    if (!fuses(c, FUSE_ATTENTION) || !tensor_exists(op->selection) || planes.count != 2 ||
        op->n_heads > MOST_HEADS || op->values.memory != op->keys.memory || op->values.width != LATENT_WIDTH)
        return false;
    int n_heads = op->n_heads;
    while (!is_chip(c, CHIP_950) && n_heads & (n_heads - 1))
        n_heads++;
    const struct view q = view_split(view_of(c, op->q), 1, op->n_heads);
    struct sparse_call a = {.latent = planes.list[0], .shared = planes.list[1], .scale = op->scale};
    a.q_latent = padded_as(c, view_columns(q, 0, LATENT_WIDTH), 1, n_heads, ACL_BF16);
    a.q_shared = padded_as(c, view_columns(q, LATENT_WIDTH, SHARED_WIDTH), 1, n_heads, ACL_BF16);
    a.result = take_like(c, a.q_latent, ACL_BF16);
    const struct view selection = dense_as(c, view_of(c, op->selection), ACL_INT32);
    const struct view y = view_split(view_of(c, op->y), 1, op->n_heads);
    if (is_partial)
        assign(c, view_columns(y, LATENT_WIDTH, 1),
               view_slice(attend_to_pool(c, a, b, selection), 1, 0, op->n_heads));
    else
        attend_to_pages(c, a, b, selection);
    assign(c, view_columns(y, 0, LATENT_WIDTH), view_slice(a.result, 1, 0, op->n_heads));
    return true;
}
