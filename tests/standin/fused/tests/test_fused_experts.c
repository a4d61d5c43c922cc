/* The grouped products. */
#include "harness.h"

OPERATOR(GroupedMatmulV5, TL, TL, TL, TL, TL, TL, TL, TL, T, TL, TL, TL, i64, i64, i64, i64, IA, TL, TL, TL);
OPERATOR(GroupedMatmulWeightNz, TL, TL, TL, TL, TL, TL, TL, TL, T, TL, TL, TL, i64, i64, i64, i64, IA, i64,
         TL, TL, TL);

/* Group 0 has two rows, group 1 none, and group 2 three. The last row is in none. */
static const i64 M = 6, G = 3, K = 128, N = 192;

struct product {
    TL x, weight, scale, offset, x_scale;
    T groups, out;
    i64 list_type;
    bool tiled;
};

static int multiply(struct product c)
{
    TL out = one(reshaped(c.out, SHAPE(M, N)));
    if (c.tiled)
        return CALL(GroupedMatmulWeightNz, c.x, c.weight, NULL, NULL, NULL, c.scale, c.offset, c.x_scale,
                    c.groups, NULL, NULL, NULL, 3, 0, c.list_type, 0, NULL, 32, out, NULL, NULL);
    return CALL(GroupedMatmulV5, c.x, c.weight, NULL, NULL, NULL, c.scale, c.offset, c.x_scale, c.groups,
                NULL, NULL, NULL, 2, 0, c.list_type, 0, NULL, out, NULL, NULL);
}

static struct product make_product(T x, T weight, T scale)
{
    return (struct product){.x = one(x),
                            .weight = one(weight),
                            .scale = one(scale),
                            .groups = tensor(I64, SHAPE(G), VALUES(2, 0, 3)),
                            .out = blank(BF16, SHAPE(M, N)),
                            .list_type = 1};
}

/* `weights` are [G, K, N]. */
static void check_product(struct product c, const double *x, const double *weights)
{
    double *wanted = nans(M * N);
    for (i64 at = 0; at < 5 * N; at++) {
        wanted[at] = 0;
        for (i64 i = 0; i < K; i++)
            wanted[at] += x[at / N * K + i] * weights[((at < 2 * N ? 0 : 2) * K + i) * N + at % N];
    }
    WORKS(multiply(c));
    HOLDS(c.out, wanted, BF16_ERROR);
}

static struct shape strides(bool transposed)
{
    return transposed ? SHAPE(K * N, 1, K) : SHAPE(K * N, N, 1);
}

/* A stack's values as [G, K, N]. `c0` is 0 for ND. */
static double *weights_of(T stack, bool transposed, i64 c0)
{
    double *stored = read_all(stack), *weights = zeros(G * K * N);
    i64 n_rows = transposed ? N : K, n_columns = transposed ? K : N;
    for (i64 at = 0; at < G * K * N; at++) {
        i64 k = at / N % K, n = at % N, row = transposed ? n : k, column = transposed ? k : n;
        weights[at] = stored[at / (K * N) * K * N +
                             (c0 ? tiled_at(n_rows, c0, row, column) : row * n_columns + column)];
    }
    return weights;
}

/* By scales [G, K / 32, N], or [G, N, K / 32] if `transposed`. */
static double *scaled(double *weights, T scales, bool transposed)
{
    const double *s = read_all(scales);
    for (i64 at = 0; at < G * K * N; at++)
        weights[at] *= s[transposed ? (at / (K * N) * N + at % N) * (K / 32) + at / N % K / 32
                                    : at / N / 32 * N + at % N];
    return weights;
}

TEST(plain_weights)
{
    for (int transposed = 0; transposed < 2; transposed++) {
        T x = noise(BF16, SHAPE(M, K)),
          weight = view(noise(BF16, SHAPE(G * K * N)), 0, SHAPE(G, K, N), strides(transposed));
        struct product c = make_product(x, weight, NULL);
        FAILS_WITH(multiply, c, list_type = 0, EXCEPTION, "running sums");
        FAILS_WITH(multiply, c, groups = tensor(I64, SHAPE(G), VALUES(2, 2, 3)), EXCEPTION, "counts");
        FAILS_WITH(multiply, c, groups = tensor(I32, SHAPE(G), VALUES(2, 0, 3)), INVALID, "groupList");
        FAILS_WITH(multiply, c, out = blank(F32, SHAPE(M, N)), INVALID, "out");
        FAILS_WITH(multiply, c, tiled = true, INVALID, "NZ");
        c.list_type = 0;
        c.groups = tensor(I64, SHAPE(G), VALUES(2, 2, 5));
        check_product(c, read_all(x), weights_of(weight, transposed, 0));
    }
}

