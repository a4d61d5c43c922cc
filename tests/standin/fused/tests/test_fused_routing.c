/* Choosing experts, sorting rows by expert, and summing them back. */
#include "harness.h"

OPERATOR(aclnnMoeGatingTopK, Tensor, Tensor, i64, i64, i64, i64, i64, i64, bool, double, double, Tensor,
         Tensor, Tensor);
OPERATOR(aclnnMoeInitRoutingV3, Tensor, Tensor, Tensor, Tensor, i64, i64, i64, i64, i64, bool, i64, Ints, i64,
         Tensor, Tensor, Tensor, Tensor);
OPERATOR(aclnnMoeFinalizeRoutingV2, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, i64, Tensor);

struct gating {
    Tensor x, bias, weights, experts, scores;
    i64 n_groups, activation;
};

static int gate(struct gating c)
{
    return CALL(aclnnMoeGatingTopK, c.x, c.bias, 2, 1, c.n_groups, 1, 0, c.activation, false, 2.5, 0.01,
                c.weights, c.experts, c.scores);
}

DEFINE_TEST(gating)
{
    /* The bias lifts expert 0 to the top for the first token. The second has a tie for second place. */
    struct gating c = {tensor(FLOAT, S(2, 6), VALUES(1, -9, -9, 2, 3, 1, -9, 2, 1, 1, 0, -9)),
                       tensor(FLOAT, S(6), VALUES(0.5, 0, 0, 0, 0, 0)),
                       blank(FLOAT, S(2, 2)),
                       blank(INT32, S(2, 2)),
                       blank(FLOAT, S(2, 6)),
                       1,
                       1};
    double first = 2.5 / (logistic(1) + logistic(3) + 0.01),
           second = 2.5 / (logistic(2) + logistic(1) + 0.01);
    OK(gate(c));
    HOLDS(c.experts, VALUES(0, 4, 1, 3), 0);
    HOLDS(c.weights,
          VALUES(first * logistic(1), first * logistic(3), second * logistic(2), second * logistic(1)),
          F32_ERROR);
    c.n_groups = 2;
    OK(gate(c));
    HOLDS(c.experts, VALUES(4, 3, 1, 2), 0);
    FAILS_WITH(gate, c, scores = NULL, NULL_POINTER, "outOut");
    FAILS_WITH(gate, c, bias = noise(BFLOAT16, S(6)), INVALID, "bias");
    FAILS_WITH(gate, c, x = noise(FLOAT, S(2, 2049)), TILING, "experts");
    FAILS_WITH(gate, c, activation = 2, chip == CHIP_950 ? 0 : TILING, "");
}

static const i64 W = 96;

struct routing {
    Tensor x, experts, rows, places, counts, scales;
    i64 n_active, counts_type, quant_mode;
};

static int route(struct routing c)
{
    return CALL(aclnnMoeInitRoutingV3, c.x, c.experts, NULL, NULL, c.n_active, 0, 5, 0, c.counts_type, true,
                c.quant_mode, ints(S(1, 4)), 0, c.rows, c.places, c.counts, c.scales);
}

static struct routing make_routing(void)
{
    return (struct routing){noise(BFLOAT16, S(3, W)),
                            tensor(INT32, S(3, 2), VALUES(3, 1, 0, 3, 1, 4)),
                            blank(BFLOAT16, S(6, W)),
                            blank(INT32, S(6)),
                            blank(INT64, S(3)),
                            blank(FLOAT, S(6)),
                            6,
                            1,
                            -1};
}

static double *sorted_rows(struct routing c)
{
    double *x = read_all(c.x), *rows = nans(6 * W);
    for (i64 i = 0; i < 4 * W; i++)
        rows[i] = x[(i64[]){0, 2, 0, 1}[i / W] * W + i % W];
    return rows;
}

