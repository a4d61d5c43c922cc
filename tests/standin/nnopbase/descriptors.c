/* libnnopbase.so: descriptors, and what can be done to an executor. */
#include "core/core.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { ALIGNMENT = 32, NZ_ROWS = 16, ERR_INNER_NULL = 561103 };

static bool check_address(const struct tensor *t, void *address)
{
    if (!address || !tensor_count(t))
        return true;
    if ((uintptr_t)address % ALIGNMENT)
        return REFUSE(false, "the address %p is not 32-byte aligned; reach a slice through the offset",
                      address);
    int owner = memory_owner(address);
    if (owner < 0)
        return REFUSE(false, "the address %p is not live device memory", address);
    if (!memory_reach(address, (size_t)tensor_storage_bytes(t), owner))
        return REFUSE(false, "the storage's %" PRId64 " bytes run past the end of the allocation",
                      tensor_storage_bytes(t));
    return true;
}

/* Copies sizes, and keeps them small enough that no product or span of them overflows. */
static bool take_sizes(int64_t *to, const int64_t *sizes, int n, const char *name, bool multiply)
{
    double total = 1;
    for (int i = 0; i < n; i++) {
        if (sizes[i] < 0)
            return REFUSE(false, "%s[%d] is negative", name, i);
        to[i] = sizes[i];
        total = multiply ? total * (double)(sizes[i] ? sizes[i] : 1) : (double)sizes[i];
        if (total > 0x1p48)
            return REFUSE(false, "%s[%d] is too large", name, i);
    }
    return true;
}

static bool describe_nz(struct tensor *t)
{
    static const int64_t fixed_c0[] = {16, 32, 2, 4, 8}; /* from NZ_16 on */
    if (t->rank < 2 || t->storage_rank < 4 || !tensor_count(t) ||
        !(tensor_is_dense(t) || tensor_is_transposed(t)))
        return REFUSE(false,
                      "an NZ tensor needs a dense or transposed view of whole matrices, and 4 storage dims");
    const int64_t *tiles = t->storage_dims + t->storage_rank - 4;
    int64_t c0 = tiles[3], rows = tensor_dim(t, -2), columns = tensor_dim(t, -1);
    if (!tensor_is_dense(t) || (t->strides[t->rank - 1] != 1 && t->strides[t->rank - 2] == 1)) {
        rows = tensor_dim(t, -1);
        columns = tensor_dim(t, -2);
    }
    if (t->format == NZ ? c0 != 8 && c0 != 16 && c0 != 32 && c0 != 64 : c0 != fixed_c0[t->format - NZ_16])
        return REFUSE(false, "format %d does not have tiles %" PRId64 " wide", t->format, c0);
    if (tiles[0] != (columns + c0 - 1) / c0 || tiles[1] != (rows + NZ_ROWS - 1) / NZ_ROWS ||
        tiles[2] != NZ_ROWS)
        return REFUSE(false,
                      "the storage dims must end in ceil(%" PRId64 " / C0), ceil(%" PRId64 " / 16), 16, C0",
                      columns, rows);
    int64_t padded = tiles[0] * tiles[1] * NZ_ROWS * c0;
    int64_t n_stored = tensor_storage_bytes(t) * 8 / type_bits(t->type) / padded;
    if (t->offset % padded || t->offset / padded + tensor_count(t) / (rows * columns) > n_stored)
        return REFUSE(false, "the view must be whole matrices inside the storage");
    t->offset = t->offset / padded * rows * columns;
    t->nz_rows = rows;
    t->nz_columns = columns;
    t->nz_c0 = c0;
    return true;
}

