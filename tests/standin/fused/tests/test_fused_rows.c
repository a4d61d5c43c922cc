/* The fused operators that work row by row: norms, activations, rotation, attention residuals. */
#include "harness.h"

#include <float.h>

OPERATOR(aclnnAddRmsNorm, Tensor, Tensor, Tensor, double, Tensor, Tensor, Tensor);
OPERATOR(aclnnSituGlu, Tensor, i64, double, double, bool, Tensor);
OPERATOR(aclnnRotaryPositionEmbedding, Tensor, Tensor, Tensor, i64, Tensor);
OPERATOR(aclnnBlockAttnResPrepare, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, double);
OPERATOR(aclnnBlockAttnResUpdate, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, double, Tensor);

static const i64 N = 5, D = 24;

DEFINE_TEST(add_rms_norm)
{
    Tensor a = noise(FLOAT, S(N, D)), b = noise(FLOAT, S(N, D)), gamma = noise(FLOAT, S(D));
    Tensor y = blank(FLOAT, S(N, D)), rstd = blank(FLOAT, S(N, 1));
    double *sum = read_all(a), *normed = read_all(b), *g = read_all(gamma), *factors = zeros(N);
    for (i64 i = 0; i < N * D; i++)
        sum[i] += normed[i];
    for (i64 i = 0; i < N * D; i++) {
        factors[i / D] = 1 / sqrt(dot(sum + i / D * D, sum + i / D * D, D) / D + 0.1);
        normed[i] = sum[i] * factors[i / D] * g[i % D];
    }
    OK(CALL(aclnnAddRmsNorm, a, b, gamma, 0.1, y, rstd, a));
    HOLDS(a, sum, F32_ERROR);
    HOLDS(y, normed, F32_ERROR);
    HOLDS(rstd, factors, F32_ERROR);
    FAILS(CALL(aclnnAddRmsNorm, a, b, noise(BFLOAT16, S(D)), 0.1, y, rstd, a), INVALID, "gamma");
    FAILS(CALL(aclnnAddRmsNorm, a, b, gamma, 0.1, y, blank(FLOAT, S(N)), a), INVALID, "rstdOut");
    FAILS(CALL(aclnnAddRmsNorm, a, b, gamma, 0.1, y, NULL, a), INVALID, "rstdOut");
    FAILS(CALL(aclnnAddRmsNorm, a, b, gamma, 0.1, y, rstd, NULL), NULL_POINTER, "xOut");
    FAILS(CALL(aclnnAddRmsNorm, a, b, gamma, 0.1, y, rstd, y), INVALID, "same memory");
}

DEFINE_TEST(situ_glu)
{
    Tensor x = uniform(BFLOAT16, S(N, 2 * D), -9, 9), y = blank(BFLOAT16, S(N, D));
    double *in = read_all(x), *left = zeros(N * D), *right = zeros(N * D);
    for (i64 i = 0; i < N * D; i++) {
        double a = in[i / D * 2 * D + i % D], b = in[i / D * 2 * D + D + i % D];
        left[i] = 4 * tanh(a / 4) * logistic(a) * 6 * tanh(b / 6);
        right[i] = 4 * tanh(b / 4) * logistic(b) * a;
    }
    OK(CALL(aclnnSituGlu, x, -1, 4, 6, true, y));
    HOLDS(y, left, BF16_ERROR);
    OK(CALL(aclnnSituGlu, x, 1, 4, 0, false, y));
    HOLDS(y, right, BF16_ERROR);
    FAILS(CALL(aclnnSituGlu, x, 0, 4, 6, true, y), INVALID, "odd");
    FAILS(CALL(aclnnSituGlu, x, 2, 4, 6, true, y), INVALID, "dim");
    FAILS(CALL(aclnnSituGlu, x, 1, 4, 6, true, view(y, S(N, D), S(1, N), 0)), INVALID, "out");
    start_chip(0, "ASCEND_STANDIN_CANN=9.1.0");
    FAILS(CALL(aclnnSituGlu, noise(FLOAT, S(2)), 0, 4, 6, true, blank(FLOAT, S(1))), TOO_OLD, "9.2");
}

