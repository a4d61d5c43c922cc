/* The fused operators that work row by row: norms, activations, rotation, attention residuals. */
#include "harness.h"

#include <float.h>

OPERATOR(AddRmsNorm, T, T, T, double, T, T, T);
OPERATOR(SituGlu, T, i64, double, double, bool, T);
OPERATOR(RotaryPositionEmbedding, T, T, T, i64, T);
OPERATOR(BlockAttnResPrepare, T, T, T, T, T, T, double);
OPERATOR(BlockAttnResUpdate, T, T, T, T, T, T, double, T);

static const i64 N = 5, D = 24;

TEST(add_rms_norm)
{
    T a = noise(F32, SHAPE(N, D)), b = noise(F32, SHAPE(N, D)), gamma = noise(F32, SHAPE(D));
    T y = blank(F32, SHAPE(N, D)), rstd = blank(F32, SHAPE(N, 1));
    double *sum = read_all(a), *normed = read_all(b), *g = read_all(gamma), *factors = zeros(N);
    for (i64 i = 0; i < N * D; i++)
        sum[i] += normed[i];
    for (i64 i = 0; i < N * D; i++) {
        factors[i / D] = 1 / sqrt(dot(sum + i / D * D, sum + i / D * D, D) / D + 0.1);
        normed[i] = sum[i] * factors[i / D] * g[i % D];
    }
    WORKS(CALL(AddRmsNorm, a, b, gamma, 0.1, y, rstd, a));
    HOLDS(a, sum, F32_ERROR);
    HOLDS(y, normed, F32_ERROR);
    HOLDS(rstd, factors, F32_ERROR);
    FAILS(CALL(AddRmsNorm, a, b, noise(BF16, SHAPE(D)), 0.1, y, rstd, a), INVALID, "gamma");
    FAILS(CALL(AddRmsNorm, a, b, gamma, 0.1, y, blank(F32, SHAPE(N)), a), INVALID, "rstdOut");
    FAILS(CALL(AddRmsNorm, a, b, gamma, 0.1, y, NULL, a), INVALID, "rstdOut");
    FAILS(CALL(AddRmsNorm, a, b, gamma, 0.1, y, rstd, NULL), IS_NULL, "xOut");
    FAILS(CALL(AddRmsNorm, a, b, gamma, 0.1, y, rstd, y), INVALID, "same memory");
}

TEST(situ_glu)
{
    T x = uniform(BF16, SHAPE(N, 2 * D), -9, 9), y = blank(BF16, SHAPE(N, D));
    double *in = read_all(x), *left = zeros(N * D), *right = zeros(N * D);
    for (i64 i = 0; i < N * D; i++) {
        double a = in[i / D * 2 * D + i % D], b = in[i / D * 2 * D + D + i % D];
        left[i] = 4 * tanh(a / 4) * logistic(a) * 6 * tanh(b / 6);
        right[i] = 4 * tanh(b / 4) * logistic(b) * a;
    }
    WORKS(CALL(SituGlu, x, -1, 4, 6, true, y));
    HOLDS(y, left, BF16_ERROR);
    WORKS(CALL(SituGlu, x, 1, 4, 0, false, y));
    HOLDS(y, right, BF16_ERROR);
    FAILS(CALL(SituGlu, x, 0, 4, 6, true, y), INVALID, "odd");
    FAILS(CALL(SituGlu, x, 2, 4, 6, true, y), INVALID, "dim");
    FAILS(CALL(SituGlu, x, 1, 4, 6, true, view(y, 0, SHAPE(N, D), SHAPE(1, N))), INVALID, "out");
    restart_with("ASCEND_STANDIN_CANN", "9.1.0");
    FAILS(CALL(SituGlu, noise(F32, SHAPE(2)), 0, 4, 6, true, blank(F32, SHAPE(1))), TOO_OLD, "9.2");
}

