/* MlaPrologV4WeightNz, without quantisation or rotation: MLA's queries and cache rows from the hidden state.
 * The results of each product are rounded to BF16, as the next one's inputs have to be. */
#include "common.h"

#include <string.h>

enum { LATENT = 512, EXTRA = 64 };
enum cache_mode { PAGED, BY_TOKEN, BY_BATCH };

struct prolog {
    const struct tensor *x, *down_q, *up_q, *up_k, *down_kv, *gamma_q, *gamma_kv;
    const struct tensor *latent_cache, *extra_cache, *rows, *query, *query_extra, *query_norm;
    int64_t n_tokens, rank, heads, head_width;
    double epsilon_q, epsilon_kv, scale_q, scale_kv;
    enum cache_mode mode;
};

static void normalise(float *x, const float *gamma, int64_t n, double epsilon, double scale)
{
    float factor = scale * inverse_norm(x, n, n, epsilon);
    for (int64_t i = 0; i < n; i++)
        x[i] *= factor * gamma[i];
}

static void make_queries(struct op *op, const struct prolog *a, const float *x)
{
    int64_t n = a->n_tokens, step = a->head_width + EXTRA;
    const float *gamma = tensor_floats(op, a->gamma_q);
    float *low = scratch_floats(op, n * a->rank), *wide = scratch_floats(op, n * a->heads * step);
    tensor_product(x, a->down_q, low, n);
    for (int64_t t = 0; t < n; t++)
        normalise(low + t * a->rank, gamma, a->rank, a->epsilon_q, a->scale_q);
    values_round(BF16, low, n * a->rank);
    if (a->query_norm)
        tensor_write(a->query_norm, low);
    tensor_product(low, a->up_q, wide, n);
    values_round(BF16, wide, n * a->heads * step);

    float *head = scratch_floats(op, n * a->head_width), *absorbed = scratch_floats(op, n * LATENT);
    for (int64_t h = 0; h < a->heads; h++) {
        for (int64_t t = 0; t < n; t++) {
            int64_t row = t * a->heads + h;
            memcpy(head + t * a->head_width, wide + row * step, a->head_width * sizeof *head);
            tensor_write_run(a->query_extra, row * EXTRA, 1, EXTRA, wide + row * step + a->head_width);
        }
        struct tensor up = tensor_select(a->up_k, 0, h), out = tensor_select(a->query, -2, h);
        tensor_product(head, &up, absorbed, n);
        tensor_write(&out, absorbed);
    }
}

static void write_row(const struct tensor *cache, int64_t row, const float *values)
{
    int64_t page_size = cache->dims[1], width = tensor_dim(cache, -1); /* TND has pages of one row */
    tensor_write_run(cache, row / page_size * cache->strides[0] + row % page_size * width, 1, width, values);
}

static bool run(struct op *op, const void *arguments)
{
    const struct prolog *a = arguments;
    if (a->n_tokens == 0)
        return true;
    const int64_t *rows = a->rows ? tensor_ints(op, a->rows) : NULL;
    /* Today's kernels skip a negative index, but the document does not allow one. */
    if (rows && !check_range(op, a->rows, rows, 0, tensor_count(a->latent_cache) / LATENT - 1))
        return false;
    const float *x = tensor_floats(op, a->x), *gamma = tensor_floats(op, a->gamma_kv);
    make_queries(op, a, x);
    float *row = scratch_floats(op, a->n_tokens * (LATENT + EXTRA));
    tensor_product(x, a->down_kv, row, a->n_tokens);
    for (int64_t t = 0; t < a->n_tokens; t++, row += LATENT + EXTRA) {
        normalise(row, gamma, LATENT, a->epsilon_kv, a->scale_kv);
        write_row(a->latent_cache, rows ? rows[t] : t, row);
        write_row(a->extra_cache, rows ? rows[t] : t, row + LATENT);
    }
    return true;
}

/* The shape of tokenX, with its last dim replaced by `n` others. */
static void check_per_token(struct op *op, const struct prolog *a, const struct tensor *t, int n,
                            const int64_t *tail)
{
    int64_t dims[MAX_RANK] = {tensor_dim(a->x, 0), tensor_dim(a->x, 1)};
    int lead = a->x->rank == 3 ? 2 : 1;
    for (int i = 0; i < n; i++)
        dims[lead + i] = tail[i];
    require_shape(op, ERR_TILING, t, lead + n, dims);
}

