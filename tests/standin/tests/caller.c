#include "caller.h"

OPERATOR(aclnnCast, Tensor, int, Tensor);

void *stream;
uint64_t wanted_bytes;
Executor executor;

static int open_id = -1;
static struct made {
    enum { HOST, MEMORY, TENSOR, LISTED_TENSOR, LIST, SCALAR, INTS } kind;
    void *handle, *address;
    int type;
    struct shape shape;
    int64_t n_stored;
} made[4096];
static size_t n_made;

void check_code(int code, int wanted, const char *part, const char *file, int line)
{
    const char *message = code ? aclGetRecentErrMsg() : NULL;
    message = message ? message : "";
    if (code != wanted || (part && !strstr(message, part)))
        fail_msg("%s:%d: got %d (%s), wanted %d (%s)", file, line, code, message, wanted, part ? part : "");
}

void expect_message(const char *part)
{
    FAILS(1, 1, part);
}

void set_variables(const char *variables)
{
    clearenv();
    char *words = strdup(variables);
    for (char *rest = words; rest && *rest;) {
        char *value = strsep(&rest, " "), *name = strsep(&value, "=");
        setenv(name, value ? value : "", 1);
    }
    free(words);
}

void open_device(int device)
{
    OK(aclInit(NULL));
    OK(aclrtSetDevice(open_id = device));
    OK(aclrtCreateStream(&stream));
}

void start(const char *variables)
{
    stop(NULL);
    set_variables(variables);
    open_device(0);
}

int stop(void **state)
{
    (void)state;
    if (open_id >= 0) {
        aclrtSetDevice(open_id);
        aclrtDestroyStreamForce(stream);
        for (; n_made; n_made--) {
            const struct made *m = &made[n_made - 1];
            if (m->kind == HOST)
                free(m->handle);
            else if (m->kind == MEMORY)
                aclrtFree(m->handle);
            else if (m->kind == TENSOR)
                aclDestroyTensor(m->handle);
            else if (m->kind == SCALAR)
                aclDestroyScalar(m->handle);
            else if (m->kind == LIST)
                aclDestroyTensorList(m->handle);
            else if (m->kind == INTS)
                aclDestroyIntArray(m->handle);
        }
        aclrtResetDevice(open_id);
        aclrtResetDevice(open_id);
        aclFinalize();
    }
    open_id = -1;
    aclGetRecentErrMsg();
    return 0;
}

static void *note(struct made m)
{
    OK(m.handle == NULL);
    assert_true(n_made < sizeof made / sizeof *made);
    made[n_made++] = m;
    return m.handle;
}

static struct made *find(Tensor tensor)
{
    size_t i = n_made - 1;
    while (i && made[i].handle != tensor)
        i--;
    return &made[i];
}

int64_t count_of(struct shape shape)
{
    int64_t n = 1;
    for (size_t i = 0; i < shape.rank; i++)
        n *= shape.dims[i];
    return n;
}

int bits_of(int type)
{
    if (type == INT4 || type >= E2M1)
        return 4;
    if (type == FLOAT16 || type == BFLOAT16)
        return 16;
    return type == FLOAT || type == INT32 ? 32 : type == INT64 || type == UINT64 || type == DOUBLE ? 64 : 8;
}

void *host_bytes(size_t size)
{
    return note((struct made){HOST, .handle = calloc(size + 1, 1)});
}

void *device_bytes(size_t size, const void *contents)
{
    void *address;
    OK(aclrtMalloc(&address, size ? size : 1, 0));
    if (contents)
        OK(aclrtMemcpy(address, size, contents, size, TO_DEVICE));
    return note((struct made){MEMORY, .handle = address});
}

Tensor raw(int type, struct shape shape, const void *contents)
{
    void *address = device_bytes((size_t)(count_of(shape) * bits_of(type) + 7) / 8, contents);
    Tensor t =
        aclCreateTensor(shape.dims, shape.rank, type, NULL, 0, FORMAT_ND, shape.dims, shape.rank, address);
    return note((struct made){TENSOR, t, address, type, shape, count_of(shape)});
}

Tensor blank(int type, struct shape shape)
{
    return raw(type, shape, NULL);
}

Tensor floats(struct shape shape, struct values values)
{
    assert_int_equal(values.n, count_of(shape));
    return raw(FLOAT, shape, values.items);
}

Tensor filled(int type, struct shape shape, struct values values)
{
    Tensor t = blank(type, shape);
    RUN(aclnnCast, floats(shape, values), type, t);
    return t;
}

Tensor view(Tensor base, struct shape shape, struct shape strides, int64_t offset)
{
    struct made m = *find(base);
    m.kind = TENSOR;
    m.shape = shape;
    m.handle = aclCreateTensor(shape.dims, shape.rank, m.type, strides.dims, offset, FORMAT_ND, &m.n_stored,
                               1, m.address);
    return note(m);
}

Tensor tiled(int type, struct shape shape, struct shape strides, int format, struct shape storage,
             void *address)
{
    Tensor t = aclCreateTensor(shape.dims, shape.rank, type, strides.dims, 0, format, storage.dims,
                               storage.rank, address);
    return note((struct made){TENSOR, t, address, type, shape, count_of(storage)});
}

void *address_of(Tensor tensor)
{
    return find(tensor)->address;
}

int type_of(Tensor tensor)
{
    return find(tensor)->type;
}

int64_t n_stored(Tensor tensor)
{
    return find(tensor)->n_stored;
}

List list_of(size_t n, const Tensor *items)
{
    for (size_t i = 0; i < n; i++)
        find(items[i])->kind = LISTED_TENSOR;
    return note((struct made){LIST, .handle = aclCreateTensorList(items, n)});
}

Scalar real(double value)
{
    return note((struct made){SCALAR, .handle = aclCreateScalar(&value, DOUBLE)});
}

Scalar whole(int64_t value)
{
    return note((struct made){SCALAR, .handle = aclCreateScalar(&value, INT64)});
}

Ints ints(struct shape values)
{
    return note((struct made){INTS, .handle = aclCreateIntArray(values.dims, values.rank)});
}

int launch(int phase_two(void *, uint64_t, Executor, void *))
{
    return phase_two(wanted_bytes ? device_bytes(wanted_bytes, NULL) : NULL, wanted_bytes, executor, stream);
}

void read_floats(Tensor tensor, float *out)
{
    struct shape shape = find(tensor)->shape;
    Tensor wide = blank(FLOAT, shape);
    RUN(aclnnCast, tensor, FLOAT, wide);
    size_t size = (size_t)count_of(shape) * sizeof *out;
    OK(aclrtMemcpy(out, size, address_of(wide), size, TO_HOST));
}

void expect_near(Tensor tensor, struct values values, double tolerance)
{
    assert_int_equal(values.n, count_of(find(tensor)->shape));
    float *got = test_calloc(values.n + 1, sizeof *got);
    read_floats(tensor, got);
    for (size_t i = 0; i < values.n; i++) {
        float wanted = values.items[i];
        if (!(got[i] == wanted || fabsf(got[i] - wanted) <= tolerance || (isnan(got[i]) && isnan(wanted))))
            fail_msg("element %zu is %.9g, not %.9g", i, got[i], wanted);
    }
    test_free(got);
}

void expect(Tensor tensor, struct values values)
{
    expect_near(tensor, values, 0);
}

void expect_bytes(const void *address, const void *bytes, size_t size)
{
    void *got = test_malloc(size);
    OK(aclrtMemcpy(got, size, address, size, TO_HOST));
    assert_memory_equal(got, bytes, size);
    test_free(got);
}
