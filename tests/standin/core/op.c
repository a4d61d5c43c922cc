/* Phase one: the checks, and the making of an executor. The lock is held from op_begin to op_finish. */
#include "core.h"

#include <inttypes.h>
#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WORKSPACE_UNIT = 512, SHAPE_SIZE = 192 };

struct kept {
    alignas(max_align_t) struct kept *next;
};

static const struct tensor placeholder = {
    .format = ND, .dims = {1, 1, 1, 1, 1, 1, 1, 1}, .name = "a missing tensor"};

static void *keep(struct op *op, size_t bytes)
{
    struct kept *kept = standin_alloc(sizeof *kept + bytes);
    kept->next = op->kept;
    op->kept = kept;
    return kept + 1;
}

static void clear_op(void *object)
{
    struct op *op = object;
    for (const struct argument *argument = op->first; argument; argument = argument->next)
        object_drop(argument->descriptor);
    if (op->comm)
        object_drop(op->comm);
    while (op->kept) {
        struct kept *kept = op->kept;
        op->kept = kept->next;
        free(kept);
    }
}

static struct op *begin(const char *name, enum table table, kernel *run, size_t arguments_size)
{
    int status = call_enter(name, table, NEEDS_CONTEXT);
    struct op *op = object_new(EXECUTOR, sizeof *op, clear_op);
    op->name = name;
    op->run = run;
    op->status = status;
    op->device = status ? 0 : context_current()->device;
    op->last = &op->first;
    op->arguments = keep(op, arguments_size);
    return op;
}

struct op *op_begin(const char *name, kernel *run, size_t arguments_size)
{
    return begin(name, PHASE_ONE_CALLS, run, arguments_size);
}

struct op *op_begin_query(const char *name)
{
    return begin(name, CALLS, NULL, 0);
}

int op_end_query(struct op *op)
{
    int status = op->status;
    object_retire(op);
    standin_unlock();
    return status;
}

void *op_arguments(struct op *op)
{
    return op->arguments;
}

bool op_check_overlaps(const struct op *op)
{
    for (const struct argument *out = op->first; out; out = out->next) {
        if (!(out->role & OUTPUT))
            continue;
        if (tensor_overlaps_itself(&out->tensor))
            return REFUSE(false, "the elements of %s overlap each other", out->tensor.name);
        for (const struct argument *other = op->first; other; other = other->next) {
            if (other == out || !tensors_overlap(&out->tensor, &other->tensor))
                continue;
            unsigned roles = out->role | (other->role & OUTPUT ? other->role : 0);
            if (!(roles & MAY_ALIAS) || !tensor_same_view(&out->tensor, &other->tensor))
                return REFUSE(false, "%s overlaps %s", out->tensor.name, other->tensor.name);
        }
    }
    return true;
}

int op_finish(struct op *op, uint64_t *workspace_size, struct op **executor)
{
    if (!workspace_size || !executor)
        op_refuse(op, ERR_NULL, "workspaceSize or executor is NULL");
    else if (!op->status && !op_check_overlaps(op))
        op->status = ERR_INVALID;
    int status = op->status;
    if (status || !workspace_size || !executor) {
        object_retire(op);
    } else {
        *workspace_size = op->workspace_bytes;
        *executor = op;
    }
    standin_unlock();
    return status;
}

bool op_ok(const struct op *op)
{
    return !op->status;
}

__attribute__((format(printf, 3, 0))) static void refuse(struct op *op, int code, const char *format,
                                                         va_list arguments)
{
    if (!op->status) {
        op->status = code;
        call_vexplain(format, arguments);
    }
}

bool op_refuse(struct op *op, int code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    refuse(op, code, format, arguments);
    va_end(arguments);
    return false;
}

bool op_require(struct op *op, bool holds, const char *format, ...)
{
    if (!holds) {
        va_list arguments;
        va_start(arguments, format);
        refuse(op, ERR_INVALID, format, arguments);
        va_end(arguments);
    }
    return op_ok(op);
}

bool op_chips(struct op *op, unsigned chips)
{
    return chips & standin_chip() ? op_ok(op)
                                  : op_refuse(op, ERR_RUNTIME, "not supported on %s", settings()->soc);
}

bool op_since(struct op *op, int major, int minor)
{
    if (standin_cann_at_least(major, minor))
        return op_ok(op);
    return op_refuse(op, ERR_NO_KERNEL, "needs CANN %d.%d, and this is %s", major, minor, settings()->cann);
}

bool op_rank(struct op *op, const struct tensor *t, int least, int most)
{
    if (!t || (t->rank >= least && t->rank <= most))
        return op_ok(op);
    if (least == most)
        return op_refuse(op, ERR_INVALID, "%s has %d dims; it must have %d", t->name, t->rank, least);
    return op_refuse(op, ERR_INVALID, "%s has %d dims; it must have %d to %d", t->name, t->rank, least, most);
}

static const char *shape_text(char text[SHAPE_SIZE], int rank, const int64_t *dims)
{
    size_t at = 0;
    text[0] = '\0';
    for (int i = 0; i < rank && at < SHAPE_SIZE; i++)
        if (dims[i] < 0)
            at += (size_t)snprintf(text + at, SHAPE_SIZE - at, "%sany", i ? ", " : "");
        else
            at += (size_t)snprintf(text + at, SHAPE_SIZE - at, "%s%" PRId64, i ? ", " : "", dims[i]);
    return text;
}

