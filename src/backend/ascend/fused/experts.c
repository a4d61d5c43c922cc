/* Experts as grouped products: each runs once, on just its own rows, whose counts stay on the device. */
#include <float.h>

#include "backend/ascend/basic.h"
#include "backend/ascend/communicators.h"
#include "backend/ascend/fused/fused.h"
#include "backend/ascend/launch.h"

enum {
    MOST_PAIRS = 16384 /* of a token and an expert, at one time */,
    ONE_OUTPUT = 3,
    BY_ROWS = 0,
    AS_COUNTS = 1
};

bool fused_route(struct npu_call *c, const struct route_op *op)
{
    enum { MOST_EXPERTS = 2048, SIGMOID_SCORES = 1 };
    const struct routing r = op->routing;
    if (!fuses(c, FUSE_GATING) || r.softmax || !r.renormalize || r.n_groups > r.n_best_groups ||
        op->logits.width > MOST_EXPERTS || op->logits.width < 2)
        return false;
    const struct view logits = view_of(c, op->logits);
    const struct view unused = take_like(c, logits, ACL_FLOAT);
    LAUNCH(c, MoeGatingTopK, T(logits), T(vector_of(c, op->bias)), INT(op->experts.width), 1, 1, 1, 0,
           SIGMOID_SCORES, false, REAL(r.scale), 1e-20, T(view_of(c, op->weights)),
           T(view_of(c, op->experts)), T(unused));
    return true;
}

static struct view twice_each(struct npu_call *c, struct view x)
{
    return view_reshape(assign(c, BF16(c, x.dims[0], x.dims[1], 2), view_lift(x, 2)),
                        SHAPE(x.dims[0], 2 * x.dims[1]));
}

/* `x` is BF16, and has each input twice for FORM_INT8_HALVES. */
static void multiply_groups(struct npu_call *c, struct view y, struct view x, const struct weight *w,
                            struct view counts)
{
    const struct npu_weight own = stored(c, w);
    const enum weight_form form = own.packing.form;
    const struct view scales = form == FORM_FLOAT ? (struct view){0} : view_transpose(stored_scales(own));
    if (form == FORM_FP4_TILES) {
        struct view tiles =
            view_dense(own.values, ACL_FLOAT4_E2M1, SHAPE(w->count, w->n_inputs, w->n_outputs));
        tiles.format = ACL_FORMAT_FRACTAL_NZ_C0_16;
        LAUNCH(c, GroupedMatmulWeightNz, LIST(x), LIST(tiles), NULL, NULL, NULL,
               LIST(view_retype(scales, ACL_FLOAT8_E8M0)), NULL, NULL, T(counts), NULL, NULL, NULL,
               ONE_OUTPUT, BY_ROWS, AS_COUNTS, 0, NULL, SCALE_INPUTS, LIST(y), NULL, NULL);
        return;
    }
    const struct view values = view_dense(own.values, form == FORM_FLOAT ? ACL_BF16 : ACL_INT4,
                                          SHAPE(w->count, w->n_outputs, x.dims[1]));
    LAUNCH(c, GroupedMatmulV5, LIST(x), LIST(view_transpose(values)), NULL, NULL, NULL, LIST(scales), NULL,
           NULL, T(counts), NULL, NULL, NULL, ONE_OUTPUT, BY_ROWS, AS_COUNTS, 0, NULL, LIST(y), NULL, NULL);
}

/* BF16 rows that are sorted by expert. The results of those beyond the counts are undefined. */
static struct view run_groups(struct npu_call *c, const struct experts_op *op, struct view x,
                              struct view counts)
{
    const bool in_halves = stored(c, op->gate).packing.form == FORM_INT8_HALVES;
    const struct view y = take_like(c, x, ACL_BF16);
    const struct view inner = BF16(c, x.dims[0], op->gate->n_outputs);
    const size_t mark = c->used_bytes;
    const struct view both = BF16(c, 2, x.dims[0], op->gate->n_outputs);
    x = in_halves ? twice_each(c, x) : x;
    multiply_groups(c, view_pick(both, 0, 0), x, op->gate, counts);
    multiply_groups(c, view_pick(both, 0, 1), x, op->up, counts);
    activate(c, inner, both, op->activation);
    c->used_bytes = mark;
    multiply_groups(c, y, in_halves ? twice_each(c, inner) : inner, op->down, counts);
    return y;
}

/* The vendor forbids NaN here. The residual stream still has it, and fails that request alone. */
static struct view finite_copy(struct npu_call *c, struct view x)
{
    const struct view y = take_like(c, x, ACL_FLOAT);
    const struct view is_finite = is_below(c, apply(c, y, ABS, x), FLT_MAX / 2);
    return dense_as(c, choose(c, y, is_finite, x, ZERO(c, 1, 1)), ACL_BF16);
}