DEFINE_TEST(routing)
{
    struct routing c = make_routing();
    OK(route(c));
    HOLDS(c.rows, sorted_rows(c), 0);
    HOLDS(c.places, VALUES(2, 0, -1, 3, 1, -1), 0);
    HOLDS(c.counts, VALUES(2, 0, 2), 0);
    c.counts_type = 0;
    OK(route(c));
    HOLDS(c.counts, VALUES(2, 2, 4), 0);
    FAILS_WITH(route, c, scales = NULL, NULL_POINTER, "expandedScaleOut");
    FAILS_WITH(route, c, counts = blank(INT64, S(5)), TILING, "expertTokensCountOrCumsumOut");
    FAILS_WITH(route, c, n_active = 0, chip == CHIP_950 ? TILING : 0, "");
    FAILS_WITH(route, c, x = blank(BFLOAT16, S(3, W)), BAD_INDEX, "finite");
    FAILS_WITH(route, c, experts = tensor(INT32, S(3, 2), VALUES(3, 1, 0, 3, 1, 5)), BAD_INDEX, "expertIdx");
}

DEFINE_TEST(routing_quantises)
{
    struct routing c = make_routing();
    c.quant_mode = 1;
    c.rows = blank(INT8, S(6, W));
    OK(route(c));
    double *rows = read_all(c.rows), *scales = read_all(c.scales);
    for (i64 i = 0; i < 4 * W; i++)
        rows[i] *= scales[i / W];
    CLOSE(rows, sorted_rows(c), 4 * W, 0.501 / 127);

    c.quant_mode = 3;
    c.rows = blank(E4M3, S(6, W));
    c.scales = blank(E8M0, S(6, 4));
    if (chip != CHIP_950) {
        FAILS(route(c), TILING, "quantMode");
        return;
    }
    OK(route(c));
    rows = read_all(c.rows), scales = read_all(c.scales);
    for (i64 i = 0; i < 4 * W; i++)
        rows[i] *= scales[i / W * 4 + i % W / 32];
    assert_true(scales[0] == 0x1p-9); /* the largest value is from 1/2 to 1, and 2^8 is E4M3's top power */
    CLOSE(rows, sorted_rows(c), 4 * W, 1.0 / 8); /* values above 448 are clamped */
}

DEFINE_TEST(finalize)
{
    Tensor rows = noise(BFLOAT16, S(6, W)), weights = noise(FLOAT, S(3, 2)), extra = noise(BFLOAT16, S(3, W)),
           out = blank(BFLOAT16, S(3, W));
    Tensor places = tensor(INT32, S(6), VALUES(2, 0, 5, 3, 1, 4)),
           gaps = tensor(INT32, S(6), VALUES(2, 0, -1, 3, 1, -1));
    double *x = read_all(rows), *w = read_all(weights);
    for (i64 mode = 0; mode < 4; mode++) {
        double *wanted = read_all(extra), *at = read_all(mode % 2 ? gaps : places);
        for (i64 choice = 0; choice < 6; choice++) {
            i64 t = choice / 2, row = (i64)at[mode < 2 ? choice % 2 * 3 + t : choice];
            for (i64 i = 0; row >= 0 && i < W; i++)
                wanted[t * W + i] += w[choice] * x[row * W + i];
        }
        OK(CALL(aclnnMoeFinalizeRoutingV2, mode % 2 ? reshaped(rows, S(2, 3, W)) : rows,
                mode % 2 ? gaps : places, extra, NULL, NULL, weights, NULL, mode, out));
        HOLDS(out, wanted, BF16_ERROR);
    }
    FAILS(CALL(aclnnMoeFinalizeRoutingV2, rows, gaps, NULL, NULL, NULL, weights, NULL, 2, out), BAD_INDEX,
          "expandedRowIdx");
    FAILS(CALL(aclnnMoeFinalizeRoutingV2, reshaped(rows, S(4, W)), places, NULL, NULL, NULL, weights, NULL, 2,
               out),
          561103, "expandedX");
    FAILS(CALL(aclnnMoeFinalizeRoutingV2, noise(FLOAT, S(6, W)), places, NULL, NULL, NULL,
               noise(BFLOAT16, S(3, 2)), NULL, 2, blank(FLOAT, S(3, W))),
          chip == CHIP_950 ? 0 : INVALID, "");
}

ON_EACH_CHIP(CASE(gating), CASE(routing), CASE(routing_quantises), CASE(finalize))
