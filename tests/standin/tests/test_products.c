/* Matrix products, NZ and the quantised formats. Small integers keep every sum exact in any order. */
#include "caller.h"

OPERATOR(aclnnMatmul, Tensor, Tensor, Tensor, int8_t);
OPERATOR(aclnnBatchMatMul, Tensor, Tensor, Tensor, int8_t);
OPERATOR(aclnnMatmulWeightNz, Tensor, Tensor, Tensor, int8_t);
OPERATOR(aclnnNpuFormatCast, Tensor, Tensor);
OPERATOR(aclnnWeightQuantBatchMatmulV2, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, int, Tensor);
OPERATOR(aclnnDynamicMxQuant, Tensor, int64_t, const char *, int64_t, int64_t, int64_t, Tensor, Tensor);
OPERATOR(aclnnAntiMxQuant, Tensor, Tensor, int64_t, int64_t, Tensor);
int aclnnNpuFormatCastCalculateSizeAndFormat(Tensor, int, int, int64_t **, uint64_t *, int *);

enum { ROOM = 1 << 19 };
static float left[ROOM], right[ROOM], third[ROOM], wanted[ROOM];

/* Whole numbers from -2 to 2. */
static struct values draw(float *values, int64_t n)
{
    static uint32_t seed = 1;
    for (int64_t i = 0; i < n; i++) {
        seed = seed * 1664525 + 1013904223;
        values[i] = (float)((seed >> 16) % 5) - 2;
    }
    return (struct values){(size_t)n, values};
}

static struct values multiply(int64_t m, int64_t n, int64_t k, bool transposed)
{
    for (int64_t i = 0; i < m * n; i++) {
        wanted[i] = 0;
        for (int64_t p = 0; p < k; p++)
            wanted[i] += left[i / n * k + p] * right[transposed ? i % n * k + p : p * n + i % n];
    }
    return (struct values){(size_t)(m * n), wanted};
}

static Tensor matrix(Tensor stored, int64_t k, int64_t n, bool transposed)
{
    return view(stored, S(k, n), transposed ? S(1, k) : S(n, 1), 0);
}

static void test_products_at_the_edges_of_their_tiles(void **state)
{
    (void)state;
    static const int64_t sizes[][3] = {{1, 1, 1},    {1, 17, 64}, {1, 45, 1061}, {2, 7, 9}, {5, 300, 33},
                                       {3, 2100, 5}, {98, 9, 17}, {4, 16, 1024}, {3, 8, 0}};
    for (size_t i = 0; i < 4 * sizeof sizes / sizeof *sizes; i++) {
        start("");
        int64_t m = sizes[i / 4][0], n = sizes[i / 4][1], k = sizes[i / 4][2];
        int type = i & 1 ? BFLOAT16 : FLOAT;
        Tensor a = filled(type, S(m, k), draw(left, m * k)), b = filled(type, S(k * n), draw(right, k * n));
        Tensor c = blank(FLOAT, S(m, n));
        RUN(aclnnMatmul, a, matrix(b, k, n, i & 2), c, 0);
        expect(c, multiply(m, n, k, i & 2));
    }
}

static void test_batches_vectors_and_precision(void **state)
{
    (void)state;
    start("");
    Tensor a = floats(S(2, 1, 2), V(1, 2, 3, 4)), b = floats(S(2, 2, 1), V(1, 10, 100, 1000)),
           c = blank(FLOAT, S(2, 1, 1));
    RUN(aclnnBatchMatMul, a, b, c, 0);
    expect(c, V(21, 4300));
    Tensor crossed = blank(FLOAT, S(2, 2, 1, 1)), vector = floats(S(2), V(1, -1)),
           pair = blank(FLOAT, S(2, 1));
    RUN(aclnnMatmul, view(a, S(2, 1, 1, 2), S(2, 2, 2, 1), 0), b, crossed, 0);
    expect(crossed, V(21, 2100, 43, 4300));
    RUN(aclnnMatmul, vector, b, pair, 0);
    expect(pair, V(-9, -900));
    RUN(aclnnMatmul, a, vector, pair, 0);
    expect(pair, V(-1, -1));

    Tensor fine = floats(S(1, 1), V(1 + 0x1p-14F)), one = floats(S(1, 1), V(1)), out = blank(FLOAT, S(1, 1));
    RUN(aclnnMatmul, fine, one, out, 0);
    expect(out, V(1 + 0x1p-14F));
    RUN(aclnnMatmul, fine, one, out, 1);
    expect(out, V(1));
    Tensor half = filled(BFLOAT16, S(1, 1), V(17)), rounded = blank(BFLOAT16, S(1, 1));
    RUN(aclnnMatmul, half, half, rounded, 0);
    expect(rounded, V(288));
    REFUSED("BF16 with another type", aclnnMatmul, half, one, out, 0);
    REFUSED("k is 2 in self and 1", aclnnMatmul, a, one, c, 0);
    REFUSED("must have 3", aclnnBatchMatMul, one, one, out, 0);
    REFUSED("must be contiguous", aclnnBatchMatMul, a, b, view(crossed, S(2, 1, 1), S(2, 1, 1), 0), 0);
}

