/* What the tests of the fused operators are written with. They are callers like any other: they declare the
 * vendor's functions themselves, and see nothing of the stand-in's inside. */
#ifndef STANDIN_FUSED_HARNESS_H
#define STANDIN_FUSED_HARNESS_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <math.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

typedef struct aclTensor *T;
typedef struct aclTensorList *TL;
typedef struct aclIntArray *IA;
typedef int64_t i64;

int aclInit(const char *config);
int aclFinalize(void);
const char *aclGetRecentErrMsg(void);
int aclrtSetDevice(int32_t device);
int aclrtResetDevice(int32_t device);
int aclrtCreateStream(void **handle);
int aclrtDestroyStream(void *handle);
int aclrtSynchronizeStream(void *handle);
int aclrtMalloc(void **address, size_t size, int policy);
int aclrtFree(void *address);
int aclrtMemcpy(void *to, size_t room, const void *from, size_t size, int kind);
T aclCreateTensor(const i64 *dims, uint64_t rank, int type, const i64 *strides, i64 offset, int format,
                  const i64 *storage, uint64_t storage_rank, void *address);
TL aclCreateTensorList(const T *items, uint64_t n);
IA aclCreateIntArray(const i64 *items, uint64_t n);
int aclDestroyTensor(T tensor);
int aclDestroyTensorList(TL list);
int aclDestroyIntArray(IA array);

#define OPERATOR(name, ...)                                              \
    int aclnn##name##GetWorkspaceSize(__VA_ARGS__, uint64_t *, void **); \
    int aclnn##name(void *, uint64_t, void *, void *)

enum {
    F32 = 0,
    I8 = 2,
    I32 = 3,
    I64 = 9,
    U64 = 10,
    BOOL = 12,
    BF16 = 27,
    I4 = 29,
    E4M3 = 36,
    E8M0 = 37,
    E2M1 = 40
};
enum { ND = 2, NZ = 29, NZ_16 = 50, NZ_32 = 51 };
enum {
    IS_NULL = 161001,
    INVALID = 161002,
    WRONG_CHIP = 361001,
    UNIMPLEMENTED = 561000,
    TILING = 561002,
    TOO_OLD = 561003,
    EXCEPTION = 507035
};
enum { A2, A3, A950, N_CHIPS };

static const double BF16_ERROR = 1.0 / 256, F32_ERROR = 1e-5;

/* ---- Tensors, which last until their test ends ---- */

struct shape {
    int rank;
    i64 dims[6];
};
#define SHAPE(...) ((struct shape){sizeof((i64[]){__VA_ARGS__}) / sizeof(i64), {__VA_ARGS__}})
#define VALUES(...) ((const double[]){__VA_ARGS__})

static struct record {
    T tensor; /* NULL for a record of something else */
    TL list;
    IA ints;
    void *address, *host;
    int type;
    i64 n; /* elements in the allocation */
    bool owns_address, in_list;
} records[1024];
static int n_records, chip;
static void *stream, *executor;
static uint64_t workspace_size, seed;

static inline struct record *new_record(struct record record)
{
    assert_true(n_records < 1024);
    records[n_records] = record;
    return &records[n_records++];
}

static inline struct record *record_of(T tensor)
{
    int i = 0;
    while (i + 1 < n_records && records[i].tensor != tensor)
        i++;
    return &records[i];
}

static inline double *zeros(i64 n)
{
    return new_record((struct record){.host = calloc(n + 1, sizeof(double))})->host;
}

static inline i64 count(struct shape shape)
{
    i64 n = 1;
    for (int d = 0; d < shape.rank; d++)
        n *= shape.dims[d];
    return n;
}

static inline size_t size_of(int type, i64 n)
{
    int bytes = type == I64 || type == U64 ? 8 : type == F32 || type == I32 ? 4 : type == BF16 ? 2 : 1;
    return type == I4 || type == E2M1 ? n / 2 : n * bytes;
}

