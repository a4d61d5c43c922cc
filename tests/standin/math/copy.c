/* libopapi_math.so: operators that move, convert or fill. */
#include "core/basic.h"

#include <stdlib.h>
#include <string.h>

struct copy {
    const struct tensor *to, *from;
};

static bool run_copy(struct op *op, const void *arguments)
{
    (void)op;
    const struct copy *a = arguments;
    struct tensor from = tensor_broadcast(a->from, a->to->rank, a->to->dims);
    tensor_copy(a->to, &from);
    return true;
}

/* The narrow types convert only to and from the ordinary floats, and among themselves across widths. */
static bool casts(enum type from, enum type to)
{
    uint64_t pair = ONLY(from) | ONLY(to);
    if (to == I4)
        return from == I32;
    return !(pair & (FP8 | FP4)) || from == to || pair & FLOATS || (pair & FP8 && pair & FP4);
}

EXPORT int aclnnCastGetWorkspaceSize(const struct tensor *self, enum type type, struct tensor *out,
                                     PHASE_ONE_RESULTS)
{
    struct op *op = op_begin("aclnnCast", run_copy, sizeof(struct copy));
    struct copy *a = op_arguments(op);
    uint64_t types = MOVABLE | WIDE_UNSIGNED | on_950(FP8 | FP4);
    a->from = op_input(op, "self", self, types);
    a->to = op_tensor(op, "out", out, types | on_950(ONLY(I4)), OUTPUT | MAY_ALIAS);
    op_require(op, type == a->to->type, "dtype is %s, and out is %s", type_name(type),
               type_name(a->to->type));
    op_require(op, casts(a->from->type, a->to->type), "there is no cast from %s to %s",
               type_name(a->from->type), type_name(a->to->type));
    op_same_shape(op, a->to, a->from);
    if (ONLY(a->from->type) & (ONLY(BOOL) | FP4) || type == I4)
        op_require(op, tensor_is_dense(a->from), "self must be contiguous for this cast");
    if (type == I4 && (tensor_dim(a->to, -1) % 2 || !tensor_is_dense(a->to)))
        op_refuse(op, ERR_TILING, "an INT4 output must be contiguous, with an even last dim");
    return op_finish(op, workspace_size, executor);
}
PHASE_TWO(aclnnCast)

EXPORT int aclnnInplaceCopyGetWorkspaceSize(struct tensor *self, const struct tensor *source,
                                            PHASE_ONE_RESULTS)
{
    struct op *op = op_begin("aclnnInplaceCopy", run_copy, sizeof(struct copy));
    struct copy *a = op_arguments(op);
    uint64_t types = MOVABLE | WIDE_UNSIGNED | on_950(FP8);
    a->to = op_tensor(op, "selfRef", self, types, IN_PLACE | MAY_ALIAS);
    a->from = op_input(op, "src", source, types);
    op_rank(op, a->to, 1, MAX_RANK);
    op_broadcast(op, a->to, 2, (const struct tensor *[]){a->to, a->from});
    enum type from = a->from->type, to = a->to->type;
    op_require(op, casts(from, to) && (!(ONLY(to) & FP8) || from == to || from == F32),
               "it cannot turn %s into %s", type_name(from), type_name(to));
    return op_finish(op, workspace_size, executor);
}
PHASE_TWO(aclnnInplaceCopy)

/* ---- Fills ---- */

struct fill {
    const struct tensor *self;
    struct scalar value;
};

static bool run_fill(struct op *op, const void *arguments)
{
    (void)op;
    struct fill a = *(const struct fill *)arguments;
    int64_t element = 0; /* all bits clear is zero in every type */
    struct tensor one = tensor_of(&element, a.self->type, 0, NULL);
    struct tensor given = type_is_float(a.value.type) ? tensor_of(&a.value.real, F64, 0, NULL)
                                                      : tensor_of(&a.value.integer, I64, 0, NULL);
    if (a.value.real != 0)
        tensor_copy(&one, &given);
    struct tensor all = tensor_broadcast(&one, a.self->rank, a.self->dims);
    tensor_copy(a.self, &all);
    return true;
}