static void route_by_vendor(struct npu_call *c, const struct experts_op *op, struct view y,
                            struct routed_rows r, struct share held)
{
    enum { KEEP_ALL = 0, UNQUANTIZED = -1, BY_TOKEN = 0, MAY_LACK_ROWS = 3 };
    const int64_t n_rows = r.x.dims[0];
    const int64_t k = r.experts.dims[1];
    const struct view x = finite_copy(c, r.x);
    const struct view experts = dense_as(c, r.experts, ACL_INT32);
    const struct view sorted = BF16(c, n_rows * k, x.dims[1]);
    const struct view places = I32(c, n_rows * k);
    const struct view counts = take(c, ACL_INT64, SHAPE(held.n));
    const struct view unused = F32(c, n_rows * k);
    LAUNCH(c, MoeInitRoutingV3, T(x), T(experts), NULL, NULL, INT(n_rows * k), 0,
           INT(MAX(op->places.n_experts, held.n)), KEEP_ALL, AS_COUNTS, true, UNQUANTIZED,
           ARRAY(held.first, held.first + held.n), BY_TOKEN, T(sorted), T(places), T(counts), T(unused));
    const struct view results = view_split(run_groups(c, op, sorted, counts), 0, k);
    const struct view weights = dense_as(c, r.weights, ACL_FLOAT);
    const struct view sums = take_like(c, x, ACL_BF16);
    LAUNCH(c, MoeFinalizeRoutingV2, T(results), T(places), NULL, NULL, NULL, T(weights), NULL, MAY_LACK_ROWS,
           T(sums));
    assign(c, y, sums);
}

/* The same by sorting. Pairs whose expert is elsewhere go last. */
static void route_by_sorting(struct npu_call *c, const struct experts_op *op, struct view y,
                             struct routed_rows r, struct share held)
{
    const int64_t n_rows = r.x.dims[0];
    const int64_t k = r.experts.dims[1];
    const struct view own = add_number(c, F32(c, n_rows, k), dense_as(c, r.experts, ACL_FLOAT), -held.first);
    fill_where(c, own, is_below(c, own, 0), held.n);
    const struct view order = sort(c, view_flat(own), false).indices;
    const struct view matches =
        is_equal(c, view_lift(dense_as(c, iota(c, held.n), ACL_FLOAT), 1), view_lift(view_flat(own), 0));
    const struct view counts = sum_along(c, take(c, ACL_INT64, SHAPE(held.n)), matches, 1);
    const struct view tokens = floor_divide(c, take_like(c, order, ACL_INT64), order, (double)k);
    const struct view results = run_groups(c, op, gather(c, dense_as(c, r.x, ACL_BF16), tokens), counts);
    const struct view terms = F32(c, n_rows, k, r.x.dims[1]);
    scatter(c, view_reshape(terms, view_shape(results)), order, results);
    fill_where(c, terms, view_lift(reaches(c, own, held.n), 2), 0);
    sum_along(c, y, multiply(c, terms, terms, view_lift(r.weights, 2)), 1);
}

bool fused_experts(struct npu_call *c, const struct experts_op *op, struct view y, struct routed_rows rows,
                   struct share held)
{
    if (!stored(c, op->gate).packing.is_grouped)
        return false;
    FOR_TILES (c, first, n, y.dims[0], MAX(1, MOST_PAIRS / op->experts.width))
        (fuses(c, FUSE_ROUTING) ? route_by_vendor : route_by_sorting)(c, op, view_rows(y, first, n),
                                                                      routed_part(rows, first, n), held);
    return true;
}

/* The most tokens that one rank may dispatch, by the vendor's limit and its rule for the communicator's
 * buffer; or 0 if the shapes rule it out. */
static int64_t most_dispatched(const struct npu_call *c, const struct experts_op *op, int64_t n_ranks)
{
    static const int64_t MB = 1 << 20;
    const int64_t width = op->x.width;
    const int64_t k = op->experts.width;
    const int64_t n_held = op->gate->count;
    if (!fuses(c, FUSE_DISPATCH) || !stored(c, op->gate).packing.is_grouped || n_ranks < 2 ||
        op->places.n_slices != 1 || n_held * n_ranks != op->places.n_experts || op->places.n_experts > 1024 ||
        k > 16 || (c->npu && !communicator_name(c->npu)))
        return 0;
    const int64_t buffer_bytes = communicator_buffer_bytes();
    if (is_chip(c, CHIP_A2)) {
        const bool has_mesh =
            n_ranks <= 8 || n_ranks == 16 || n_ranks == 32 || (n_ranks % 64 == 0 && n_ranks <= 256);
        return has_mesh && width <= 10240
                   ? MIN(256, (buffer_bytes / 2 - 2 * MB) / (n_ranks * MIN(n_held, k) * width * 2))
                   : 0;
    }
    const int64_t token_bytes =
        2 * (n_held * n_ranks * ROUND_UP(2 * width + 64, 512) + k * ROUND_UP(2 * width, 512));
    return width >= 1024 && width <= 8192 && n_ranks <= 768 ? MIN(512, buffer_bytes / token_bytes) : 0;
}

