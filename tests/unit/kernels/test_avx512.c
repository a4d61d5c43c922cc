/* The AVX-512 kernels on any CPU. This program is linked with their own files, compiled against
 * emulated/immintrin.h. */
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

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(row_kernels),
        cmocka_unit_test(products),
        cmocka_unit_test(products_with_vnni),
        cmocka_unit_test(products_with_bf16),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