EXPORT int aclnnInplaceZeroGetWorkspaceSize(struct tensor *self, PHASE_ONE_RESULTS)
{
    struct op *op = op_begin("aclnnInplaceZero", run_fill, sizeof(struct fill));
    struct fill *a = op_arguments(op);
    a->self = op_tensor(op, "selfRef", self, MOVABLE | ONLY(U16) | on_950(BYTE_FLOATS | FP4), IN_PLACE);
    return op_finish(op, workspace_size, executor);
}
PHASE_TWO(aclnnInplaceZero)

EXPORT int aclnnInplaceFillScalarGetWorkspaceSize(struct tensor *self, const struct scalar *value,
                                                  PHASE_ONE_RESULTS)
{
    struct op *op = op_begin("aclnnInplaceFillScalar", run_fill, sizeof(struct fill));
    struct fill *a = op_arguments(op);
    a->self = op_tensor(op, "selfRef", self, MOVABLE | WIDE_UNSIGNED, IN_PLACE);
    a->value = op_scalar(op, "value", value);
    return op_finish(op, workspace_size, executor);
}
PHASE_TWO(aclnnInplaceFillScalar)

/* ---- Cat ---- */

struct cat {
    struct tensor_list parts;
    const struct tensor *out;
    int dim;
};

static bool run_cat(struct op *op, const void *arguments)
{
    (void)op;
    const struct cat *a = arguments;
    int64_t at = 0;
    for (size_t i = 0; i < a->parts.n; i++) {
        struct tensor place = tensor_narrow(a->out, a->dim, at, a->parts.items[i]->dims[a->dim]);
        tensor_copy(&place, a->parts.items[i]);
        at += place.dims[a->dim];
    }
    return true;
}

EXPORT int aclnnCatGetWorkspaceSize(const struct tensor_list *tensors, int64_t dim, struct tensor *out,
                                    PHASE_ONE_RESULTS)
{
    struct op *op = op_begin("aclnnCat", run_cat, sizeof(struct cat));
    struct cat *a = op_arguments(op);
    uint64_t types = MOVABLE | on_950(WIDE_UNSIGNED | BYTE_FLOATS | ONLY(F8_E8M0) | FP4);
    a->parts = op_list(op, "tensors", tensors, types, INPUT);
    a->out = op_tensor(op, "out", out, types, OUTPUT | DENSE);
    const struct tensor *first = a->parts.items[0];
    op_rank(op, first, 1, MAX_RANK);
    a->dim = op_dim(op, first, dim);
    int64_t dims[MAX_RANK], total = 0;
    memcpy(dims, first->dims, sizeof dims);
    dims[a->dim] = -1;
    for (size_t i = 0; i < a->parts.n; i++) {
        const struct tensor *part = a->parts.items[i];
        op_shape(op, part, first->rank, dims);
        op_castable(op, part->type, a->out);
        op_require(op, part->type == a->out->type || !((ONLY(part->type) | ONLY(a->out->type)) & ~MOVABLE),
                   "%s does not mix with %s", type_name(part->type), type_name(a->out->type));
        int64_t inner = 1;
        for (int d = a->dim; d < part->rank; d++)
            inner *= part->dims[d];
        op_require(op, inner * type_bits(part->type) % 8 == 0,
                   "a 4-bit part must be whole bytes from dim on");
        total += part->dims[a->dim];
    }
    dims[a->dim] = total;
    op_shape(op, a->out, first->rank, dims);
    return op_finish(op, workspace_size, executor);
}
PHASE_TWO(aclnnCat)

/* ---- Between ND and NZ ---- */

static uint64_t format_types(void)
{
    return FLOATS | ONLY(I8) | ONLY(U8) | ONLY(I32) | ONLY(U32) | on_950(ONLY(F8_E4M3) | ONLY(HIF8) | FP4);
}

