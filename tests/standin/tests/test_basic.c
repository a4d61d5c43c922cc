/* The basic operators, against values worked out by hand. */
#include "caller.h"

#define UNARY(name) OPERATOR(name, Tensor, Tensor)
#define BINARY(name) OPERATOR(name, Tensor, Tensor, Tensor)
#define WITH_SCALAR(name) OPERATOR(name, Tensor, Scalar, Tensor)
UNARY(aclnnTanh);
UNARY(aclnnExp);
UNARY(aclnnLog);
UNARY(aclnnSqrt);
UNARY(aclnnRsqrt);
UNARY(aclnnReciprocal);
UNARY(aclnnSin);
UNARY(aclnnCos);
UNARY(aclnnNeg);
UNARY(aclnnAbs);
UNARY(aclnnRound);
UNARY(aclnnSigmoid);
UNARY(aclnnSilu);
UNARY(aclnnRelu);
UNARY(aclnnInplaceMul);
UNARY(aclnnInplaceCopy);
BINARY(aclnnMul);
BINARY(aclnnDiv);
BINARY(aclnnMaximum);
BINARY(aclnnEqTensor);
BINARY(aclnnLtTensor);
BINARY(aclnnLeTensor);
BINARY(aclnnGtTensor);
BINARY(aclnnGeTensor);
BINARY(aclnnEmbedding);
BINARY(aclnnScatterNdUpdate);
WITH_SCALAR(aclnnMuls);
WITH_SCALAR(aclnnFloorDivides);
WITH_SCALAR(aclnnEqScalar);
WITH_SCALAR(aclnnLtScalar);
WITH_SCALAR(aclnnGeScalar);
WITH_SCALAR(aclnnClampMin);
WITH_SCALAR(aclnnClampMax);
OPERATOR(aclnnCast, Tensor, int, Tensor);
OPERATOR(aclnnAdd, Tensor, Tensor, Scalar, Tensor);
OPERATOR(aclnnSub, Tensor, Tensor, Scalar, Tensor);
OPERATOR(aclnnAdds, Tensor, Scalar, Scalar, Tensor);
OPERATOR(aclnnClamp, Tensor, Scalar, Scalar, Tensor);
OPERATOR(aclnnSoftplus, Tensor, Scalar, Scalar, Tensor);
OPERATOR(aclnnGeluV2, Tensor, int64_t, Tensor);
OPERATOR(aclnnSWhere, Tensor, Tensor, Tensor, Tensor);
OPERATOR(aclnnInplaceMaskedFillScalar, Tensor, Tensor, Scalar);
OPERATOR(aclnnInplaceFillScalar, Tensor, Scalar);
OPERATOR(aclnnInplaceZero, Tensor);
OPERATOR(aclnnCat, List, int64_t, Tensor);
OPERATOR(aclnnReduceSum, Tensor, Ints, bool, int, Tensor);
OPERATOR(aclnnAmax, Tensor, Ints, bool, Tensor);
OPERATOR(aclnnLogSumExp, Tensor, Ints, bool, Tensor);
OPERATOR(aclnnCumsum, Tensor, int64_t, int, Tensor);
OPERATOR(aclnnArgMax, Tensor, int64_t, bool, Tensor);
OPERATOR(aclnnTopk, Tensor, int64_t, int64_t, bool, bool, Tensor, Tensor);
OPERATOR(aclnnSort, Tensor, bool, int64_t, bool, Tensor, Tensor);
OPERATOR(aclnnSoftmax, Tensor, int64_t, Tensor);
OPERATOR(aclnnRmsNorm, Tensor, Tensor, double, Tensor, Tensor);
OPERATOR(aclnnLayerNorm, Tensor, Ints, Tensor, Tensor, double, Tensor, Tensor, Tensor);
OPERATOR(aclnnIndexSelect, Tensor, int64_t, Tensor, Tensor);
OPERATOR(aclnnGather, Tensor, int64_t, Tensor, Tensor);
OPERATOR(aclnnInplaceIndexCopy, Tensor, int64_t, Tensor, Tensor);

/* Runs an operator whose last argument is its output. */
#define GIVES(out, values, name, ...) (RUN(name, __VA_ARGS__, out), expect_near(out, values, 1e-6))

static void expect_codes(int type, struct values given, const void *codes, size_t size, struct values held)
{
    Tensor t = filled(type, S((int64_t)given.n), given);
    expect_bytes(address_of(t), codes, size);
    expect(t, held);
}