/* The small floats are given as their codes, and BF16 is cut short. */
static inline void store(int type, uint8_t *bytes, i64 i, double value)
{
    float single = value;
    i64 whole = type == F32 || type == BF16 ? 0 : (i64)value;
    size_t size = size_of(type, 1);
    if (size == 0)
        bytes[i / 2] |= (whole & 15) << i % 2 * 4;
    else if (type == F32 || type == BF16)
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
    case F32:
    case BF16:
        memcpy((char *)&single + 4 - size_of(type, 1), bytes + size_of(type, i), size_of(type, 1));
        return single;
    case I32:
        return ((const int32_t *)bytes)[i];
    case I64:
        return ((const i64 *)bytes)[i];
    case I4:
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

static inline T describe(T base, i64 offset, struct shape shape, struct shape strides, int format,
                         struct shape storage)
{
    struct record view = *record_of(base);
    view.owns_address = view.in_list = false;
    view.tensor = aclCreateTensor(shape.dims, shape.rank, view.type, strides.dims, offset, format,
                                  storage.dims, storage.rank, view.address);
    assert_non_null(view.tensor);
    return new_record(view)->tensor;
}

static inline T view(T base, i64 offset, struct shape shape, struct shape strides)
{
    return describe(base, offset, shape, strides, ND, SHAPE(record_of(base)->n));
}

static inline struct shape dense_strides(struct shape shape)
{
    struct shape strides = {.rank = shape.rank};
    for (i64 d = shape.rank - 1, step = 1; d >= 0; step *= shape.dims[d--])
        strides.dims[d] = step;
    return strides;
}

static inline T reshaped(T base, struct shape shape)
{
    return view(base, 0, shape, dense_strides(shape));
}

/* Without `values` it holds what fresh device memory holds. */
static inline T tensor(int type, struct shape shape, const double *values)
{
    struct record *r = new_record((struct record){.type = type, .n = count(shape), .owns_address = true});
    size_t size = size_of(type, r->n);
    assert_int_equal(aclrtMalloc(&r->address, size, 0), 0);
    r->tensor = aclCreateTensor(shape.dims, shape.rank, type, dense_strides(shape).dims, 0, ND, shape.dims,
                                shape.rank, r->address);
    assert_non_null(r->tensor);
    if (values) {
        uint8_t *bytes = (uint8_t *)zeros((i64)size / 8);
        for (i64 i = 0; i < r->n; i++)
            /* NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): it loses track of how many there are */
            store(type, bytes, i, values[i]);
        assert_int_equal(aclrtMemcpy(r->address, size, bytes, size, 1), 0);
    }
    return r->tensor;
}

static inline T blank(int type, struct shape shape)
{
    return tensor(type, shape, NULL);
}

static inline T uniform(int type, struct shape shape, double least, double most)
{
    i64 n = count(shape);
    double *values = zeros(n);
    for (i64 i = 0; i < n; i++) {
        seed = seed * 6364136223846793005U + 1442695040888963407U;
        values[i] = least + (most - least) * (double)(seed >> 11) * 0x1p-53;
    }
    return tensor(type, shape, values);
}

static inline T noise(int type, struct shape shape)
{
    return uniform(type, shape, -1, 1);
}

/* All of the allocation behind a tensor, as it is now. */
static inline double *read_all(T t)
{
    const struct record *r = record_of(t);
    size_t size = size_of(r->type, r->n);
    uint8_t *bytes = (uint8_t *)zeros((i64)size / 8);
    assert_int_equal(aclrtMemcpy(bytes, size, r->address, size, 2), 0);
    double *values = zeros(r->n);
    for (i64 i = 0; i < r->n; i++)
        values[i] = load(r->type, bytes, i);
    return values;
}

/* Where NZ keeps element (i, j) of a matrix. */
static inline i64 tiled_at(i64 n_rows, i64 c0, i64 i, i64 j)
{
    return (j / c0 * n_rows + i) * c0 + j % c0;
}

/* A list takes over its tensors, so each may be in one only. */
static inline TL list_of(int n, const T *items)
{
    for (int i = 0; i < n; i++)
        record_of(items[i])->in_list = true;
    return new_record((struct record){.list = aclCreateTensorList(items, n)})->list;
}

static inline TL one(T t)
{
    return t ? list_of(1, &t) : NULL;
}

static inline IA host_ints(struct shape values)
{
    return new_record((struct record){.ints = aclCreateIntArray(values.dims, values.rank)})->ints;
}

/* ---- Calls and checks ---- */

static inline int finish(int status, int (*phase_two)(void *, uint64_t, void *, void *))
{
    if (status)
        return status;
    void *workspace;
    assert_true(workspace_size > 0);
    assert_int_equal(aclrtMalloc(&workspace, workspace_size, 0), 0);
    new_record((struct record){.address = workspace, .owns_address = true});
    assert_int_equal(phase_two(workspace, workspace_size, executor, stream), 0);
    return aclrtSynchronizeStream(stream);
}

/* Both phases and a synchronisation. Gives the first status that is not 0. */
#define CALL(name, ...) \
    finish(aclnn##name##GetWorkspaceSize(__VA_ARGS__, &workspace_size, &executor), aclnn##name)

static inline void check_status(int status, int wanted, const char *words, const char *file, int line)
{
    const char *message = aclGetRecentErrMsg();
    message = message ? message : "";
    if (status != wanted || !strstr(message, words)) {
        print_error("wanted %d and \"%s\", got %d: %s\n", wanted, words, status, message);
        _fail(file, line);
    }
    if (status == EXCEPTION) { /* the stream stays failed */
        aclrtDestroyStream(stream);
        assert_int_equal(aclrtCreateStream(&stream), 0);
    }
}
#define WORKS(call) check_status(call, 0, "", __FILE__, __LINE__)
#define FAILS(call, status, words) check_status(call, status, words, __FILE__, __LINE__)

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
#define HOLDS(t, wanted, error) CLOSE(read_all(t), wanted, record_of(t)->n, error)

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

static inline void open_device(int device)
{
    static const char *const names[] = {"Ascend910B2", "Ascend910_9382", "Ascend950DT_9582"};
    setenv("ASCEND_STANDIN_SOC", names[chip], 1);
    assert_int_equal(aclInit(NULL), 0);
    assert_int_equal(aclrtSetDevice(device), 0);
    assert_int_equal(aclrtCreateStream(&stream), 0);
    seed = 1;
}

static inline int set_up(void **state)
{
    (void)state;
    open_device(0);
    return 0;
}

static inline int tear_down(void **state)
{
    (void)state;
    for (; n_records > 0; n_records--) {
        struct record *r = &records[n_records - 1];
        if (r->list)
            aclDestroyTensorList(r->list);
        if (r->ints)
            aclDestroyIntArray(r->ints);
        if (r->tensor && !r->in_list)
            aclDestroyTensor(r->tensor);
        if (r->owns_address)
            aclrtFree(r->address);
        free(r->host);
    }
    unsetenv("ASCEND_STANDIN_CANN");
    unsetenv("ASCEND_STANDIN_SKEW");
    return aclrtDestroyStream(stream) || aclrtResetDevice(0) || aclFinalize();
}

/* Forgets all tensors. */
static inline void restart_with(const char *variable, const char *value)
{
    assert_int_equal(tear_down(NULL), 0);
    setenv(variable, value, 1);
    open_device(0);
}

#define TEST(name) static void name(void **state __attribute__((unused)))
#define CASE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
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
