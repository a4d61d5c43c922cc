/* The grouped products. */
#include "harness.h"

OPERATOR(aclnnGroupedMatmulV5, List, List, List, List, List, List, List, List, Tensor, List, List, List, i64,
         i64, i64, i64, Ints, List, List, List);
OPERATOR(aclnnGroupedMatmulWeightNz, List, List, List, List, List, List, List, List, Tensor, List, List, List,
         i64, i64, i64, i64, Ints, i64, List, List, List);

/* Group 0 has two rows, group 1 none, and group 2 three. The last row is in none. */
static const i64 M = 6, G = 3, K = 128, N = 192;

struct product {
    List x, weight, scale, offset, x_scale;
    Tensor groups, out;
    i64 list_type;
    bool tiled;
};

static int multiply(struct product c)
{
    List out = one(reshaped(c.out, S(M, N)));
    if (c.tiled)
        return CALL(aclnnGroupedMatmulWeightNz, c.x, c.weight, NULL, NULL, NULL, c.scale, c.offset, c.x_scale,
                    c.groups, NULL, NULL, NULL, 3, 0, c.list_type, 0, NULL, 32, out, NULL, NULL);
    return CALL(aclnnGroupedMatmulV5, c.x, c.weight, NULL, NULL, NULL, c.scale, c.offset, c.x_scale, c.groups,
                NULL, NULL, NULL, 2, 0, c.list_type, 0, NULL, out, NULL, NULL);
}