TEST(int4_weights_in_groups)
{
    for (int transposed = 0; transposed < 2; transposed++) {
        T x = noise(BF16, SHAPE(M, K)), scales = noise(BF16, SHAPE(G, K / 32, N));
        T weight = view(uniform(I4, SHAPE(G * K * N), 0, 16), 0, SHAPE(G, K, N), strides(transposed));
        struct product c = make_product(x, weight, scales);
        check_product(c, read_all(x), scaled(weights_of(weight, transposed, 0), scales, false));
        FAILS_WITH(multiply, c, scale = one(noise(BF16, SHAPE(G, K / 16, N))), chip == A950 ? INVALID : 0,
                   "");
        FAILS_WITH(multiply, c, offset = one(noise(BF16, SHAPE(G, K / 32, N))), chip == A950 ? 0 : EXCEPTION,
                   "");
        FAILS_WITH(multiply, c, scale = NULL, INVALID, "antiquantScale");
    }
}

TEST(int8_weights_by_channel)
{
    for (int transposed = 0; transposed < 2; transposed++) {
        T x = noise(BF16, SHAPE(M, K)), scales = noise(BF16, SHAPE(G, N)),
          offsets = uniform(BF16, SHAPE(G, N), -50, 50);
        T weight = view(uniform(I8, SHAPE(G * K * N), 0, 256), 0, SHAPE(G, K, N), strides(transposed));
        struct product c = make_product(x, weight, scales);
        FAILS(multiply(c), chip == A950 ? 0 : INVALID, "");
        c.offset = one(offsets);
        double *weights = weights_of(weight, transposed, 0), *s = read_all(scales), *o = read_all(offsets);
        for (i64 at = 0; at < G * K * N; at++)
            weights[at] = (weights[at] + o[at / (K * N) * N + at % N]) * s[at / (K * N) * N + at % N];
        check_product(c, read_all(x), weights);
        c.scale = one(noise(BF16, SHAPE(G, K / 32, N)));
        c.offset = one(noise(BF16, SHAPE(G, K / 32, N)));
        FAILS(multiply(c), INVALID, "each channel");
    }
}

static T fp4_stack(bool transposed, i64 c0)
{
    struct shape storage = SHAPE(G, (transposed ? K : N) / c0, (transposed ? N : K) / 16, 16, c0);
    return describe(uniform(E2M1, storage, 0, 16), 0, SHAPE(G, K, N), strides(transposed),
                    c0 == 16 ? NZ_16 : NZ_32, storage);
}

TEST(fp4_weights_with_bf16_inputs)
{
    T x = noise(BF16, SHAPE(M, K)), weight = fp4_stack(false, 16),
      scales = uniform(E8M0, SHAPE(G, K / 32, N), 124, 128);
    struct product c = make_product(x, weight, scales);
    c.tiled = true;
    if (chip != A950) {
        FAILS(multiply(c), INVALID, "weight is FLOAT4_E2M1");
        return;
    }
    check_product(c, read_all(x), scaled(weights_of(weight, false, 16), scales, false));
    FAILS_WITH(multiply, c, weight = one(fp4_stack(true, 16)), INVALID, "transposed");
    FAILS_WITH(multiply, c, weight = one(fp4_stack(false, 32)), INVALID, "tiles");
    FAILS_WITH(multiply, c, tiled = false, INVALID, "weight");
}

TEST(fp4_weights_with_fp8_inputs)
{
    T x = uniform(E4M3, SHAPE(M, K), 0, 127), x_scales = uniform(E8M0, SHAPE(M, K / 64, 2), 120, 124),
      weight = fp4_stack(true, 32);
    T scales = view(uniform(E8M0, SHAPE(G, N, K / 32), 124, 128), 0, SHAPE(G, K / 64, N, 2),
                    SHAPE(N * K / 32, 2, K / 32, 1));
    struct product c = make_product(x, weight, scales);
    c.tiled = true;
    c.x_scale = one(x_scales);
    if (chip != A950) {
        FAILS(multiply(c), INVALID, "x is FLOAT8_E4M3");
        return;
    }
    double *inputs = read_all(x), *s = read_all(x_scales);
    for (i64 i = 0; i < M * K; i++)
        inputs[i] *= s[i / 32];
    check_product(c, inputs, scaled(weights_of(weight, true, 32), scales, true));
    FAILS_WITH(multiply, c, scale = one(reshaped(scales, SHAPE(G, K / 64, N, 2))), INVALID, "not transposed");
    FAILS_WITH(multiply, c, x_scale = NULL, INVALID, "perTokenScale");
}

ON_EACH_CHIP(CASE(plain_weights), CASE(int4_weights_in_groups), CASE(int8_weights_by_channel),
             CASE(fp4_weights_with_bf16_inputs), CASE(fp4_weights_with_fp8_inputs))
