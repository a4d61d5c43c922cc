/* The AVX-512 kernels on any CPU. This program is linked with their own files, compiled against
 * emulated/immintrin.h. */
#include "backend/cpu/scorer.h"
#include "base/random.h"
#include "kernels/check/check.h"
#include "support/check.h"

enum { SEED = 1 };

static void assert_table_passes(const struct gemm_kernel *table)
{
    assert_non_null(table->name);
    for (const struct gemm_kernel *k = table; k->name; k++) {
        struct error err;
        if (!check_gemm(k, SEED, &err))
            fail_msg("%s: %s", k->name, err.message);
    }
}

static void row_kernels(void **state)
{
    (void)state;
    struct error err;
    assert_ok(check_vector(&vector_avx512, SEED, &err), &err);
    assert_ok(check_unpacked(&vector_avx512, SEED, &err), &err);
}

static void products(void **state)
{
    (void)state;
    assert_table_passes(gemm_avx512);
}

static void products_with_vnni(void **state)
{
    (void)state;
    assert_table_passes(gemm_avx512vnni);
}

static void products_with_bf16(void **state)
{
    (void)state;
    assert_table_passes(gemm_avx512bf16);
}

static void index_scores(void **state)
{
    (void)state;
    struct error err;
    assert_ok(check_index(&index_avx512, SEED, &err), &err);
    assert_ok(check_index(&index_avx512vnni, SEED, &err), &err);
}

enum { N_HEADS = 3, WIDTH = 100 };

/* The same random BF16 values each time. */
static void score_bf16_keys(float scores[TILE_KEYS], const struct gemm_kernel *kernel,
                            enum arithmetic expected)
{
    struct random random = {SEED};
    uint16_t values[TILE_KEYS + N_HEADS][WIDTH];
    for (int i = 0; i < (TILE_KEYS + N_HEADS) * WIDTH; i++)
        values[i / WIDTH][i % WIDTH] = f32_to_bf16(random_signed(&random));
    struct key_tile tile = {.n_rows = TILE_KEYS, .type = DTYPE_BF16};
    for (int key = 0; key < TILE_KEYS; key++)
        tile.rows[key] = values[N_HEADS + key];
    float queries[N_HEADS * WIDTH];
    widen_to_f32(queries, values, DTYPE_BF16, COUNT_OF(queries));

    const struct cpu_device device = {.vector = &vector_avx512,
                                      .gemm = {[PANEL_F32] = {gemm_scalar}, [PANEL_BF16] = {NULL, kernel}}};
    const struct index_topk_op op = {.weights.width = N_HEADS, .keys = {.width = WIDTH, .type = DTYPE_BF16}};
    struct scorer scorer;
    char *memory = xcalloc_aligned(scorer_start(&scorer, &device, &op, NULL), 1);
    scorer_start(&scorer, &device, &op, memory);
    assert_int_equal(scorer.arithmetic, expected);
    scorer_set_row(&scorer, 0, queries, (float[]){1, -0.5F, 2});
    scorer_set_keys(&scorer, &tile);
    struct index_scores row;
    scorer_run(&scorer, &row, (float[]){0}, 1, memory);
    memcpy(scores, row.scores, sizeof row.scores);
    free(memory);
}

static void bf16_keys_score_as_if_widened(void **state)
{
    (void)state;
    float got[TILE_KEYS];
    float want[TILE_KEYS];
    score_bf16_keys(got, gemm_avx512bf16, IN_BF16);
    score_bf16_keys(want, gemm_scalar, IN_F32);
    for (int key = 0; key < TILE_KEYS; key++)
        assert_close(got[key], want[key], 1e-4);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(row_kernels),        cmocka_unit_test(products),
        cmocka_unit_test(products_with_vnni), cmocka_unit_test(products_with_bf16),
        cmocka_unit_test(index_scores),       cmocka_unit_test(bf16_keys_score_as_if_widened),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