bool op_shape(struct op *op, const struct tensor *t, int rank, const int64_t *dims)
{
    bool fits = !t || t->rank == rank;
    for (int i = 0; t && fits && i < rank; i++)
        fits = dims[i] < 0 || dims[i] == t->dims[i];
    if (fits)
        return op_ok(op);
    char is[SHAPE_SIZE], wanted[SHAPE_SIZE];
    return op_refuse(op, ERR_INVALID, "%s is [%s]; it must be [%s]", t->name,
                     shape_text(is, t->rank, t->dims), shape_text(wanted, rank, dims));
}

bool op_same_shape(struct op *op, const struct tensor *t, const struct tensor *like)
{
    return like ? op_shape(op, t, like->rank, like->dims) : op_ok(op);
}

void op_workspace(struct op *op, int64_t bytes)
{
    if (bytes > 0)
        op->workspace_bytes += ((uint64_t)bytes + WORKSPACE_UNIT - 1) / WORKSPACE_UNIT * WORKSPACE_UNIT;
}

static void refuse_type(struct op *op, const struct tensor *t, uint64_t types)
{
    char allowed[256] = "";
    for (int type = 0, at = 0; type <= F4_E1M2; type++)
        if (types & ONLY(type) && type_bits(type))
            at +=
                snprintf(allowed + at, sizeof allowed - (size_t)at, "%s%s", at ? ", " : "", type_name(type));
    op_refuse(op, ERR_INVALID, "%s is %s; here it may be %s", t->name, type_name(t->type), allowed);
}

static void check_tensor(struct op *op, const struct tensor *t, uint64_t types, unsigned role)
{
    if (!(types & ONLY(t->type)))
        refuse_type(op, t, types);
    if (tensor_is_nz(t))
        op_require(op, role & (MAY_BE_NZ | MUST_BE_NZ), "%s is in an NZ format; it must be ND", t->name);
    else
        op_require(op, !(role & MUST_BE_NZ), "%s must be in an NZ format", t->name);
    op_require(op, tensor_count(t) || !(role & NOT_EMPTY), "%s is empty", t->name);
    if (!tensor_is_dense(t)) {
        op_require(op, !(role & DENSE), "%s is a strided view; it must be contiguous", t->name);
        if (!(role & NO_COPY))
            op_workspace(op, tensor_bytes(t));
    }
    if (t->address && tensor_count(t) &&
        !memory_reach(t->address, (size_t)tensor_storage_bytes(t), op->device))
        op_refuse(op, ERR_INVALID, "%s is not in a live allocation of device %d", t->name, op->device);
}

const struct tensor *op_tensor(struct op *op, const char *name, const struct tensor *t, uint64_t types,
                               unsigned role)
{
    int input_index = role & INPUT ? op->n_inputs++ : -1, output_index = role & OUTPUT ? op->n_outputs++ : -1;
    if (!t && role & OPTIONAL)
        return NULL;
    if (!t || !object_is(t, TENSOR)) {
        op_refuse(op, t ? ERR_INVALID : ERR_NULL, "%s %s", name, t ? "has been destroyed" : "is NULL");
        return &placeholder;
    }
    struct argument *argument = keep(op, sizeof *argument);
    *argument = (struct argument){*t, t, role, input_index, output_index, NULL};
    argument->tensor.name = name;
    object_hold(t);
    *op->last = argument;
    op->last = &argument->next;
    op->n_tensors++;
    check_tensor(op, &argument->tensor, types, role);
    return &argument->tensor;
}

const struct tensor *op_input(struct op *op, const char *name, const struct tensor *t, uint64_t types)
{
    return op_tensor(op, name, t, types, INPUT);
}

const struct tensor *op_optional(struct op *op, const char *name, const struct tensor *t, uint64_t types)
{
    return op_tensor(op, name, t, types, INPUT | OPTIONAL);
}

const struct tensor *op_output(struct op *op, const char *name, const struct tensor *t, uint64_t types)
{
    return op_tensor(op, name, t, types, OUTPUT);
}

/* Whether a descriptor is there to be read. Refuses it if it should be. */
static bool is_given(struct op *op, const char *name, const void *descriptor, enum kind kind, unsigned role)
{
    if (!descriptor)
        return role & OPTIONAL ? false : op_refuse(op, ERR_NULL, "%s is NULL", name);
    return object_is(descriptor, kind) || op_refuse(op, ERR_INVALID, "%s has been destroyed", name);
}

struct tensor_list op_list(struct op *op, const char *name, const struct tensor_list *list, uint64_t types,
                           unsigned role)
{
    size_t n = is_given(op, name, list, TENSOR_LIST, role) ? list->n : 0;
    op_require(op, n || role & OPTIONAL, "%s is an empty list", name);
    struct tensor_list copy = {n, keep(op, (n + 1) * sizeof(void *))};
    copy.items[0] = role & OPTIONAL ? NULL : &placeholder;
    for (size_t i = 0; i < n; i++)
        copy.items[i] = op_tensor(op, name, list->items[i], types, role & ~(unsigned)OPTIONAL);
    return copy;
}

struct int_array op_ints(struct op *op, const char *name, const struct int_array *array, unsigned role)
{
    size_t n = is_given(op, name, array, INT_ARRAY, role) ? array->n : 0;
    int64_t *items = keep(op, (n + 1) * sizeof *items);
    if (n)
        memcpy(items, array->items, n * sizeof *items);
    return (struct int_array){n, items};
}

struct scalar op_scalar(struct op *op, const char *name, const struct scalar *scalar)
{
    return is_given(op, name, scalar, SCALAR, 0) ? *scalar : (struct scalar){I64, 1, 1};
}