TEST(rotary)
{
    T x = noise(F32, SHAPE(N, 3, D)), cosines = noise(F32, SHAPE(N, 1, D)),
      sines = noise(F32, SHAPE(N, 1, D));
    T y = blank(F32, SHAPE(N, 3, D));
    double *in = read_all(x), *c = read_all(cosines), *s = read_all(sines), *wanted = zeros(N * 3 * D);
    for (int mode = 0; mode < 2; mode++) {
        for (i64 i = 0; i < N * 3 * D; i++) {
            double halves = i % D < D / 2 ? -in[i + D / 2] : in[i - D / 2],
                   pairs = i % 2 ? in[i - 1] : -in[i + 1];
            i64 angle = i / (3 * D) * D + i % D;
            wanted[i] = in[i] * c[angle] + (mode ? pairs : halves) * s[angle];
        }
        WORKS(CALL(RotaryPositionEmbedding, x, cosines, sines, mode, y));
        HOLDS(y, wanted, F32_ERROR);
    }
    T narrow = noise(F32, SHAPE(N, 1, D / 2));
    FAILS(CALL(RotaryPositionEmbedding, x, narrow, narrow, 1, y), TILING, "cos");
    if (chip == A950)
        WORKS(CALL(RotaryPositionEmbedding, x, x, x, 1, y));
    else
        FAILS(CALL(RotaryPositionEmbedding, x, x, x, 1, y), TILING, "this chip");
}

/* Together the two must give a softmax over the first two blocks and the updated partial sum. */
TEST(attention_residuals)
{
    T blocks = noise(BF16, SHAPE(N, 3, D)), queries = noise(F32, SHAPE(2, D)),
      two = tensor(U64, SHAPE(1), VALUES(2));
    T numerator = blank(F32, SHAPE(2, N, D)), max = blank(F32, SHAPE(2, N)), sum = blank(F32, SHAPE(2, N));
    T partial = noise(F32, SHAPE(N, D)), delta = noise(BF16, SHAPE(N, D)), h = blank(BF16, SHAPE(N, D));
    T query = view(queries, D, SHAPE(D), SHAPE(1)), mix = view(numerator, N * D, SHAPE(N, D), SHAPE(D, 1));
    T max_1 = view(max, N, SHAPE(N), SHAPE(1)), sum_1 = view(sum, N, SHAPE(N), SHAPE(1));
    if (chip != A950) {
        FAILS(CALL(BlockAttnResPrepare, blocks, two, queries, numerator, max, sum, 0.1), WRONG_CHIP,
              "Ascend910");
        FAILS(CALL(BlockAttnResUpdate, partial, delta, query, mix, max_1, sum_1, 0.1, h), WRONG_CHIP,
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
    WORKS(CALL(BlockAttnResPrepare, blocks, two, queries, numerator, max, sum, 0.1));
    WORKS(CALL(BlockAttnResUpdate, partial, delta, query, mix, max_1, sum_1, 0.1, h));
    HOLDS(partial, p, F32_ERROR);
    HOLDS(h, wanted, BF16_ERROR);

    WORKS(CALL(BlockAttnResPrepare, blocks, tensor(U64, SHAPE(1), VALUES(0)), queries, numerator, max, sum,
               0.1));
    assert_true(read_all(max)[0] == -FLT_MAX);
    FAILS(CALL(BlockAttnResUpdate, partial, delta, query, mix, max_1, sum_1, 0.1, h), EXCEPTION, "expSum");
    FAILS(CALL(BlockAttnResUpdate, partial, partial, query, mix, max_1, sum_1, 0.1, h), INVALID, "delta");
    FAILS(CALL(BlockAttnResPrepare, blocks, two, queries, numerator, max, sum, 0), INVALID, "eps");
    FAILS(CALL(BlockAttnResPrepare, view(blocks, 0, SHAPE(N, 2, D), SHAPE(3 * D, D, 1)), two, queries,
               numerator, max, sum, 0.1),
          INVALID, "blockRes");
}

ON_EACH_CHIP(CASE(add_rms_norm), CASE(situ_glu), CASE(rotary), CASE(attention_residuals))
