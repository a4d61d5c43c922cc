/* The MLA prolog, at the smallest sizes that it takes. */
#include "harness.h"

OPERATOR(aclnnMlaPrologV4WeightNz, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor,
         Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor,
         double, double, const char *, i64, i64, i64, i64, i64, i64, double, double, bool, Tensor, Tensor,
         Tensor, Tensor, Tensor);

static const i64 N = 3, HIDDEN = 1024, RANK = 1536, HEADS = 3, D = 128, LATENT = 512, EXTRA = 64;

struct prolog {
    Tensor x, down_q, up_q, up_k, down_kv, gamma_q, gamma_kv, latents, extras, rows, query, query_extra,
        query_norm;
    const char *cache_mode;
    i64 quant_mode, joined;
};

static int prolog(struct prolog c)
{
    return CALL(aclnnMlaPrologV4WeightNz, c.x, c.down_q, c.up_q, c.up_k, c.down_kv, c.gamma_q, c.gamma_kv,
                NULL, NULL, c.latents, c.extras, c.rows, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL,
                20, 40, c.cache_mode, c.quant_mode, 0, 0, c.joined, 0, 128, 1.5, 0.5, false, c.query,
                c.query_extra, NULL, c.query_norm, NULL);
}

static Tensor tiled_noise(i64 k, i64 n)
{
    return tiled(BFLOAT16, S(k, n), S(n, 1), FORMAT_NZ, S(n / 16, k / 16, 16, 16),
                 address_of(noise(BFLOAT16, S(k * n))));
}

static double *times_tiled(const double *x, Tensor weight, i64 k, i64 n)
{
    double *w = read_all(weight), *y = zeros(N * n);
    for (i64 at = 0; at < N * n; at++)
        for (i64 i = 0; i < k; i++)
            y[at] += x[at / n * k + i] * w[tiled_at(k, 16, i, at % n)];
    return y;
}

static void normalise(double *x, i64 step, Tensor gamma, i64 n, double epsilon, double scale)
{
    const double *g = read_all(gamma);
    for (i64 t = 0; t < N; t++, x += step) {
        double factor = scale / sqrt(dot(x, x, n) / n + epsilon);
        for (i64 i = 0; i < n; i++)
            x[i] *= factor * g[i];
    }
}

static void check_queries(struct prolog c)
{
    double *low = times_tiled(read_all(c.x), c.down_q, HIDDEN, RANK), *up_k = read_all(c.up_k);
    normalise(low, RANK, c.gamma_q, RANK, 20, 1.5);
    HOLDS(c.query_norm, low, BF16_ERROR);
    double *wide = times_tiled(low, c.up_q, RANK, HEADS * (D + EXTRA));
    double *query = zeros(N * HEADS * LATENT), *extra = zeros(N * HEADS * EXTRA);
    for (i64 row = 0; row < N * HEADS; row++, wide += D + EXTRA) {
        memcpy(extra + row * EXTRA, wide + D, EXTRA * sizeof *extra);
        for (i64 i = 0; i < D * LATENT; i++)
            query[row * LATENT + i % LATENT] += wide[i / LATENT] * up_k[row % HEADS * D * LATENT + i];
    }
    HOLDS(c.query, query, 2 * BF16_ERROR);
    HOLDS(c.query_extra, extra, 2 * BF16_ERROR);
}

static void check_caches(struct prolog c, const i64 *rows)
{
    double *kv = times_tiled(read_all(c.x), c.down_kv, HIDDEN, LATENT + EXTRA);
    double *latents = nans(n_stored(c.latents)), *extras = nans(n_stored(c.extras));
    normalise(kv, LATENT + EXTRA, c.gamma_kv, LATENT, 40, 0.5);
    for (i64 t = 0; t < N; t++, kv += LATENT + EXTRA) {
        memcpy(latents + rows[t] * LATENT, kv, LATENT * sizeof *kv);
        memcpy(extras + rows[t] * EXTRA, kv + LATENT, EXTRA * sizeof *kv);
    }
    HOLDS(c.latents, latents, BF16_ERROR);
    HOLDS(c.extras, extras, BF16_ERROR);
}

/* Two pages of 16 rows, 20 rows apart. */
static Tensor pages(i64 width)
{
    return view(blank(BFLOAT16, S(40, width)), S(2, 16, 1, width), S(20 * width, width, width, 1), 0);
}

DEFINE_TEST(mla_prolog)
{
    struct prolog c = {
        .x = noise(BFLOAT16, S(N, HIDDEN)),
        .down_q = tiled_noise(HIDDEN, RANK),
        .up_q = tiled_noise(RANK, HEADS * (D + EXTRA)),
        .up_k = noise(BFLOAT16, S(HEADS, D, LATENT)),
        .down_kv = tiled_noise(HIDDEN, LATENT + EXTRA),
        .gamma_q = noise(BFLOAT16, S(RANK)),
        .gamma_kv = noise(BFLOAT16, S(LATENT)),
        .latents = pages(LATENT),
        .extras = pages(EXTRA),
        .rows = tensor(INT64, S(N), VALUES(17, 3, 31)),
        .query = blank(BFLOAT16, S(N, HEADS, LATENT)),
        .query_extra = blank(BFLOAT16, S(N, HEADS, EXTRA)),
        .query_norm = blank(BFLOAT16, S(N, RANK)),
        .cache_mode = "PA_BSND",
    };
    OK(prolog(c));
    check_queries(c);
    check_caches(c, (i64[]){21, 3, 35});

    FAILS_WITH(prolog, c, x = noise(BFLOAT16, S(N, 512)), TILING, "tokenX");
    FAILS_WITH(prolog, c, down_q = reshaped(c.down_q, S(HIDDEN, RANK)), INVALID, "weightDq");
    FAILS_WITH(prolog, c, rows = tensor(INT32, S(N), VALUES(0, 1, 2)), INVALID, "cacheIndex");
    FAILS_WITH(prolog, c, rows = tensor(INT64, S(N), VALUES(0, -1, 2)), BAD_INDEX, "cacheIndex");
    FAILS_WITH(prolog, c, rows = tensor(INT64, S(N), VALUES(0, 32, 2)), BAD_INDEX, "cacheIndex");
    FAILS_WITH(prolog, c, latents = view(c.latents, S(2, 16, 1, LATENT), S(9216, 576, 576, 1), 0), TILING,
               "kvCacheRef");
    FAILS_WITH(prolog, c, joined = 1, TILING, "ckvkrRepoMode");
    FAILS_WITH(prolog, c, quant_mode = 3, chip == CHIP_950 ? INNER : INVALID, "weightQuantMode");
    FAILS_WITH(prolog, c, cache_mode = "TND", TILING, "cacheIndex");

    c.cache_mode = "TND";
    c.rows = NULL;
    c.latents = blank(BFLOAT16, S(N, 1, LATENT));
    c.extras = blank(BFLOAT16, S(N, 1, EXTRA));
    OK(prolog(c));
    check_caches(c, (i64[]){0, 1, 2});
}

ON_EACH_CHIP(CASE(mla_prolog))
