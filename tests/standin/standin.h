/* What an operator of the Ascend stand-in is written with. It includes nothing of the product.
 *
 *     struct twice { const struct tensor *x, *y; };
 *
 *     static bool run_twice(struct op *op, const void *arguments)
 *     {
 *         const struct twice *a = arguments;
 *         float *values = tensor_floats_copy(op, a->x);
 *         ...
 *         tensor_write(a->y, values);
 *         return true;
 *     }
 *
 *     EXPORT int aclnnTwiceGetWorkspaceSize(const struct tensor *x, struct tensor *y, PHASE_ONE_RESULTS)
 *     {
 *         struct op *op = op_begin("aclnnTwice", run_twice, sizeof(struct twice));
 *         struct twice *a = op_arguments(op);
 *         a->x = op_input(op, "x", x, FLOATS);
 *         a->y = op_output(op, "y", y, ONLY(a->x->type));
 *         op_same_shape(op, a->y, a->x);
 *         return op_finish(op, workspace_size, executor);
 *     }
 *     PHASE_TWO(aclnnTwice)
 *
 * The first refusal sticks and op_finish reports it, so the checks of phase one need no branches. */
#ifndef STANDIN_H
#define STANDIN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))
#define PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))
#define COUNT(array) (sizeof(array) / sizeof *(array))
/* For a function whose loops should use wide vectors where the processor has them. */
#if defined(__x86_64__) && !defined(__clang__)
#define WIDE __attribute__((target_clones("arch=x86-64-v3", "default")))
#else
#define WIDE
#endif

#pragma GCC visibility push(default)

/* ---- The vendor's numbers ---- */

enum type {
    F32 = 0,
    F16 = 1,
    I8 = 2,
    I32 = 3,
    U8 = 4,
    I16 = 6,
    U16 = 7,
    U32 = 8,
    I64 = 9,
    U64 = 10,
    F64 = 11,
    BOOL = 12,
    BF16 = 27,
    I4 = 29,
    HIF8 = 34, /* can be described and copied, but not computed with; likewise F6_* */
    F8_E5M2 = 35,
    F8_E4M3 = 36,
    F8_E8M0 = 37,
    F6_E3M2 = 38,
    F6_E2M3 = 39,
    F4_E2M1 = 40,
    F4_E1M2 = 41,
};

/* Sets of types. */
#define ONLY(type) (UINT64_C(1) << (type))
#define HALVES (ONLY(F16) | ONLY(BF16))
#define FLOATS (ONLY(F32) | HALVES)
#define INDICES (ONLY(I32) | ONLY(I64))
#define FP8 (ONLY(F8_E5M2) | ONLY(F8_E4M3))
#define FP4 (ONLY(F4_E2M1) | ONLY(F4_E1M2))

enum format { NCHW = 0, NHWC = 1, ND = 2, NZ = 29, NCL = 47, NZ_16 = 50, NZ_32, NZ_2, NZ_4, NZ_8 };

enum {
    ERR_NULL = 161001,
    ERR_INVALID = 161002,
    ERR_RUNTIME = 361001,
    ERR_INNER = 561000,
    ERR_TILING = 561002,
    ERR_NO_KERNEL = 561003,
};

/* ---- The chip ---- */

enum chip { CHIP_A2 = 1, CHIP_A3 = 2, CHIP_950 = 4 };
enum chip standin_chip(void);
bool standin_cann_at_least(int major, int minor);

/* ---- Values ---- */

int type_bits(enum type type); /* 0 if there is no such type */
const char *type_name(enum type type);
bool type_is_float(enum type type);
/* Between floats and n dense elements in host memory. Floats round to the nearest, ties to even; FP8 E4M3
 * overflows to NaN, and FP4 saturates. Integers truncate. Of two 4-bit elements the first is the low half. */
void values_decode(enum type type, const void *elements, int64_t n, float *out);
void values_encode(enum type type, const float *values, int64_t n, void *out);
void values_round(enum type type, float *values, int64_t n); /* to what `type` can hold */

/* ---- Descriptors ---- */

enum { MAX_RANK = 8 };

/* An aclTensor, or a view that was made of one. An NZ tensor has its logical dims and strides, as its caller
 * gave them, and everything below that takes a tensor finds the elements in their tiles. */