static void check_weights(struct op *op, struct prolog *a)
{
    int64_t hidden = tensor_dim(a->x, -1);
    a->n_tokens = tensor_dim(a->x, -2) * tensor_dim(a->x, -3);
    a->rank = tensor_dim(a->down_q, 1);
    a->heads = tensor_dim(a->up_k, 0);
    a->head_width = tensor_dim(a->up_k, 1);
    op_rank(op, a->x, 2, 3);
    require_one_of(op, ERR_TILING, "the width of tokenX", hidden,
                   DIMS(1024, 2048, 3072, 4096, 5120, 6144, 7168, 7680, 8192));
    require_shape(op, ERR_TILING, a->down_q, DIMS(hidden, -1));
    require_one_of(op, ERR_TILING, "the width of weightDq", a->rank, DIMS(1536, 2048));
    require_shape(op, ERR_TILING, a->up_k, DIMS(-1, -1, LATENT));
    require_range(op, ERR_TILING, "the number of heads in weightUk", a->heads, 1, 128);
    require_one_of(op, ERR_TILING, "the width of a head in weightUk", a->head_width, DIMS(128, 192));
    require_shape(op, ERR_TILING, a->up_q, DIMS(a->rank, a->heads * (a->head_width + EXTRA)));
    require_shape(op, ERR_TILING, a->down_kv, DIMS(hidden, LATENT + EXTRA));
    require_shape(op, ERR_TILING, a->gamma_q, DIMS(a->rank));
    require_shape(op, ERR_TILING, a->gamma_kv, DIMS(LATENT));
    const struct tensor *tiled[] = {a->down_q, a->up_q, a->down_kv};
    for (int i = 0; i < 3; i++)
        REQUIRE(op, ERR_TILING, tiled[i]->format == NZ, "%s is not in format %d", tiled[i]->name, NZ);
}

static void check_caches(struct op *op, const struct prolog *a)
{
    if (a->mode == PAGED) {
        int64_t n_pages = tensor_dim(a->latent_cache, 0), page_size = tensor_dim(a->latent_cache, 1);
        require_shape(op, ERR_TILING, a->latent_cache, DIMS(-1, -1, 1, LATENT));
        require_shape(op, ERR_TILING, a->extra_cache, DIMS(n_pages, page_size, 1, EXTRA));
        require_range(op, ERR_TILING, "the page size of kvCacheRef", page_size, 16, 1024);
        require_multiple(op, ERR_TILING, "the page size of kvCacheRef", page_size, 16);
        REQUIRE(op, ERR_TILING, n_pages * page_size >= a->n_tokens, "kvCacheRef has fewer rows than tokenX");
        REQUIRE(op, ERR_NULL, a->rows, "cacheIndex is NULL, but the cache is paged");
        check_per_token(op, a, a->rows, 0, NULL);
    } else {
        int rank = a->mode == BY_TOKEN ? 2 : 3;
        require_range(op, ERR_TILING, "the rank of tokenX", a->x->rank, rank, rank);
        REQUIRE(op, ERR_TILING, !a->rows, "cacheIndex has to be NULL unless the cache is paged");
        check_per_token(op, a, a->latent_cache, DIMS(1, LATENT));
        check_per_token(op, a, a->extra_cache, DIMS(1, EXTRA));
    }
    REQUIRE(op, ERR_TILING, is_dense_from(a->latent_cache, 1),
            "kvCacheRef may be strided in its first dim only");
    REQUIRE(op, ERR_TILING, is_dense_from(a->extra_cache, 1),
            "krCacheRef may be strided in its first dim only");
}

static void check_modes(struct op *op, int64_t weights, int64_t cache, int64_t query, int64_t joined,
                        int64_t scales)
{
    require_range(op, ERR_INVALID, "weightQuantMode", weights, 0, standin_chip() == CHIP_950 ? 5 : 2);
    unimplemented(op, weights != 0, "a weightQuantMode other than 0");
    /* Unquantised weights allow no other values. */
    require_range(op, ERR_INVALID, "kvCacheQuantMode", cache, 0, 0);
    require_range(op, ERR_INVALID, "queryQuantMode", query, 0, 0);
    require_range(op, ERR_TILING, "ckvkrRepoMode", joined, 0, 0);
    require_range(op, ERR_TILING, "quantScaleRepoMode", scales, 0, 0);
}