static void test_number_formats(void **state)
{
    (void)state;
    start(A5);
    expect_codes(BFLOAT16, V(1 + 0x1p-8F, 1 + 0x3p-8F, -2), (uint16_t[]){0x3f80, 0x3f82, 0xc000}, 6,
                 V(1, 1 + 0x1p-6F, -2));
    expect_codes(FLOAT16, V(1 + 0x1p-11F, 65519, -65520, 0x3p-25F, NAN),
                 (uint16_t[]){0x3c00, 0x7bff, 0xfc00, 2}, 8, V(1, 65504, -INFINITY, 0x1p-23F, NAN));
    expect_codes(E4M3, V(1.0625F, 1.1875F, -448, 0x1p-9F, 480), BYTES(0x38, 0x3a, 0xfe, 1, 0x7f), 5,
                 V(1, 1.25F, -448, 0x1p-9F, NAN));
    expect_codes(E5M2, V(1.25F, 57344, 1e6F, 0x1p-16F), BYTES(0x3d, 0x7b, 0x7c, 1), 4,
                 V(1.25F, 57344, INFINITY, 0x1p-16F));
    expect_codes(E2M1, V(0.25F, 0.75F, -2.5F, 3, 5, 100), BYTES(0x20, 0x5c, 0x76), 3, V(0, 1, -2, 3, 4, 6));
    expect_codes(E1M2, V(0.25F, -1.5F), BYTES(0xe1), 1, V(0.25F, -1.5F));
    expect_codes(INT32, V(-2.9F, NAN), (int32_t[]){-2, 0}, 8, V(-2, 0));
    expect_codes(BOOLEAN, V(0.5F, 0), BYTES(1, 0), 2, V(1, 0));
    Tensor packed = blank(INT4, S(2)), narrow = blank(INT32, S(1));
    RUN(aclnnCast, raw(INT32, S(2), (int32_t[]){-8, 7}), INT4, packed);
    expect_bytes(address_of(packed), BYTES(0x78), 1);
    RUN(aclnnCast, raw(INT64, S(1), (int64_t[]){16777217}), INT32, narrow);
    expect_bytes(address_of(narrow), (int32_t[]){16777217}, 4);
    REFUSED("no cast", aclnnCast, narrow, E4M3, blank(E4M3, S(1)));
    REFUSED("dtype is", aclnnCast, narrow, FLOAT, blank(INT64, S(1)));
    start(A2);
    REFUSED("out is FLOAT8_E4M3FN", aclnnCast, blank(FLOAT, S(1)), E4M3, blank(E4M3, S(1)));
}

static void test_functions_of_one_tensor(void **state)
{
    (void)state;
    start("");
    Tensor x = floats(S(2), V(-1, 0.5F)), positive = floats(S(2), V(0.25F, 4)), y = blank(FLOAT, S(2));
    GIVES(y, V(-0.7615942F, 0.4621172F), aclnnTanh, x);
    GIVES(y, V(0.3678794F, 1.6487213F), aclnnExp, x);
    GIVES(y, V(-1.3862944F, 1.3862944F), aclnnLog, positive);
    GIVES(y, V(0.5F, 2), aclnnSqrt, positive);
    GIVES(y, V(2, 0.5F), aclnnRsqrt, positive);
    GIVES(y, V(-1, 2), aclnnReciprocal, x);
    GIVES(y, V(-0.8414710F, 0.4794255F), aclnnSin, x);
    GIVES(y, V(0.5403023F, 0.8775826F), aclnnCos, x);
    GIVES(y, V(1, -0.5F), aclnnNeg, x);
    GIVES(y, V(1, 0.5F), aclnnAbs, x);
    GIVES(y, V(-2, 2), aclnnRound, floats(S(2), V(-1.5F, 2.5F)));
    REFUSED("self is INT8", aclnnRound, blank(INT8, S(2)), blank(INT8, S(2)));
    REFUSED("out is", aclnnRound, x, blank(BFLOAT16, S(2)));
    GIVES(y, V(0, 0.5F), aclnnRelu, x);
    GIVES(y, V(0.2689414F, 0.6224593F), aclnnSigmoid, x);
    GIVES(y, V(-0.2689414F, 0.3112297F), aclnnSilu, x);
    GIVES(y, V(-0.1586553F, 0.3457312F), aclnnGeluV2, x, 0);
    GIVES(y, V(-0.1588080F, 0.3457140F), aclnnGeluV2, x, 1);
    GIVES(y, V(0.0634640F, 0.5F), aclnnSoftplus, x, real(2), real(0.9));
    GIVES(y, V(-0.5F, 0.25F), aclnnClamp, x, real(-0.5), real(0.25));
    GIVES(y, V(0, 0.5F), aclnnClampMin, x, whole(0));
    GIVES(y, V(-1, 0), aclnnClampMax, x, whole(0));
    Tensor integers = filled(INT32, S(2), V(-3, 4));
    GIVES(integers, V(3, 4), aclnnAbs, integers);
    RUN(aclnnExp, blank(FLOAT, S(0, 3)), blank(FLOAT, S(0, 3)));
    REFUSED("self is INT32", aclnnExp, integers, y);
    REFUSED("out is BF16", aclnnSilu, x, blank(BFLOAT16, S(2)));
    REFUSED("must be contiguous", aclnnLog, x, view(blank(FLOAT, S(4)), S(2), S(2), 0));
    start(A5);
    x = blank(FLOAT, S(2));
    FAILS(PREPARE(aclnnCos, x, x), WRONG_CHIP, "Ascend950DT_9582");
    FAILS(PREPARE(aclnnSoftplus, x, real(1), real(20), x), WRONG_CHIP, "not supported");
}