bool fused_exchange_fits(const struct npu_call *c, const struct experts_op *op)
{
    const struct rank_group tensor = op->places.tensor;
    return CEIL_DIV(op->most_rows, group_size(tensor)) <=
           most_dispatched(c, op, (int64_t)tensor.size * op->places.data.size);
}

/* Every rank sends so many rows, of which the first `n_own` count. */
static struct view dispatch_and_combine(struct npu_call *c, const struct experts_op *op,
                                        struct routed_rows own, int64_t n_rows)
{
    enum { ASSIST_WORDS = 128 };
    const struct expert_places p = op->places;
    const int64_t n_ranks = (int64_t)p.tensor.size * p.data.size;
    const int64_t rank = (int64_t)p.data.index * p.tensor.size + p.tensor.index;
    const int64_t k = op->experts.width;
    const int64_t most_guests = n_rows * n_ranks * MIN(op->gate->count, k);
    const bool is_a2 = is_chip(c, CHIP_A2);
    const char *name = c->npu ? communicator_name(c->npu) : NULL;
    const char *algorithm = is_a2 ? "fullmesh" : NULL;

    const struct view x = padded_as(c, own.x, 0, n_rows, ACL_BF16);
    const struct view weights = padded_as(c, own.weights, 0, n_rows, ACL_FLOAT);
    const struct view experts = assign(c, I32(c, n_rows, k), view_lift(iota(c, k), 0));
    assign(c, view_rows(experts, 0, own.x.dims[0]), own.experts);
    const struct view is_own = is_below(c, iota(c, n_rows), (double)own.x.dims[0]);
    const struct view guests = BF16(c, most_guests, x.dims[1]);
    const struct view origins = I32(c, most_guests * ASSIST_WORDS);
    const struct view counts = take(c, ACL_INT64, SHAPE(op->gate->count));
    const struct view received =
        I32(c, p.n_experts + (is_a2 ? 2 * n_rows * n_ranks * k * CEIL_DIV(n_ranks, 8) : 0));
    const struct view guest_weights = is_a2 ? F32(c, most_guests) : (struct view){0};
    LAUNCH(c, MoeDistributeDispatchV2, T(x), T(experts), NULL, T(is_own),
           T(is_a2 ? weights : (struct view){0}), name, INT(n_ranks), INT(rank), INT(p.n_experts), "", 0, 0,
           0, 0, 0, 0, 0, AS_COUNTS, algorithm, T(guests), NULL, T(origins), T(counts), T(received), NULL,
           T(guest_weights));
    const struct view results = run_groups(c, op, guests, counts);
    const struct view sums = take_like(c, x, ACL_BF16);
    LAUNCH(c, MoeDistributeCombineV2, T(results), T(experts), T(origins), T(received), T(weights), NULL,
           T(is_own), NULL, NULL, NULL, T(guest_weights), NULL, name, INT(n_ranks), INT(rank),
           INT(p.n_experts), "", 0, 0, 0, 0, 0, 0, 0, 0, 0, algorithm, T(sums));
    return sums;
}

/* Each rank of a tensor group dispatches its share of their rows. A step with too many, as a long prompt's
 * is, goes the other way; all ranks judge that by the same figure. */
bool fused_exchange(struct npu_call *c, const struct experts_op *op)
{
    const struct rank_group tensor = op->places.tensor;
    const int64_t most_rows = most_dispatched(c, op, (int64_t)tensor.size * op->places.data.size);
    const int64_t wanted_rows = CEIL_DIV(op->most_rows, group_size(tensor));
    if (most_rows <= 0 || (c->npu && wanted_rows > most_rows))
        return false;
    const size_t mark = c->used_bytes;
    const int64_t n_rows = MIN(wanted_rows, most_rows);
    const int64_t first = MIN(tensor.index * n_rows, op->x.n_rows);
    const int64_t n_own = MIN(n_rows, op->x.n_rows - first);
    const struct view sums =
        dispatch_and_combine(c, op, routed_part(routed_rows_of(c, op), first, n_own), n_rows);
    const struct view y = view_of(c, op->y);
    if (op->is_partial || tensor.size == 1) {
        assign(c, view_rows(n_own < y.dims[0] ? fill(c, y, 0) : y, first, n_own), view_rows(sums, 0, n_own));
    } else if (y.dims[0] > 0) {
        const struct view all = gather_from_ranks(c, dense_as(c, sums, ACL_FLOAT), tensor);
        assign(c, view_rows(y, 0, MIN(y.dims[0], all.dims[0])),
               view_rows(all, 0, MIN(y.dims[0], all.dims[0])));
    }
    c->used_bytes = mark;
    return c->npu != NULL; /* so that the other way is measured too */
}