static bool describe_nd(const struct tensor *t)
{
    if (t->format != ND && t->format != NCHW && t->format != NHWC && t->format != NCL)
        return REFUSE(false, "there is no format %d", t->format);
    double last = (double)t->offset, stored = 1;
    for (int i = 0; i < t->rank; i++)
        last += (double)(t->dims[i] - 1) * (double)t->strides[i];
    for (int i = 0; i < t->storage_rank; i++)
        stored *= (double)t->storage_dims[i];
    if (tensor_count(t) && last >= stored)
        return REFUSE(false, "the view reaches element %.0f, and the storage dims hold %.0f", last, stored);
    return true;
}

EXPORT struct tensor *aclCreateTensor(const int64_t *dims, uint64_t rank, enum type type,
                                      const int64_t *strides, int64_t offset, enum format format,
                                      const int64_t *storage_dims, uint64_t storage_rank, void *address)
{
    ENTER_OR_NULL(NEEDS_NOTHING);
    if (rank > MAX_RANK || storage_rank > MAX_RANK || (rank && !dims) || (storage_rank && !storage_dims))
        return REFUSE(NULL, "the dims are NULL, or more than %d", MAX_RANK);
    if (!type_bits(type))
        return REFUSE(NULL, "there is no data type %d", type);
    if (offset < 0)
        return REFUSE(NULL, "the offset is negative");
    int64_t taken[MAX_RANK];
    if (!take_sizes(taken, dims, (int)rank, "viewDims", true))
        return NULL;
    struct tensor t = tensor_of(NULL, type, (int)rank, taken);
    t.format = format;
    t.offset = offset;
    t.storage_rank = (int)storage_rank;
    t.address = address;
    bool is_nz = format == NZ || (format >= NZ_16 && format <= NZ_8);
    if ((strides && !take_sizes(t.strides, strides, t.rank, "stride", false)) ||
        !take_sizes(t.storage_dims, storage_dims, t.storage_rank, "storageDims", true) ||
        !(is_nz ? describe_nz(&t) : describe_nd(&t)) || !check_address(&t, address))
        return NULL;
    struct tensor *descriptor = object_new(TENSOR, sizeof t, NULL);
    *descriptor = t;
    return descriptor;
}

EXPORT struct scalar *aclCreateScalar(const void *value, enum type type)
{
    ENTER_OR_NULL(NEEDS_NOTHING);
    if (!value || type_bits(type) < 8 || type > BF16)
        return REFUSE(NULL, "the value is NULL, or a scalar cannot be of type %d", type);
    struct scalar *scalar = object_new(SCALAR, sizeof *scalar, NULL);
    scalar->type = type;
    if (!type_is_float(type)) {
        ints_decode(type, value, 1, &scalar->integer);
        scalar->real = (double)scalar->integer;
        return scalar;
    }
    float single;
    values_decode(type, value, 1, &single);
    values_encode(I64, &single, 1, &scalar->integer);
    scalar->real = type == F64 ? *(const double *)value : single;
    return scalar;
}

static void *copy_of(const void *items, size_t bytes)
{
    void *copy = standin_alloc(bytes);
    return bytes ? memcpy(copy, items, bytes) : copy;
}

static void clear_array(void *object)
{
    free((void *)((struct int_array *)object)->items);
}

EXPORT struct int_array *aclCreateIntArray(const int64_t *items, uint64_t n)
{
    ENTER_OR_NULL(NEEDS_NOTHING);
    if (n && !items)
        return REFUSE(NULL, "value is NULL");
    struct int_array *array = object_new(INT_ARRAY, sizeof *array, clear_array);
    *array = (struct int_array){n, copy_of(items, n * sizeof *items)};
    return array;
}

static void clear_list(void *object)
{
    const struct tensor_list *list = object;
    for (size_t i = 0; i < list->n; i++)
        object_drop(list->items[i]);
    free(list->items);
}

EXPORT struct tensor_list *aclCreateTensorList(const struct tensor *const *items, uint64_t n)
{
    ENTER_OR_NULL(NEEDS_NOTHING);
    for (size_t i = 0; i < n; i++)
        if (!items || !object_is(items[i], TENSOR))
            return REFUSE(NULL, "member %zu is NULL or destroyed", i);
    struct tensor_list *list = object_new(TENSOR_LIST, sizeof *list, clear_list);
    *list = (struct tensor_list){n, copy_of(items, n * sizeof(void *))};
    for (size_t i = 0; i < n; i++)
        object_hold(items[i]);
    return list;
}