/* The NZ format for multiplying `type` with activations of type `partner`; ND if there is none. */
static enum format format_for(enum type type, enum type partner)
{
    if (!type_bits(partner) || !(ONLY(partner) & format_types()))
        return ND;
    if (standin_chip() != CHIP_950)
        return NZ;
    if (partner == type)
        return ONLY(type) & (ONLY(F32) | ONLY(I32) | ONLY(U32) | ONLY(U8)) ? ND : NZ;
    if (ONLY(partner) & HALVES && ONLY(type) & (ONLY(F32) | ONLY(I32) | ONLY(F4_E2M1)))
        return NZ_16;
    return partner == F8_E4M3 && (type == F32 || type == F4_E2M1) ? NZ_32 : ND;
}

EXPORT int aclnnNpuFormatCastCalculateSizeAndFormat(const struct tensor *source, int format,
                                                    int additional_type, int64_t **shape, uint64_t *rank,
                                                    int *actual_format)
{
    struct op *op = op_begin_query("aclnnNpuFormatCastCalculateSizeAndFormat");
    const struct tensor *t =
        op_tensor(op, "srcTensor", source, format_types(), INPUT | MAY_BE_NZ | NOT_EMPTY);
    if (!shape || !rank || !actual_format) {
        op_refuse(op, ERR_NULL, "a result is NULL");
        return op_end_query(op);
    }
    op_rank(op, t, 2, 6);
    op_require(op, format == (tensor_is_nz(t) ? ND : NZ),
               "dstFormat must be 29 for an ND source, and 2 for an NZ one");
    enum type partner = additional_type == -1 ? t->type : (enum type)additional_type;
    enum format actual = format == NZ ? format_for(t->type, partner) : ND;
    op_require(op, format == ND || actual != ND, "%s has no NZ form for %s", type_name(t->type),
               type_name(partner));
    int64_t *dims = op_ok(op) ? calloc(MAX_RANK, sizeof *dims) : NULL;
    if (!dims) {
        op_refuse(op, ERR_RUNTIME, "the host has no room for the shape");
        return op_end_query(op);
    }
    memcpy(dims, t->dims, (size_t)t->rank * sizeof *dims);
    if (format == NZ) {
        int64_t c0 = 256 / type_bits(partner), *tiles = dims + t->rank - 2;
        tiles[0] = (tensor_dim(t, -1) + c0 - 1) / c0;
        tiles[1] = (tensor_dim(t, -2) + 15) / 16;
        tiles[2] = 16;
        tiles[3] = c0;
    }
    *shape = dims;
    *rank = (uint64_t)t->rank + (format == NZ ? 2 : 0);
    *actual_format = actual;
    return op_end_query(op);
}

EXPORT int aclnnNpuFormatCastGetWorkspaceSize(const struct tensor *source, struct tensor *target,
                                              PHASE_ONE_RESULTS)
{
    struct op *op = op_begin("aclnnNpuFormatCast", run_copy, sizeof(struct copy));
    struct copy *a = op_arguments(op);
    a->from = op_tensor(op, "srcTensor", source, format_types(), INPUT | MAY_BE_NZ | DENSE | NOT_EMPTY);
    a->to = op_tensor(op, "dstTensor", target, ONLY(a->from->type), OUTPUT | MAY_BE_NZ | DENSE);
    op_rank(op, a->from, 2, 6);
    op_same_shape(op, a->to, a->from);
    op_require(op, tensor_is_nz(a->from) != tensor_is_nz(a->to), "exactly one of the tensors must be NZ");
    op_require(op, standin_chip() == CHIP_950 || (a->from->format < NZ_16 && a->to->format < NZ_16),
               "only the 950 has NZ formats with a C0 in their name");
    op_require(op,
               standin_chip() != CHIP_950 || !(ONLY(a->from->type) & HALVES) || tensor_dim(a->from, -2) > 1,
               "a 16-bit matrix must have more than one row");
    return op_finish(op, workspace_size, executor);
}
PHASE_TWO(aclnnNpuFormatCast)