DEFINE_TEST(rotary)
{
    Tensor x = noise(FLOAT, S(N, 3, D)), cosines = noise(FLOAT, S(N, 1, D)), sines = noise(FLOAT, S(N, 1, D));
    Tensor y = blank(FLOAT, S(N, 3, D));
    double *in = read_all(x), *c = read_all(cosines), *s = read_all(sines), *wanted = zeros(N * 3 * D);
    for (int mode = 0; mode < 2; mode++) {
        for (i64 i = 0; i < N * 3 * D; i++) {
            double halves = i % D < D / 2 ? -in[i + D / 2] : in[i - D / 2],
                   pairs = i % 2 ? in[i - 1] : -in[i + 1];
            i64 angle = i / (3 * D) * D + i % D;
            wanted[i] = in[i] * c[angle] + (mode ? pairs : halves) * s[angle];
        }
        OK(CALL(aclnnRotaryPositionEmbedding, x, cosines, sines, mode, y));
        HOLDS(y, wanted, F32_ERROR);
    }
    Tensor narrow = noise(FLOAT, S(N, 1, D / 2));
    FAILS(CALL(aclnnRotaryPositionEmbedding, x, narrow, narrow, 1, y), TILING, "cos");
    if (chip == CHIP_950)
        OK(CALL(aclnnRotaryPositionEmbedding, x, x, x, 1, y));
    else
        FAILS(CALL(aclnnRotaryPositionEmbedding, x, x, x, 1, y), TILING, "this chip");
}

/* Together the two must give a softmax over the first two blocks and the updated partial sum. */
DEFINE_TEST(attention_residuals)
{
    Tensor blocks = noise(BFLOAT16, S(N, 3, D)), queries = noise(FLOAT, S(2, D)),
           two = tensor(UINT64, S(1), VALUES(2));
    Tensor numerator = blank(FLOAT, S(2, N, D)), max = blank(FLOAT, S(2, N)), sum = blank(FLOAT, S(2, N));
    Tensor partial = noise(FLOAT, S(N, D)), delta = noise(BFLOAT16, S(N, D)), h = blank(BFLOAT16, S(N, D));
    Tensor query = view(queries, S(D), S(1), D), mix = view(numerator, S(N, D), S(D, 1), N * D);
    Tensor max_1 = view(max, S(N), S(1), N), sum_1 = view(sum, S(N), S(1), N);
    if (chip != CHIP_950) {
        FAILS(CALL(aclnnBlockAttnResPrepare, blocks, two, queries, numerator, max, sum, 0.1), WRONG_CHIP,
              "Ascend910");
        FAILS(CALL(aclnnBlockAttnResUpdate, partial, delta, query, mix, max_1, sum_1, 0.1, h), WRONG_CHIP,
              "Ascend910");
        return;
    }
    double *b = read_all(blocks), *q = read_all(queries) + D, *p = read_all(partial), *d = read_all(delta),
           *wanted = zeros(N * D);
    for (i64 i = 0; i < N * D; i++)
        p[i] += d[i];
    for (i64 t = 0; t < N; t++) {
        const double *candidates[] = {b + t * 3 * D, b + (t * 3 + 1) * D, p + t * D};
        double shares[3];
        for (int c = 0; c < 3; c++)
            shares[c] = exp(dot(q, candidates[c], D) / sqrt(dot(candidates[c], candidates[c], D) / D + 0.1));
        for (i64 i = 0; i < 3 * D; i++)
            wanted[t * D + i % D] +=
                candidates[i / D][i % D] * shares[i / D] / (shares[0] + shares[1] + shares[2]);
    }
    OK(CALL(aclnnBlockAttnResPrepare, blocks, two, queries, numerator, max, sum, 0.1));
    OK(CALL(aclnnBlockAttnResUpdate, partial, delta, query, mix, max_1, sum_1, 0.1, h));
    HOLDS(partial, p, F32_ERROR);
    HOLDS(h, wanted, BF16_ERROR);

    OK(CALL(aclnnBlockAttnResPrepare, blocks, tensor(UINT64, S(1), VALUES(0)), queries, numerator, max, sum,
            0.1));
    assert_true(read_all(max)[0] == -FLT_MAX);
    FAILS(CALL(aclnnBlockAttnResUpdate, partial, delta, query, mix, max_1, sum_1, 0.1, h), BAD_INDEX,
          "expSum");
    FAILS(CALL(aclnnBlockAttnResUpdate, partial, partial, query, mix, max_1, sum_1, 0.1, h), INVALID,
          "delta");
    FAILS(CALL(aclnnBlockAttnResPrepare, blocks, two, queries, numerator, max, sum, 0), INVALID, "eps");
    FAILS(CALL(aclnnBlockAttnResPrepare, view(blocks, S(N, 2, D), S(3 * D, D, 1), 0), two, queries, numerator,
               max, sum, 0.1),
          INVALID, "blockRes");
}

ON_EACH_CHIP(CASE(add_rms_norm), CASE(situ_glu), CASE(rotary), CASE(attention_residuals))