static int destroy(const void *object, enum kind kind)
{
    if (object && !object_is(object, kind))
        return REFUSE(ERR_INVALID, "it has been destroyed already, or is of another kind");
    if (object)
        object_retire(object);
    return 0;
}

EXPORT int aclDestroyTensor(const struct tensor *tensor)
{
    ENTER(NEEDS_NOTHING);
    return destroy(tensor, TENSOR);
}

EXPORT int aclDestroyScalar(const struct scalar *scalar)
{
    ENTER(NEEDS_NOTHING);
    return destroy(scalar, SCALAR);
}

EXPORT int aclDestroyIntArray(const struct int_array *array)
{
    ENTER(NEEDS_NOTHING);
    return destroy(array, INT_ARRAY);
}

EXPORT int aclDestroyTensorList(const struct tensor_list *list)
{
    ENTER(NEEDS_NOTHING);
    int refused = 0;
    for (size_t i = 0; object_is(list, TENSOR_LIST) && i < list->n; i++)
        if (object_is(list->items[i], TENSOR))
            object_retire(list->items[i]);
        else
            refused =
                REFUSE(ERR_INVALID, "member %zu has been destroyed already; a list destroys its members", i);
    return destroy(list, TENSOR_LIST) ? ERR_INVALID : refused;
}

static int check_executor(const struct op *op)
{
    if (!op)
        return REFUSE(ERR_INNER_NULL, "the executor is NULL");
    return object_is(op, EXECUTOR) ? 0 : REFUSE(ERR_INNER, "the executor is spent or destroyed");
}

EXPORT int aclSetAclOpExecutorRepeatable(struct op *op)
{
    ENTER(NEEDS_NOTHING);
    int refused = check_executor(op);
    if (!refused)
        op->repeatable = true;
    return refused;
}

EXPORT int aclDestroyAclOpExecutor(struct op *op)
{
    ENTER(NEEDS_NOTHING);
    int refused = check_executor(op);
    if (!refused)
        object_retire(op);
    return refused;
}

static int set_address(const struct op *op, enum role role, size_t index, struct tensor *t, void *address)
{
    int refused = check_executor(op);
    if (refused)
        return refused;
    if (!op->repeatable)
        return REFUSE(ERR_INNER, "the executor is not repeatable");
    if (!object_is(t, TENSOR) || !address)
        return REFUSE(ERR_INNER_NULL, "the address is NULL, or the tensor is NULL or destroyed");
    const struct argument *argument = op->first;
    while (argument && (size_t)(role == INPUT ? argument->input_index : argument->output_index) != index)
        argument = argument->next;
    if (!argument || argument->descriptor != t)
        return REFUSE(ERR_INVALID, "the tensor is not %s %zu of this %s", role == INPUT ? "input" : "output",
                      index, op->name);
    if (!check_address(t, address))
        return ERR_INVALID;
    t->address = address;
    return 0;
}

EXPORT int aclSetInputTensorAddr(struct op *op, size_t index, struct tensor *tensor, void *address)
{
    ENTER(NEEDS_NOTHING);
    return set_address(op, INPUT, index, tensor, address);
}

EXPORT int aclSetOutputTensorAddr(struct op *op, size_t index, struct tensor *tensor, void *address)
{
    ENTER(NEEDS_NOTHING);
    return set_address(op, OUTPUT, index, tensor, address);
}

EXPORT int aclnnInit(const char *config_path)
{
    (void)config_path;
    ENTER(NEEDS_NOTHING);
    return 0;
}

EXPORT int aclnnFinalize(void)
{
    ENTER(NEEDS_NOTHING);
    return 0;
}
