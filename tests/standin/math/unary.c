/* libopapi_math.so: functions of one tensor. */
#include "core/basic.h"

#include <math.h>

#define SIGNED (FLOATS | ONLY(I8) | INDICES)

static int64_t negated(int64_t x)
{
    return (int64_t)(0 - (uint64_t)x);
}

static int64_t magnitude(int64_t x)
{
    return x < 0 ? negated(x) : x;
}

static int64_t unchanged(int64_t x)
{
    return x;
}

UNARY(aclnnTanh, tanhf(x[i]), .in = NUMBERS_AND_BOOL, .out = FLOATS)
UNARY(aclnnExp, expf(x[i]), .in = FLOATS | ONLY(I64) | ONLY(BOOL), .out = FLOATS)
UNARY(aclnnLog, logf(x[i]), .in = NUMBERS_AND_BOOL, .out = FLOATS, .least_rank = 1, .dense_out = true)
UNARY(aclnnSqrt, sqrtf(x[i]), .in = NUMBERS_AND_BOOL, .out = FLOATS)
UNARY(aclnnRsqrt, 1 / sqrtf(x[i]), .in = NUMBERS_AND_BOOL, .out = FLOATS)
UNARY(aclnnReciprocal, 1 / x[i], .in = NUMBERS_AND_BOOL, .out = FLOATS)
UNARY(aclnnSin, sinf(x[i]), .in = NUMBERS_AND_BOOL, .out = FLOATS)
UNARY(aclnnCos, cosf(x[i]), .in = NUMBERS_AND_BOOL, .out = FLOATS, .not_on_950 = true)
UNARY(aclnnNeg, -x[i], .in = SIGNED, .out = SIGNED, .integer = negated)
/* Ties go to the even number, and there is no -0. */
UNARY(aclnnRound, rintf(x[i]) + 0.0F, .in = FLOATS | INDICES, .integer = unchanged)
UNARY(aclnnAbs, fabsf(x[i]), .in = NUMBERS_AND_BOOL, .integer = magnitude)
