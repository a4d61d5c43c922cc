/* The number formats. */
#include "core.h"

#include <math.h>
#include <string.h>

static const struct {
    const char *name;
    int bits;
    bool is_float;
} types[] = {
    [F32] = {"FLOAT", 32, true},
    [F16] = {"FLOAT16", 16, true},
    [I8] = {"INT8", 8, false},
    [I32] = {"INT32", 32, false},
    [U8] = {"UINT8", 8, false},
    [I16] = {"INT16", 16, false},
    [U16] = {"UINT16", 16, false},
    [U32] = {"UINT32", 32, false},
    [I64] = {"INT64", 64, false},
    [U64] = {"UINT64", 64, false},
    [F64] = {"DOUBLE", 64, true},
    [BOOL] = {"BOOL", 8, false},
    [BF16] = {"BF16", 16, true},
    [I4] = {"INT4", 4, false},
    [HIF8] = {"HIFLOAT8", 8, true},
    [F8_E5M2] = {"FLOAT8_E5M2", 8, true},
    [F8_E4M3] = {"FLOAT8_E4M3FN", 8, true},
    [F8_E8M0] = {"FLOAT8_E8M0", 8, true},
    [F6_E3M2] = {"FLOAT6_E3M2", 8, true},
    [F6_E2M3] = {"FLOAT6_E2M3", 8, true},
    [F4_E2M1] = {"FLOAT4_E2M1", 4, true},
    [F4_E1M2] = {"FLOAT4_E1M2", 4, true},
};

int type_bits(enum type type)
{
    return (size_t)type < COUNT(types) ? types[type].bits : 0;
}

const char *type_name(enum type type)
{
    return type_bits(type) ? types[type].name : "an unknown type";
}

bool type_is_float(enum type type)
{
    return type_bits(type) && types[type].is_float;
}

#define INLINE static inline __attribute__((always_inline))

INLINE float from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

INLINE uint32_t to_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

INLINE float power_of_two(int exponent)
{
    return from_bits((uint32_t)(127 + exponent) << 23);
}

/* A float of fewer bits than FP32. Magnitudes are codes without their sign. */
struct small {
    int bits, mantissa, bias;
    uint32_t largest, overflow,
        nan; /* the magnitudes for those three; an infinity lies between two of them */
};
static const struct small f16 = {16, 10, 15, 0x7bff, 0x7c00, 0x7fff};
static const struct small e5m2 = {8, 2, 15, 0x7b, 0x7c, 0x7f};
static const struct small e4m3 = {8, 3, 7, 0x7e, 0x7f, 0x7f};
static const struct small e2m1 = {4, 1, 1, 7, 7, 0};
static const struct small e1m2 = {4, 2, 1, 7, 7, 0};

INLINE float decode_small(struct small f, uint32_t code)
{
    uint32_t sign = code >> (f.bits - 1), magnitude = code & ((1U << (f.bits - 1)) - 1);
    uint32_t subnormal = to_bits((float)(int32_t)magnitude * power_of_two(1 - f.bias - f.mantissa));
    uint32_t normal = (magnitude << (23 - f.mantissa)) + ((uint32_t)(127 - f.bias) << 23);
    uint32_t special = magnitude == f.overflow && f.overflow != f.nan ? 0x7f800000 : 0x7fc00000;
    uint32_t finite = magnitude >> f.mantissa ? normal : subnormal;
    return from_bits((magnitude > f.largest ? special : finite) | sign << 31);
}

INLINE uint32_t drop_bits(uint32_t bits, int n)
{
    return (bits + (1U << (n - 1)) - 1 + ((bits >> n) & 1)) >> n;
}

INLINE uint32_t encode_small(struct small f, float value)
{
    uint32_t sign = to_bits(value) >> 31, bits = to_bits(value) & 0x7fffffff;
    /* Adding this leaves the value, rounded to the subnormals' unit, in the low bits. */
    float aligner = power_of_two(24 - f.bias - f.mantissa);
    uint32_t subnormal = to_bits(from_bits(bits) + aligner) - to_bits(aligner);
    uint32_t normal = drop_bits(bits - ((uint32_t)(127 - f.bias) << 23), 23 - f.mantissa);
    uint32_t magnitude = bits < to_bits(power_of_two(1 - f.bias)) ? subnormal : normal;
    magnitude = magnitude > f.largest ? f.overflow : magnitude;
    return (bits > 0x7f800000 ? f.nan : magnitude) | sign << (f.bits - 1);
}

INLINE uint32_t encode_bf16(float value)
{
    return isnan(value) ? 0x7fff : drop_bits(to_bits(value), 16);
}

INLINE float decode_e8m0(uint32_t code)
{
    return from_bits(code == 0xff ? 0x7fc00000 : code ? code << 23 : 0x00400000);
}

INLINE uint32_t encode_e8m0(float value)
{
    uint32_t bits = to_bits(value) & 0x7fffffff;
    return bits >= 0x7f800000 ? 0xff : bits <= 0x00400000 ? 0 : (bits + 0x00400000) >> 23;
}

INLINE int decode_i4(uint32_t code)
{
    return (int)(code ^ 8) - 8;
}

static int64_t truncated(float value)
{
    return fabsf(value) < 0x1p63F ? (int64_t)value : isnan(value) ? 0 : value > 0 ? INT64_MAX : INT64_MIN;
}