static void test_arithmetic_broadcasts_and_promotes(void **state)
{
    (void)state;
    start("");
    Tensor column = floats(S(2, 1), V(1, 4)), row = floats(S(2), V(2, 4)), z = blank(FLOAT, S(2, 2));
    GIVES(z, V(7, 13, 10, 16), aclnnAdd, column, row, real(3));
    GIVES(z, V(-3, -7, 0, -4), aclnnSub, column, row, whole(2));
    GIVES(z, V(0.5F, 0.25F, 2, 1), aclnnDiv, column, row);
    GIVES(z, V(2, 4, 4, 4), aclnnMaximum, column, row);
    GIVES(z, V(2, 4, 8, 16), aclnnMul, column, row);
    GIVES(z, V(8, 10, 14, 22), aclnnAdds, z, real(2), real(3));
    GIVES(z, V(4, 5, 7, 11), aclnnMuls, z, real(0.5));
    RUN(aclnnInplaceMul, z, row);
    expect(z, V(8, 20, 14, 44));

    Tensor half = filled(BFLOAT16, S(2), V(17, 3)), integers = filled(INT32, S(2), V(-7, 7)),
           pair = blank(FLOAT, S(2));
    GIVES(pair, V(288, 9), aclnnMul, half, half); /* 289 has too many bits for BF16 */
    GIVES(pair, V(-3.5F, 3.5F), aclnnMuls, integers, real(0.5));
    GIVES(integers, V(-4, 3), aclnnFloorDivides, integers, whole(2));
    Tensor large = raw(INT64, S(1), (int64_t[]){(1LL << 40) + 1});
    RUN(aclnnAdd, large, large, whole(2), large);
    expect_bytes(address_of(large), (int64_t[]){(3LL << 40) + 3}, 8);
    REFUSED("cannot take", aclnnMuls, integers, real(2), integers);
    REFUSED("alpha is a float", aclnnAdd, integers, integers, real(1), integers);
    REFUSED("does not broadcast", aclnnMul, row, blank(FLOAT, S(3)), pair);
    REFUSED("out is [2]; it must be [2, 2]", aclnnMul, column, row, pair);
}

static void test_comparisons_and_masks(void **state)
{
    (void)state;
    start("");
    Tensor x = filled(INT32, S(3), V(1, 2, 3)), two = floats(NO_DIMS, V(2)), mask = blank(BOOLEAN, S(3));
    GIVES(mask, V(0, 1, 0), aclnnEqTensor, x, two);
    GIVES(mask, V(1, 0, 0), aclnnLtTensor, x, two);
    GIVES(mask, V(1, 1, 0), aclnnLeTensor, x, two);
    GIVES(mask, V(0, 0, 1), aclnnGtTensor, x, two);
    GIVES(mask, V(0, 1, 1), aclnnGeTensor, x, two);
    GIVES(mask, V(0, 0, 1), aclnnEqScalar, x, whole(3));
    GIVES(mask, V(1, 1, 0), aclnnLtScalar, x, real(2.5));
    GIVES(mask, V(0, 1, 1), aclnnGeScalar, x, whole(2));
    Tensor y = blank(FLOAT, S(2, 3));
    GIVES(y, V(8, 2, 3, 9, 2, 3), aclnnSWhere, mask, x, floats(S(2, 1), V(8, 9)));
    RUN(aclnnInplaceMaskedFillScalar, y, mask, real(-INFINITY));
    expect(y, V(8, -INFINITY, -INFINITY, 9, -INFINITY, -INFINITY));
    RUN(aclnnInplaceMaskedFillScalar, x, mask, whole(-1));
    expect(x, V(1, -1, -1));
    REFUSED("mask is UINT8", aclnnInplaceMaskedFillScalar, y, blank(UINT8, S(3)), real(0));
}