static struct shape nz_shape(Tensor source, int partner, int format)
{
    int64_t *dims;
    uint64_t rank;
    int actual;
    OK(aclnnNpuFormatCastCalculateSizeAndFormat(source, FORMAT_NZ, partner, &dims, &rank, &actual));
    struct shape shape = {.rank = rank};
    memcpy(shape.dims, dims, rank * sizeof *dims);
    free(dims);
    assert_int_equal(actual, format);
    return shape;
}

static void test_nz_weights(void **state)
{
    (void)state;
    start(A5);
    Tensor stored = filled(BFLOAT16, S(20, 40), draw(right, 800));
    struct shape storage = nz_shape(stored, -1, FORMAT_NZ);
    assert_memory_equal(storage.dims, S(3, 2, 16, 16).dims, sizeof storage.dims);
    Tensor tiles = blank(BFLOAT16, storage);
    Tensor nz = tiled(BFLOAT16, S(20, 40), S(40, 1), FORMAT_NZ, storage, address_of(tiles));
    RUN(aclnnNpuFormatCast, stored, nz);
    expect(view(tiles, S(8), S(1), 2 * 512 + 17 * 16), (struct values){8, &right[17 * 40 + 32]});

    Tensor x = filled(BFLOAT16, S(2, 20), draw(left, 40)), y = blank(FLOAT, S(2, 40)),
           back = blank(FLOAT, S(2, 20));
    RUN(aclnnMatmulWeightNz, x, nz, y, 0);
    expect(y, multiply(2, 40, 20, false));
    Tensor transposed = tiled(BFLOAT16, S(40, 20), S(1, 40), FORMAT_NZ, storage, address_of(tiles));
    RUN(aclnnMatmulWeightNz, filled(BFLOAT16, S(2, 40), draw(left, 80)), transposed, back, 0);
    expect(back, multiply(2, 20, 40, true));
    REFUSED("must be in an NZ format", aclnnMatmulWeightNz, x, stored, y, 0);
    REFUSED("it must be ND", aclnnMatmul, x, nz, y, 0);

    struct values codes = draw(right, 2L * 3 * 70);
    Tensor fp4 = filled(E2M1, S(2, 3, 70), codes), again = blank(E2M1, S(2, 3, 70));
    storage = nz_shape(fp4, E4M3, 51);
    assert_memory_equal(storage.dims, S(2, 3, 1, 16, 32).dims, sizeof storage.dims);
    nz = tiled(E2M1, S(2, 3, 70), S(210, 70, 1), 51, storage, address_of(blank(E2M1, storage)));
    RUN(aclnnNpuFormatCast, fp4, nz);
    RUN(aclnnNpuFormatCast, nz, again);
    expect(again, codes);
}

static void test_int8_weights_in_groups(void **state)
{
    (void)state;
    const int64_t m = 2, k = 1000, n = 300, n_groups = 32;
    for (int transposed = 0; transposed < 2; transposed++) {
        start(transposed ? A5 : A2);
        Tensor x = filled(FLOAT16, S(m, k), draw(left, m * k)), y = blank(FLOAT16, S(m, n));
        Tensor weight = matrix(filled(INT8, S(k * n), draw(right, k * n)), k, n, transposed);
        Tensor scale =
            matrix(filled(FLOAT16, S(n_groups * n), draw(third, n_groups * n)), n_groups, n, transposed);
        for (int64_t i = 0; i < k * n; i++) {
            float both = third[transposed ? i / k * n_groups + i % k / 32 : i / n / 32 * n + i % n];
            right[i] = (right[i] + both) * both;
        }
        RUN(aclnnWeightQuantBatchMatmulV2, x, weight, scale, scale, NULL, NULL, NULL, 32, y);
        expect(y, multiply(m, n, k, transposed));
        REFUSED("multiple of 32", aclnnWeightQuantBatchMatmulV2, x, weight, scale, NULL, NULL, NULL, NULL, 48,
                y);
        REFUSED("x is FLOAT", aclnnWeightQuantBatchMatmulV2, blank(FLOAT, S(m, k)), weight, scale, NULL, NULL,
                NULL, NULL, 32, y);
    }
}