static struct product make_product(Tensor x, Tensor weight, Tensor scale)
{
    return (struct product){.x = one(x),
                            .weight = one(weight),
                            .scale = one(scale),
                            .groups = tensor(INT64, S(G), VALUES(2, 0, 3)),
                            .out = blank(BFLOAT16, S(M, N)),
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
    OK(multiply(c));
    HOLDS(c.out, wanted, BF16_ERROR);
}

static struct shape strides(bool transposed)
{
    return transposed ? S(K * N, 1, K) : S(K * N, N, 1);
}

/* A stack's values as [G, K, N]. `c0` is 0 for ND. */
static double *weights_of(Tensor stack, bool transposed, i64 c0)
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
static double *scaled(double *weights, Tensor scales, bool transposed)
{
    const double *s = read_all(scales);
    for (i64 at = 0; at < G * K * N; at++)
        weights[at] *= s[transposed ? (at / (K * N) * N + at % N) * (K / 32) + at / N % K / 32
                                    : at / N / 32 * N + at % N];
    return weights;
}

DEFINE_TEST(plain_weights)
{
    for (int transposed = 0; transposed < 2; transposed++) {
        Tensor x = noise(BFLOAT16, S(M, K)),
               weight = view(noise(BFLOAT16, S(G * K * N)), S(G, K, N), strides(transposed), 0);
        struct product c = make_product(x, weight, NULL);
        FAILS_WITH(multiply, c, list_type = 0, BAD_INDEX, "running sums");
        FAILS_WITH(multiply, c, groups = tensor(INT64, S(G), VALUES(2, 2, 3)), BAD_INDEX, "counts");
        FAILS_WITH(multiply, c, groups = tensor(INT32, S(G), VALUES(2, 0, 3)), INVALID, "groupList");
        FAILS_WITH(multiply, c, out = blank(FLOAT, S(M, N)), INVALID, "out");
        FAILS_WITH(multiply, c, tiled = true, INVALID, "NZ");
        c.list_type = 0;
        c.groups = tensor(INT64, S(G), VALUES(2, 2, 5));
        check_product(c, read_all(x), weights_of(weight, transposed, 0));
    }
}

DEFINE_TEST(int4_weights_in_groups)
{
    for (int transposed = 0; transposed < 2; transposed++) {
        Tensor x = noise(BFLOAT16, S(M, K)), scales = noise(BFLOAT16, S(G, K / 32, N));
        Tensor weight = view(uniform(INT4, S(G * K * N), 0, 16), S(G, K, N), strides(transposed), 0);
        struct product c = make_product(x, weight, scales);
        check_product(c, read_all(x), scaled(weights_of(weight, transposed, 0), scales, false));
        FAILS_WITH(multiply, c, scale = one(noise(BFLOAT16, S(G, K / 16, N))), chip == CHIP_950 ? INVALID : 0,
                   "");
        FAILS_WITH(multiply, c, offset = one(noise(BFLOAT16, S(G, K / 32, N))),
                   chip == CHIP_950 ? 0 : BAD_INDEX, "");
        FAILS_WITH(multiply, c, scale = NULL, INVALID, "antiquantScale");
    }
}

DEFINE_TEST(int8_weights_by_channel)
{
    for (int transposed = 0; transposed < 2; transposed++) {
        Tensor x = noise(BFLOAT16, S(M, K)), scales = noise(BFLOAT16, S(G, N)),
               offsets = uniform(BFLOAT16, S(G, N), -50, 50);
        Tensor weight = view(uniform(INT8, S(G * K * N), 0, 256), S(G, K, N), strides(transposed), 0);
        struct product c = make_product(x, weight, scales);
        FAILS(multiply(c), chip == CHIP_950 ? 0 : INVALID, "");
        c.offset = one(offsets);
        double *weights = weights_of(weight, transposed, 0), *s = read_all(scales), *o = read_all(offsets);
        for (i64 at = 0; at < G * K * N; at++)
            weights[at] = (weights[at] + o[at / (K * N) * N + at % N]) * s[at / (K * N) * N + at % N];
        check_product(c, read_all(x), weights);
        c.scale = one(noise(BFLOAT16, S(G, K / 32, N)));
        c.offset = one(noise(BFLOAT16, S(G, K / 32, N)));
        FAILS(multiply(c), INVALID, "each channel");
    }
}

static Tensor fp4_stack(bool transposed, i64 c0)
{
    struct shape storage = S(G, (transposed ? K : N) / c0, (transposed ? N : K) / 16, 16, c0);
    return tiled(E2M1, S(G, K, N), strides(transposed), c0 == 16 ? FORMAT_NZ_16 : FORMAT_NZ_32, storage,
                 address_of(uniform(E2M1, storage, 0, 16)));
}

DEFINE_TEST(fp4_weights_with_bf16_inputs)
{
    Tensor x = noise(BFLOAT16, S(M, K)), weight = fp4_stack(false, 16),
           scales = uniform(E8M0, S(G, K / 32, N), 124, 128);
    struct product c = make_product(x, weight, scales);
    c.tiled = true;
    if (chip != CHIP_950) {
        FAILS(multiply(c), INVALID, "weight is FLOAT4_E2M1");
        return;
    }
    check_product(c, read_all(x), scaled(weights_of(weight, false, 16), scales, false));
    FAILS_WITH(multiply, c, weight = one(fp4_stack(true, 16)), INVALID, "transposed");
    FAILS_WITH(multiply, c, weight = one(fp4_stack(false, 32)), INVALID, "tiles");
    FAILS_WITH(multiply, c, tiled = false, INVALID, "weight");
}

DEFINE_TEST(fp4_weights_with_fp8_inputs)
{
    Tensor x = uniform(E4M3, S(M, K), 0, 127), x_scales = uniform(E8M0, S(M, K / 64, 2), 120, 124),
           weight = fp4_stack(true, 32);
    Tensor scales =
        view(uniform(E8M0, S(G, N, K / 32), 124, 128), S(G, K / 64, N, 2), S(N * K / 32, 2, K / 32, 1), 0);
    struct product c = make_product(x, weight, scales);
    c.tiled = true;
    c.x_scale = one(x_scales);
    if (chip != CHIP_950) {
        FAILS(multiply(c), INVALID, "x is FLOAT8_E4M3");
        return;
    }
    double *inputs = read_all(x), *s = read_all(x_scales);
    for (i64 i = 0; i < M * K; i++)
        inputs[i] *= s[i / 32];
    check_product(c, inputs, scaled(weights_of(weight, true, 32), scales, true));
    FAILS_WITH(multiply, c, scale = one(reshaped(scales, S(G, K / 64, N, 2))), INVALID, "not transposed");
    FAILS_WITH(multiply, c, x_scale = NULL, INVALID, "perTokenScale");
}

ON_EACH_CHIP(CASE(plain_weights), CASE(int4_weights_in_groups), CASE(int8_weights_by_channel),
             CASE(fp4_weights_with_bf16_inputs), CASE(fp4_weights_with_fp8_inputs))