static void test_copies_follow_strides(void **state)
{
    (void)state;
    start("");
    Tensor x = floats(S(2, 3), V(1, 2, 3, 4, 5, 6)), y = blank(BFLOAT16, S(3, 3));
    RUN(aclnnInplaceCopy, view(y, S(3, 2), S(3, 1), 1), view(x, S(3, 2), S(1, 3), 0));
    RUN(aclnnInplaceFillScalar, view(y, S(1), S(1), 3), real(7));
    RUN(aclnnInplaceZero, view(y, S(2), S(3), 5));
    expect(y, V(NAN, 1, 4, 7, 2, 0, NAN, 3, 0));
    Tensor cube = floats(S(2, 2, 2), V(0, 1, 2, 3, 4, 5, 6, 7));
    expect(view(cube, S(2, 2, 2), S(1, 4, 2), 0), V(0, 2, 4, 6, 1, 3, 5, 7));

    Tensor joined = blank(FLOAT, S(2, 4));
    List list = aclCreateTensorList((Tensor[]){x, filled(INT32, S(2, 1), V(8, 9))}, 2);
    GIVES(joined, V(1, 2, 3, 8, 4, 5, 6, 9), aclnnCat, list, -1);
    REFUSED("must be [any, 3]", aclnnCat, list, 0, joined);
    OK(aclDestroyTensorList(list));
}

static void test_reductions(void **state)
{
    (void)state;
    start("");
    Tensor x = floats(S(2, 2, 2), V(0, 1, 2, 3, 7, 6, 5, 4)), square = blank(FLOAT, S(2, 2)),
           pair = blank(FLOAT, S(2));
    GIVES(square, V(2, 4, 12, 10), aclnnReduceSum, x, ints(S(1)), false, FLOAT);
    GIVES(pair, V(14, 14), aclnnReduceSum, x, ints(S(0, -1)), false, FLOAT);
    Tensor all = blank(INT64, S(1, 1, 1)), places = blank(INT32, S(2, 2)), sums = blank(FLOAT, S(2, 2, 2));
    GIVES(all, V(28), aclnnReduceSum, x, ints(NO_DIMS), true, INT64);
    GIVES(pair, V(0, 0), aclnnReduceSum, blank(FLOAT, S(2, 0)), ints(S(1)), false, FLOAT);
    GIVES(square, V(2, 3, 7, 6), aclnnAmax, x, ints(S(1)), false);
    GIVES(pair, V(1, 2), aclnnAmax, floats(S(2, 2), V(NAN, 1, 2, NAN)), ints(S(1)), false);
    GIVES(square, V(1.3132617F, 3.3132617F, 7.3132617F, 5.3132617F), aclnnLogSumExp, x, ints(S(2)), false);
    GIVES(sums, V(0, 1, 2, 4, 7, 6, 12, 10), aclnnCumsum, x, 1, FLOAT);
    GIVES(places, V(1, 1, 0, 0), aclnnArgMax, x, 1, false);
    GIVES(places, V(1, 3, 0, 0), aclnnCumsum, filled(INT32, S(2, 2), V(1, 2, 0, 0)), -1, INT32);
    REFUSED("twice", aclnnReduceSum, x, ints(S(2, -1)), false, FLOAT, square);
    REFUSED("no dim 3", aclnnAmax, x, ints(S(3)), false, square);
    REFUSED("must be [2, 1, 2]", aclnnAmax, x, ints(S(1)), true, square);
}

static void test_sorting_and_its_ties(void **state)
{
    (void)state;
    start("");
    Tensor x = floats(S(6), V(3, -1, NAN, -5, 8, 0)), values = blank(FLOAT, S(3)),
           places = blank(INT64, S(3));
    GIVES(places, V(2, 4, 0), aclnnTopk, x, 3, 0, true, true, values);
    expect(values, V(NAN, 8, 3));
    GIVES(places, V(3, 1, 5), aclnnTopk, x, 3, 0, false, true, values);
    REFUSED("sorted must be true", aclnnTopk, x, 3, 0, true, false, values, places);
    REFUSED("indicesOut is INT32", aclnnTopk, x, 3, 0, true, true, values, blank(INT32, S(3)));

    Tensor equal = floats(S(3), V(1, 1, 1)), place = blank(INT64, NO_DIMS);
    GIVES(places, V(0, 1, 2), aclnnSort, equal, true, 0, true, values);
    GIVES(places, V(1, 2, 0), aclnnSort, equal, false, 0, true, values);
    GIVES(places, V(1, 2, 0), aclnnTopk, equal, 3, 0, true, true, values);
    GIVES(place, V(2), aclnnArgMax, equal, 0, false);

    Tensor sorted = blank(INT32, S(3, 2)), order = blank(INT64, S(3, 2));
    GIVES(order, V(1, 0, 2, 2, 0, 1), aclnnSort, filled(INT32, S(3, 2), V(5, 1, -2, 9, 0, 4)), true, 0, false,
          sorted);
    expect(sorted, V(-2, 1, 0, 4, 5, 9));
}

