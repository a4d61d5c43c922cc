/* What the tests of the fused operators add to caller.h. They work out their answers in double, so they pack
 * and unpack values themselves; and they run on every chip. */
#ifndef STANDIN_FUSED_HARNESS_H
#define STANDIN_FUSED_HARNESS_H

#include "caller.h"

#include <stdio.h>

typedef int64_t i64;

enum { TILING = 561002, TOO_OLD = 561003 };
enum { CHIP_A2, CHIP_A3, CHIP_950, N_CHIPS };

static const double BF16_ERROR = 1.0 / 256, F32_ERROR = 1e-5;

static int chip;
static uint64_t seed;

/* ---- Tensors ---- */

#define VALUES(...) ((const double[]){__VA_ARGS__})

static inline double *zeros(i64 n)
{
    return host_bytes(n * sizeof(double));
}

static inline size_t size_of(int type, i64 n)
{
    return n * bits_of(type) / 8;
}

/* The small floats are given as their codes, and BF16 is cut short. */
static inline void store(int type, uint8_t *bytes, i64 i, double value)
{
    float single = value;
    i64 whole = type == FLOAT || type == BFLOAT16 ? 0 : (i64)value;
    size_t size = size_of(type, 1);
    if (size == 0)
        bytes[i / 2] |= (whole & 15) << i % 2 * 4;
    else if (type == FLOAT || type == BFLOAT16)
        memcpy(bytes + i * size, (char *)&single + 4 - size, size);
    else
        memcpy(bytes + i * size, &whole, size);
}