/* Cases of a switch on the type. `x` is the element or the value that is being converted. */
#define DECODE(type, stored, expression)              \
    case type:                                        \
        for (int64_t i = 0; i < n; i++) {             \
            stored x = ((const stored *)elements)[i]; \
            out[i] = (__typeof__(*out))(expression);  \
        }                                             \
        break
#define DECODE_PAIRS(type, decode)                                                          \
    case type:                                                                              \
        for (int64_t i = 0; i < n / 2; i++) {                                               \
            uint32_t pair = ((const uint8_t *)elements)[i];                                 \
            out[2 * i] = (__typeof__(*out))decode(pair & 15);                               \
            out[2 * i + 1] = (__typeof__(*out))decode(pair >> 4);                           \
        }                                                                                   \
        if (n % 2)                                                                          \
            out[n - 1] = (__typeof__(*out))decode(((const uint8_t *)elements)[n / 2] & 15); \
        break
#define ENCODE(type, stored, expression)               \
    case type:                                         \
        for (int64_t i = 0; i < n; i++) {              \
            __typeof__(*values) x = values[i];         \
            ((stored *)out)[i] = (stored)(expression); \
        }                                              \
        break
#define ENCODE_PAIRS(type, expression)                                                 \
    case type:                                                                         \
        for (int64_t i = 0; i < n; i++) {                                              \
            __typeof__(*values) x = values[i];                                         \
            uint8_t *pair = (uint8_t *)out + i / 2, half = (uint8_t)((expression)&15); \
            *pair = i % 2 ? (uint8_t)(*pair | half << 4) : half;                       \
        }                                                                              \
        break

#define DECODE_INTEGERS            \
    DECODE(I8, int8_t, x);         \
    DECODE(U8, uint8_t, x);        \
    DECODE(I16, int16_t, x);       \
    DECODE(U16, uint16_t, x);      \
    DECODE(I32, int32_t, x);       \
    DECODE(U32, uint32_t, x);      \
    DECODE(I64, int64_t, x);       \
    DECODE(U64, uint64_t, x);      \
    DECODE(BOOL, uint8_t, x != 0); \
    DECODE_PAIRS(I4, decode_i4)
#define ENCODE_INTEGERS(whole)     \
    ENCODE(I8, int8_t, whole);     \
    ENCODE(U8, uint8_t, whole);    \
    ENCODE(I16, int16_t, whole);   \
    ENCODE(U16, uint16_t, whole);  \
    ENCODE(I32, int32_t, whole);   \
    ENCODE(U32, uint32_t, whole);  \
    ENCODE(I64, int64_t, whole);   \
    ENCODE(U64, uint64_t, whole);  \
    ENCODE(BOOL, uint8_t, x != 0); \
    ENCODE_PAIRS(I4, whole)
#define DECODE_E2M1(code) decode_small(e2m1, code)
#define DECODE_E1M2(code) decode_small(e1m2, code)

static _Noreturn void cannot_convert(enum type type)
{
    standin_die("it cannot compute with %s", type_name(type));
}

WIDE static void decode(enum type type, const void *restrict elements, int64_t n, float *restrict out)
{
    switch (type) {
        DECODE(F32, float, x);
        DECODE(F64, double, x);
        DECODE(BF16, uint16_t, from_bits((uint32_t)x << 16));
        DECODE(F16, uint16_t, decode_small(f16, x));
        DECODE(F8_E5M2, uint8_t, decode_small(e5m2, x));
        DECODE(F8_E4M3, uint8_t, decode_small(e4m3, x));
        DECODE(F8_E8M0, uint8_t, decode_e8m0(x));
        DECODE_PAIRS(F4_E2M1, DECODE_E2M1);
        DECODE_PAIRS(F4_E1M2, DECODE_E1M2);
        DECODE_INTEGERS;
    default:
        cannot_convert(type);
    }
}

WIDE static void encode(enum type type, const float *restrict values, int64_t n, void *restrict out)
{
    switch (type) {
        ENCODE(F32, float, x);
        ENCODE(F64, double, x);
        ENCODE(BF16, uint16_t, encode_bf16(x));
        ENCODE(F16, uint16_t, encode_small(f16, x));
        ENCODE(F8_E5M2, uint8_t, encode_small(e5m2, x));
        ENCODE(F8_E4M3, uint8_t, encode_small(e4m3, x));
        ENCODE(F8_E8M0, uint8_t, encode_e8m0(x));
        ENCODE_PAIRS(F4_E2M1, encode_small(e2m1, x));
        ENCODE_PAIRS(F4_E1M2, encode_small(e1m2, x));
        ENCODE_INTEGERS(truncated(x));
    default:
        cannot_convert(type);
    }
}

void values_decode(enum type type, const void *elements, int64_t n, float *out)
{
    decode(type, elements, n, out);
}

void values_encode(enum type type, const float *values, int64_t n, void *out)
{
    encode(type, values, n, out);
}

void ints_decode(enum type type, const void *elements, int64_t n, int64_t *out)
{
    switch (type) {
        DECODE_INTEGERS;
    default:
        cannot_convert(type);
    }
}

void ints_encode(enum type type, const int64_t *values, int64_t n, void *out)
{
    switch (type) {
        ENCODE_INTEGERS(x);
    default:
        cannot_convert(type);
    }
}

void values_round(enum type type, float *values, int64_t n)
{
    enum { CHUNK = 512 };
    uint64_t elements[CHUNK];
    for (int64_t i = 0; type != F32 && i < n; i += CHUNK) {
        int64_t length = n - i < CHUNK ? n - i : CHUNK;
        encode(type, values + i, length, elements);
        decode(type, elements, length, values + i);
    }
}