static void test_softmax_and_norms(void **state)
{
    (void)state;
    start("");
    Tensor y = blank(FLOAT, S(2, 2)), statistic = blank(FLOAT, S(2, 1)), x = floats(S(2, 2), V(1, 7, -3, 3));
    GIVES(y, V(0.2689414F, 0, 0.7310586F, 1), aclnnSoftmax, floats(S(2, 2), V(1000, -INFINITY, 1001, 0)), 0);
    Tensor weight = floats(S(2), V(1, 2));
    GIVES(statistic, V(0.2F, 1 / 3.0F), aclnnRmsNorm, x, weight, 0, y);
    expect_near(y, V(0.2F, 2.8F, -1, 2), 1e-6);
    GIVES(statistic, V(0.25F, 0.25F), aclnnLayerNorm, x, ints(S(2)), weight, weight, 7, y, NULL);
    expect(y, V(0.25F, 3.5F, 0.25F, 3.5F));
    REFUSED("gamma is BF16", aclnnRmsNorm, x, blank(BFLOAT16, S(2)), 0, y, statistic);
    REFUSED("rstdOut is [2]", aclnnRmsNorm, x, weight, 0, y, blank(FLOAT, S(2)));
    REFUSED("must be [2, 3]", aclnnRmsNorm, x, blank(FLOAT, S(3)), 0, y, statistic);
}

static void test_indexing(void **state)
{
    (void)state;
    start("");
    Tensor table = floats(S(3, 2), V(1, 2, 3, 4, 5, 6)), rows = blank(FLOAT, S(2, 2)),
           columns = blank(FLOAT, S(3, 2));
    Tensor index = filled(INT32, S(2), V(2, 0)), deep = blank(FLOAT, S(2, 2, 2));
    GIVES(rows, V(5, 6, 1, 2), aclnnIndexSelect, table, 0, index);
    GIVES(columns, V(2, 1, 4, 3, 6, 5), aclnnIndexSelect, table, 1, filled(INT64, S(2), V(1, 0)));
    GIVES(deep, V(3, 4, 5, 6, 1, 2, 3, 4), aclnnEmbedding, table, filled(INT64, S(2, 2), V(1, 2, 0, 1)));
    GIVES(rows, V(5, 2, 3, 6), aclnnGather, table, 0, filled(INT32, S(2, 2), V(2, 0, 1, -1)));
    RUN(aclnnInplaceIndexCopy, table, 0, index, floats(S(2, 2), V(10, 20, 30, 40)));
    RUN(aclnnScatterNdUpdate, table, filled(INT32, S(3, 2), V(1, 1, 0, 1, 1, 1)), floats(S(3), V(7, 8, 9)));
    expect(table, V(30, 8, 3, 7, 10, 20));
    REFUSED("varRef is INT32", aclnnScatterNdUpdate, index, blank(INT32, S(1, 1)), blank(INT32, S(1)));
    REFUSED("indices has 1 dims", aclnnScatterNdUpdate, table, index, rows);

    QUEUE(aclnnIndexSelect, table, 0, filled(INT32, S(2), V(0, -1)), rows);
    FAILS(aclrtSynchronizeStream(stream), BAD_INDEX, "aclnnIndexSelect: index -1 is outside a dim of 3");
    FAILS(aclrtSynchronizeStream(stream), BAD_INDEX, "index -1");
    start("");
    QUEUE(aclnnInplaceIndexCopy, blank(FLOAT, S(3)), 0, filled(INT32, S(1), V(3)), blank(FLOAT, S(1)));
    FAILS(aclrtSynchronizeStream(stream), BAD_INDEX, "index 3");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(test_number_formats),
        TEST(test_functions_of_one_tensor),
        TEST(test_arithmetic_broadcasts_and_promotes),
        TEST(test_comparisons_and_masks),
        TEST(test_copies_follow_strides),
        TEST(test_reductions),
        TEST(test_sorting_and_its_ties),
        TEST(test_softmax_and_norms),
        TEST(test_indexing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