static void test_4_bit_weights(void **state)
{
    (void)state;
    start(A5);
    Tensor x = filled(BFLOAT16, S(1, 2), V(1, 10)), y = blank(BFLOAT16, S(1, 2));
    RUN(aclnnWeightQuantBatchMatmulV2, x, raw(INT4, S(2, 2), BYTES(0x8f, 0x21)),
        filled(BFLOAT16, S(2), V(2, 0.5F)), NULL, NULL, NULL, floats(S(2), V(100, 0)), 0, y);
    expect(y, V(118, 6));
    RUN(aclnnWeightQuantBatchMatmulV2, x, raw(E2M1, S(2, 2), BYTES(0xf1, 0x23)),
        raw(E8M0, S(1, 2), BYTES(128, 125)), NULL, NULL, NULL, NULL, 32, y);
    expect(y, V(31, 1));
    start("");
    REFUSED("weight is FLOAT4_E2M1", aclnnWeightQuantBatchMatmulV2, blank(BFLOAT16, S(1, 2)),
            blank(E2M1, S(2, 2)), blank(E8M0, S(1, 2)), NULL, NULL, NULL, NULL, 32, blank(BFLOAT16, S(1, 2)));
}

static void test_mx_quantisation(void **state)
{
    (void)state;
    start(A5);
    float given[2][66] = {{15, 1, [32] = 0.25F}, {[64] = -1024, 300}};
    struct values values = {132, given[0]};
    Tensor x = filled(BFLOAT16, S(2, 66), values), scale = blank(E8M0, S(2, 2, 2)),
           y = blank(FLOAT, S(2, 66));
    Tensor fp8 = blank(E4M3, S(2, 66)), fp4 = blank(E2M1, S(2, 66));
    RUN(aclnnDynamicMxQuant, x, -1, "rint", E4M3, 32, 1, fp8, scale);
    expect_bytes(address_of(scale), BYTES(123, 117, 0, 0, 0, 0, 129, 0), 8);
    RUN(aclnnAntiMxQuant, fp8, scale, -1, FLOAT, y);
    given[1][65] = 288;
    expect(y, values);
    RUN(aclnnDynamicMxQuant, x, 1, NULL, E2M1, 32, 0, fp4, scale);
    expect_bytes(address_of(scale), BYTES(128, 123, 0, 0, 0, 0, 135, 0), 8);
    RUN(aclnnAntiMxQuant, fp4, scale, 1, FLOAT, y);
    given[0][0] = 12;
    given[1][65] = 256;
    expect(y, values);

    Tensor down = blank(E8M0, S(1, 2, 2));
    RUN(aclnnDynamicMxQuant, filled(BFLOAT16, S(2, 2), V(1, 8, 2, 0)), 0, "rint", E4M3, 32, 0,
        blank(E4M3, S(2, 2)), down);
    expect_bytes(address_of(down), BYTES(120, 0, 122, 0), 4);
    REFUSED("roundModeOptional", aclnnDynamicMxQuant, x, -1, "floor", E4M3, 32, 0, fp8, scale);
    REFUSED("must be [2, 2, 2]", aclnnDynamicMxQuant, x, -1, "rint", E4M3, 32, 0, fp8, blank(E8M0, S(2, 3)));
    start("");
    FAILS(PREPARE(aclnnAntiMxQuant, blank(E4M3, S(64)), blank(E8M0, S(1, 2)), 0, FLOAT, blank(FLOAT, S(64))),
          WRONG_CHIP, "not supported");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(test_products_at_the_edges_of_their_tiles),
        TEST(test_batches_vectors_and_precision),
        TEST(test_nz_weights),
        TEST(test_int8_weights_in_groups),
        TEST(test_4_bit_weights),
        TEST(test_mx_quantisation),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