struct tensor {
    enum type type;
    enum format format;
    int rank, storage_rank;
    int64_t dims[MAX_RANK], strides[MAX_RANK], storage_dims[MAX_RANK];
    int64_t offset;                     /* in elements */
    int64_t nz_rows, nz_columns, nz_c0; /* the stored matrix and its tiles' width; 0 unless NZ */
    void *address;                      /* on the device: faults when touched */
    unsigned char *memory;              /* what stands behind the address, while a kernel runs */
    const char *name;                   /* of the argument, in an executor's copy */
};

struct tensor_list { /* aclTensorList */
    size_t n;
    const struct tensor **items;
};

struct int_array { /* aclIntArray */
    size_t n;
    const int64_t *items;
};

struct scalar { /* aclScalar */
    enum type type;
    double real;
    int64_t integer;
};

int64_t tensor_count(const struct tensor *t);
int64_t tensor_bytes(const struct tensor *t);        /* of its elements, were they dense */
int64_t tensor_dim(const struct tensor *t, int dim); /* -1 is the last; 1 if there is no such dim */
bool tensor_is_dense(const struct tensor *t);        /* row-major strides, in any format */
bool tensor_is_transposed(const struct tensor *t);   /* dense once the last two dims are swapped */
bool tensor_is_nz(const struct tensor *t);

/* Views. A negative `dim` counts from the end. Indices are asserted: check what came from the device first.
 */
struct tensor tensor_select(const struct tensor *t, int dim, int64_t index); /* drops the dim */
struct tensor tensor_narrow(const struct tensor *t, int dim, int64_t start, int64_t n);
struct tensor tensor_swap(const struct tensor *t, int dim_a, int dim_b);
struct tensor tensor_reshape(const struct tensor *t, int rank, const int64_t *dims); /* of a dense tensor */
struct tensor tensor_broadcast(const struct tensor *t, int rank, const int64_t *dims);
/* A dense view of host memory, such as scratch. */
struct tensor tensor_of(void *memory, enum type type, int rank, const int64_t *dims);
#define DIMS(...) (int)COUNT(((const int64_t[]){__VA_ARGS__})), ((const int64_t[]){__VA_ARGS__})

/* ---- Elements: in kernels only. Whole tensors go in row-major order of their dims. ---- */

struct op;

void tensor_read(const struct tensor *t, float *out);
void tensor_write(const struct tensor *t, const float *values); /* rounds to the tensor's type */
void tensor_read_ints(const struct tensor *t, int64_t *out);    /* exact for integer types */
void tensor_write_ints(const struct tensor *t, const int64_t *values);
void tensor_copy(const struct tensor *to, const struct tensor *from); /* equal dims; converts the type */
void tensor_fill(const struct tensor *t, double value);
const float *tensor_floats(struct op *op, const struct tensor *t); /* in scratch, or in place if dense F32 */
float *tensor_floats_copy(struct op *op, const struct tensor *t);  /* in scratch */
int64_t *tensor_ints(struct op *op, const struct tensor *t);       /* in scratch */
/* n elements, `step` apart, from the one at `at`, which is the sum of indices times strides. */
void tensor_read_run(const struct tensor *t, int64_t at, int64_t step, int64_t n, float *out);
void tensor_write_run(const struct tensor *t, int64_t at, int64_t step, int64_t n, const float *values);
void *tensor_data(const struct tensor *t); /* the first element of an ND tensor */

/* c [m, n] = a [m, k] b [k, n], with a and c dense. Element (i, j) of b is b[i * k_step + j * n_step], and
 * one of the steps is 1. */
void matrix_product(const float *a, const float *b, int64_t k_step, int64_t n_step, float *c, int64_t m,
                    int64_t n, int64_t k);
/* The same for a tensor b [k, n] of any type, strides and format. */
void tensor_product(const float *a, const struct tensor *b, float *c, int64_t m);

/* ---- Phase one ---- */

/* Runs at a synchronisation, perhaps many times. Returns true, or what op_fault returns. */
typedef bool kernel(struct op *op, const void *arguments);