static inline double load(int type, const uint8_t *bytes, i64 i)
{
    static const double e2m1[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
    int code = size_of(type, 1) ? bytes[i] : bytes[i / 2] >> i % 2 * 4 & 15;
    float single = 0;
    switch (type) {
    case FLOAT:
    case BFLOAT16:
        memcpy((char *)&single + 4 - size_of(type, 1), bytes + size_of(type, i), size_of(type, 1));
        return single;
    case INT32:
        return ((const int32_t *)bytes)[i];
    case INT64:
        return ((const i64 *)bytes)[i];
    case INT4:
        return code < 8 ? code : code - 16;
    case E2M1:
        return code < 8 ? e2m1[code] : -e2m1[code - 8];
    case E8M0:
        return code == 255 ? NAN : ldexp(1, code - 127);
    case E4M3:
        single = code & 0x78 ? ldexp(8 + (code & 7), (code >> 3 & 15) - 10) : ldexp(code & 7, -9);
        return (code & 127) == 127 ? NAN : code < 128 ? single : -single;
    default:
        return code < 128 ? code : code - 256;
    }
}

static inline Tensor reshaped(Tensor base, struct shape shape)
{
    struct shape strides = {.rank = shape.rank};
    for (i64 d = (i64)shape.rank - 1, step = 1; d >= 0; step *= shape.dims[d--])
        strides.dims[d] = step;
    return view(base, shape, strides, 0);
}

static inline Tensor tensor(int type, struct shape shape, const double *values)
{
    i64 n = count_of(shape);
    uint8_t *bytes = host_bytes(size_of(type, n));
    for (i64 i = 0; i < n; i++)
        /* NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): it loses track of how many there are */
        store(type, bytes, i, values[i]);
    return raw(type, shape, bytes);
}

static inline Tensor uniform(int type, struct shape shape, double least, double most)
{
    i64 n = count_of(shape);
    double *values = zeros(n);
    for (i64 i = 0; i < n; i++) {
        seed = seed * 6364136223846793005U + 1442695040888963407U;
        values[i] = least + (most - least) * (double)(seed >> 11) * 0x1p-53;
    }
    return tensor(type, shape, values);
}

static inline Tensor noise(int type, struct shape shape)
{
    return uniform(type, shape, -1, 1);
}

/* All of the allocation behind a tensor, as it is now. */
static inline double *read_all(Tensor t)
{
    size_t size = size_of(type_of(t), n_stored(t));
    uint8_t *bytes = host_bytes(size);
    OK(aclrtMemcpy(bytes, size, address_of(t), size, TO_HOST));
    double *values = zeros(n_stored(t));
    int type = type_of(t);
    for (i64 i = 0, n = n_stored(t); i < n; i++)
        values[i] = load(type, bytes, i);
    return values;
}

/* Where NZ keeps element (i, j) of a matrix. */
static inline i64 tiled_at(i64 n_rows, i64 c0, i64 i, i64 j)
{
    return (j / c0 * n_rows + i) * c0 + j % c0;
}

static inline List one(Tensor t)
{
    return t ? list_of(1, &t) : NULL;
}

/* ---- Calls and checks ---- */

static inline int finish(int status, int phase_two(void *, uint64_t, Executor, void *))
{
    if (status)
        return status;
    assert_true(wanted_bytes > 0);
    OK(launch(phase_two));
    status = aclrtSynchronizeStream(stream);
    if (status == BAD_INDEX) { /* the stream stays failed */
        aclrtDestroyStreamForce(stream);
        OK(aclrtCreateStream(&stream));
    }
    return status;
}

/* Both phases and a synchronisation. Gives the first status that is not 0. */
#define CALL(name, ...) finish(PREPARE(name, __VA_ARGS__), name)

/* Makes `call` with a copy of the arguments `c` in which `change` has been made. */
#define FAILS_WITH(call, c, change, status, words) \
    do {                                           \
        __typeof__(c) changed = (c);               \
        changed.change;                            \
        FAILS(call(changed), status, words);       \
    } while (0)

/* NaN has to be matched by NaN. The error is relative to the largest wanted value. */
static inline void check_close(const double *got, const double *wanted, i64 n, double error, const char *file,
                               int line)
{
    double largest = 0;
    for (i64 i = 0; i < n; i++)
        /* NOLINTNEXTLINE(clang-analyzer-core.*): it loses track of how many there are */
        largest = isfinite(wanted[i]) ? fmax(largest, fabs(wanted[i])) : largest;
    for (i64 i = 0; i < n; i++)
        if (isnan(wanted[i]) ? !isnan(got[i])
                             : got[i] != wanted[i] && !(fabs(got[i] - wanted[i]) <= error * largest)) {
            print_error("element %lld is %g, not %g\n", (long long)i, got[i], wanted[i]);
            _fail(file, line);
        }
}
#define CLOSE(got, wanted, n, error) check_close(got, wanted, n, error, __FILE__, __LINE__)
#define HOLDS(t, wanted, error) CLOSE(read_all(t), wanted, n_stored(t), error)

static inline double dot(const double *a, const double *b, i64 n)
{
    double sum = 0;
    for (i64 i = 0; i < n; i++)
        sum += a[i] * b[i];
    return sum;
}

static inline double logistic(double x)
{
    return 1 / (1 + exp(-x));
}

static inline double *nans(i64 n)
{
    double *values = zeros(n);
    for (i64 i = 0; i < n; i++)
        values[i] = NAN;
    return values;
}

/* ---- Fixtures ---- */

/* `variables` is as for start(). */
static inline void start_chip(int device, const char *variables)
{
    static const char *const names[] = {A2, "ASCEND_STANDIN_SOC=Ascend910_9382", A5};
    char all[256];
    snprintf(all, sizeof all, "%s %s", names[chip], variables);
    stop(NULL);
    set_variables(all);
    open_device(device);
    seed = 1;
}

static inline int set_up(void **state)
{
    (void)state;
    start_chip(0, "");
    return 0;
}

#define DEFINE_TEST(name) static void name(void **state __attribute__((unused)))
#define CASE(name) cmocka_unit_test_setup_teardown(name, set_up, stop)
#define ON_EACH_CHIP(...)                                          \
    int main(void)                                                 \
    {                                                              \
        const struct CMUnitTest tests[] = {__VA_ARGS__};           \
        int n_failed = 0;                                          \
        for (chip = 0; chip < N_CHIPS; chip++)                     \
            n_failed += cmocka_run_group_tests(tests, NULL, NULL); \
        return n_failed != 0;                                      \
    }

#endif