EXPORT int aclnnMlaPrologV4WeightNzGetWorkspaceSize(
    const struct tensor *x, const struct tensor *down_q, const struct tensor *up_q, const struct tensor *up_k,
    const struct tensor *down_kv, const struct tensor *gamma_q, const struct tensor *gamma_kv,
    const struct tensor *sines, const struct tensor *cosines, const struct tensor *latent_cache,
    const struct tensor *extra_cache, const struct tensor *rows, const struct tensor *x_scale,
    const struct tensor *down_q_scale, const struct tensor *up_q_scale, const struct tensor *down_kv_scale,
    const struct tensor *latent_scale, const struct tensor *extra_scale, const struct tensor *smoothing,
    const struct tensor *lengths, const struct tensor *clip, double epsilon_q, double epsilon_kv,
    const char *cache_mode, int64_t weight_quant, int64_t cache_quant, int64_t query_quant,
    int64_t joined_cache, int64_t joined_scales, int64_t tile_size, double scale_q, double scale_kv,
    bool rotates, const struct tensor *query, const struct tensor *query_extra,
    const struct tensor *query_scale, const struct tensor *query_norm, const struct tensor *query_norm_scale,
    PHASE_ONE_RESULTS)
{
    (void)tile_size; /* of a quantised cache */
    struct op *op = op_begin("aclnnMlaPrologV4WeightNz", run, sizeof(struct prolog));
    struct prolog *a = op_arguments(op);
    *a = (struct prolog){
        .epsilon_q = epsilon_q, .epsilon_kv = epsilon_kv, .scale_q = scale_q, .scale_kv = scale_kv};
    op_since(op, 9, 2);
    check_modes(op, weight_quant, cache_quant, query_quant, joined_cache, joined_scales);
    unimplemented(op, rotates, "doRope");
    a->mode =
        require_word(op, ERR_TILING, "cacheMode", cache_mode, "PA_BSND TND BSND PA_NZ PA_BLK_BSND PA_BLK_NZ");
    unimplemented(op, a->mode > BY_BATCH, "this cacheMode");
    a->x = op_tensor(op, "tokenX", x, ONLY(BF16), INPUT | DENSE);
    a->down_q = op_tensor(op, "weightDq", down_q, ONLY(BF16), INPUT | DENSE | MUST_BE_NZ);
    a->up_q = op_tensor(op, "weightUqQr", up_q, ONLY(BF16), INPUT | DENSE | MUST_BE_NZ);
    a->up_k = op_tensor(op, "weightUk", up_k, ONLY(BF16), INPUT | DENSE);
    a->down_kv = op_tensor(op, "weightDkvKr", down_kv, ONLY(BF16), INPUT | DENSE | MUST_BE_NZ);
    a->gamma_q = op_tensor(op, "rmsnormGammaCq", gamma_q, ONLY(BF16), INPUT | DENSE);
    a->gamma_kv = op_tensor(op, "rmsnormGammaCkv", gamma_kv, ONLY(BF16), INPUT | DENSE);
    require_absent(op, "ropeSin", sines, INPUT);
    require_absent(op, "ropeCos", cosines, INPUT);
    a->latent_cache = op_tensor(op, "kvCacheRef", latent_cache, ONLY(BF16), IN_PLACE | NO_COPY);
    a->extra_cache = op_tensor(op, "krCacheRef", extra_cache, ONLY(BF16), IN_PLACE | NO_COPY);
    a->rows = op_tensor(op, "cacheIndex", rows, ONLY(I64), INPUT | OPTIONAL | DENSE);
    require_absent(op, "dequantScaleX", x_scale, INPUT);
    require_absent(op, "dequantScaleWDq", down_q_scale, INPUT);
    require_absent(op, "dequantScaleWUqQr", up_q_scale, INPUT);
    require_absent(op, "dequantScaleWDkvKr", down_kv_scale, INPUT);
    require_absent(op, "quantScaleCkv", latent_scale, INPUT);
    require_absent(op, "quantScaleCkr", extra_scale, INPUT);
    require_absent(op, "smoothScalesCq", smoothing, INPUT);
    require_absent(op, "actualSeqLen", lengths, INPUT);
    require_absent(op, "kNopeClipAlpha", clip, INPUT);
    a->query = op_tensor(op, "queryOut", query, ONLY(BF16), OUTPUT | DENSE);
    a->query_extra = op_tensor(op, "queryRopeOut", query_extra, ONLY(BF16), OUTPUT | DENSE);
    require_absent(op, "dequantScaleQNopeOut", query_scale, OUTPUT);
    a->query_norm = op_tensor(op, "queryNormOut", query_norm, ONLY(BF16), OUTPUT | OPTIONAL | DENSE);
    require_absent(op, "dequantScaleQNormOut", query_norm_scale, OUTPUT);
    check_weights(op, a);
    check_caches(op, a);
    check_per_token(op, a, a->query, DIMS(a->heads, LATENT));
    check_per_token(op, a, a->query_extra, DIMS(a->heads, EXTRA));
    check_per_token(op, a, a->query_norm, DIMS(a->rank));
    op_workspace(op, tensor_bytes(a->query));
    return op_finish(op, workspace_size, executor);
}
PHASE_TWO(aclnnMlaPrologV4WeightNz)