#define PHASE_ONE_RESULTS uint64_t *workspace_size, struct op **executor
#define PHASE_TWO(name)                                                                          \
    EXPORT int name(void *workspace, uint64_t workspace_size, struct op *executor, void *stream) \
    {                                                                                            \
        return op_launch(#name, workspace, workspace_size, executor, stream);                    \
    }

struct op *op_begin(const char *name, kernel *run, size_t arguments_size); /* name: a literal */
void *op_arguments(struct op *op);                                         /* zeroed */
int op_finish(struct op *op, PHASE_ONE_RESULTS);
int op_launch(const char *name, void *workspace, uint64_t workspace_size, struct op *executor, void *stream);
/* For a call that makes the same checks but no executor. */
struct op *op_begin_query(const char *name);
int op_end_query(struct op *op);

/* Declare every tensor argument, absent ones too, in the order of the prototype: that numbers them for
 * aclSetInputTensorAddr and aclSetOutputTensorAddr. Each returns the executor's own copy. They refuse a type
 * outside `types`, and a NULL, for which they return a tensor of rank 0 whose dims all read 1.
 * op_finish refuses an output that overlaps itself or another argument. */
enum role {
    INPUT = 1,
    OUTPUT = 2,
    IN_PLACE = INPUT | OUTPUT,
    OPTIONAL = 4, /* NULL gives NULL */
    DENSE = 8,    /* strided views are refused */
    MAY_BE_NZ = 16,
    MUST_BE_NZ = 32,
    MAY_ALIAS = 64, /* an output that may be exactly the same view as another argument */
    NOT_EMPTY = 128,
    NO_COPY = 256, /* the kernel follows its strides, so they ask for no workspace */
};
const struct tensor *op_tensor(struct op *op, const char *name, const struct tensor *t, uint64_t types,
                               unsigned role);
const struct tensor *op_input(struct op *op, const char *name, const struct tensor *t, uint64_t types);
const struct tensor *op_optional(struct op *op, const char *name, const struct tensor *t, uint64_t types);
const struct tensor *op_output(struct op *op, const char *name, const struct tensor *t, uint64_t types);
/* An absent list or array has n == 0. A required list always has an items[0], even when it is refused. */
struct tensor_list op_list(struct op *op, const char *name, const struct tensor_list *list, uint64_t types,
                           unsigned role);
struct int_array op_ints(struct op *op, const char *name, const struct int_array *array, unsigned role);
struct scalar op_scalar(struct op *op, const char *name, const struct scalar *scalar);

/* Checks. Each returns whether nothing has been refused so far, and passes a NULL tensor. */
bool op_ok(const struct op *op);
bool op_refuse(struct op *op, int code, const char *format, ...) PRINTF(3);
bool op_require(struct op *op, bool holds, const char *format, ...) PRINTF(3); /* or ERR_INVALID */
bool op_chips(struct op *op, unsigned chips);                                  /* or ERR_RUNTIME */
bool op_since(struct op *op, int major, int minor);                            /* or ERR_NO_KERNEL */
bool op_rank(struct op *op, const struct tensor *t, int least, int most);
bool op_shape(struct op *op, const struct tensor *t, int rank, const int64_t *dims); /* -1: any; see DIMS */
bool op_same_shape(struct op *op, const struct tensor *t, const struct tensor *like);
/* Asks for more workspace. Strided arguments ask for their own. Kernels never use it: it is scribbled on. */
void op_workspace(struct op *op, int64_t bytes);

/* ---- In a kernel ---- */

void *op_scratch(struct op *op, size_t bytes); /* not zeroed; freed when the kernel returns */
/* A device exception: the synchronisation reports it, and the stream stays failed. Returns false. */
bool op_fault(struct op *op, const char *format, ...) PRINTF(2);
/* Whether a test asked for wrong values. Float outputs are spoiled for every operator after it has run; one
 * that has only integer outputs must spoil them itself. */
bool op_is_skewed(const struct op *op);

/* ---- Communicators ---- */

struct comm;

/* Phase one: the communicator that HcclGetCommName calls `name`, or NULL and a refusal. From then on HCCL's
 * own collectives refuse it, and it is refused here if they have used it. */
struct comm *op_comm(struct op *op, const char *name);
int comm_size(const struct comm *comm);
int comm_rank(const struct comm *comm);
int64_t comm_buffer_bytes(const struct comm *comm); /* HCCL_BUFFSIZE when it was made */

struct parcel {
    const void *data;
    size_t size;
};
/* In a kernel: sends sent[r] to each rank r, this one included, and sleeps until received[r], in scratch, has
 * come from each. All must be in the same operator with the same `terms`, a short text of what has to agree.
 * Returns false, with the fault recorded, if they are not, or a peer is dead or late. */
bool op_exchange(struct op *op, struct comm *comm, const char *terms, const struct parcel *sent,
                 struct parcel *received);

#pragma GCC visibility pop
#endif
