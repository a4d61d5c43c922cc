/* libopapi_math.so: sums and maxima over dims. */
#include "core/basic.h"

#include <math.h>

enum function { SUM, LARGEST, LOG_SUM_EXP };

struct reduction {
    enum function function;
    const struct tensor *self, *out;
    unsigned dims; /* a bit for each that is reduced */
    enum type type;
};

/* The view with the reduced dims at one end. */
static struct tensor gathered(const struct reduction *a, bool at_back)
{
    struct tensor view = *a->self;
    for (int pass = 0, at = 0; pass < 2; pass++)
        for (int i = 0; i < view.rank; i++)
            if ((a->dims >> i & 1) == (pass == at_back)) {
                view.dims[at] = a->self->dims[i];
                view.strides[at++] = a->self->strides[i];
            }
    return view;
}

WIDE static float reduce_row(enum function function, const float *x, int64_t n)
{
    float sum = 0, top = -INFINITY;
    if (function == SUM) {
#pragma omp simd reduction(+ : sum)
        for (int64_t i = 0; i < n; i++)
            sum += x[i];
        return sum;
    }
    bool has_nan = false;
    for (int64_t i = 0; i < n; i++) {
        top = x[i] > top ? x[i] : top;
        has_nan |= isnan(x[i]);
    }
    if (function == LARGEST) /* the vendor does not promise that it keeps a NaN */
        return top;
    if (has_nan || isinf(top))
        return has_nan ? NAN : top;
    double total = 0;
    for (int64_t i = 0; i < n; i++)
        total += expf(x[i] - top);
    return top + (float)log(total);
}

WIDE static void add_rows(const float *x, float *y, int64_t n, int64_t n_rows)
{
    EACH(y[i] = 0);
    for (int64_t row = 0; row < n_rows; row++, x += n)
        EACH(y[i] += x[i]);
}

static void reduce_ints(struct op *op, const struct reduction *a, int64_t n_results, int64_t width)
{
    struct tensor view = gathered(a, true);
    const int64_t *x = tensor_ints(op, &view);
    int64_t *y = op_scratch(op, (size_t)n_results * sizeof *y);
    for (int64_t i = 0; i < n_results; i++, x += width) {
        y[i] = a->function == SUM ? 0 : INT64_MIN;
        for (int64_t j = 0; j < width; j++)
            y[i] = a->function == SUM ? (int64_t)((uint64_t)y[i] + (uint64_t)x[j])
                   : x[j] > y[i]      ? x[j]
                                      : y[i];
    }
    tensor_write_ints(a->out, y);
}

static bool run_reduction(struct op *op, const void *arguments)
{
    const struct reduction *a = arguments;
    int64_t n_results = tensor_count(a->out), width = tensor_count(a->self) / n_results;
    if (!type_is_float(a->type)) {
        reduce_ints(op, a, n_results, width);
        return true;
    }
    bool by_rows = a->function == SUM && tensor_dim(a->self, -1) > 1 && !(a->dims >> (a->self->rank - 1) & 1);
    struct tensor view = gathered(a, !by_rows);
    const float *x = operand_floats(op, &view, &view, a->type);
    float *y = result_begin(op, a->out);
    if (by_rows)
        add_rows(x, y, n_results, width);
    else
        for (int64_t i = 0; i < n_results; i++)
            y[i] = reduce_row(a->function, x + i * width, width);
    result_end(a->out, y, a->type);
    return true;
}

/* `out` must have the shape that is left. */
static void check_reduced(struct op *op, const struct tensor *self, unsigned dims, bool keep,
                          const struct tensor *out)
{
    int64_t left[MAX_RANK];
    int rank = 0;
    for (int i = 0; i < self->rank; i++)
        if (keep || !(dims >> i & 1))
            left[rank++] = dims >> i & 1 ? 1 : self->dims[i];
    op_shape(op, out, rank, left);
    op_workspace(op, tensor_bytes(self) / 4 + 1);
}

static int finish_reduction(struct op *op, enum function function, const struct int_array *given, bool keep,
                            PHASE_ONE_RESULTS)
{
    struct reduction *a = op_arguments(op);
    struct int_array dims = op_ints(op, "dims", given, INPUT);
    a->function = function;
    a->dims = dims.n ? 0 : ~0U;
    for (size_t i = 0; i < dims.n; i++) {
        int dim = op_dim(op, a->self, dims.items[i]);
        op_require(op, !(a->dims >> dim & 1), "dim %d is named twice", dim);
        a->dims |= 1U << dim;
    }
    for (int i = 0; function == LARGEST && i < a->self->rank; i++)
        op_require(op, a->self->dims[i] || !(a->dims >> i & 1), "dim %d is empty, so it has no maximum", i);
    check_reduced(op, a->self, a->dims, keep, a->out);
    return op_finish(op, workspace_size, executor);
}

EXPORT int aclnnReduceSumGetWorkspaceSize(const struct tensor *self, const struct int_array *dims, bool keep,
                                          enum type type, struct tensor *out, PHASE_ONE_RESULTS)
{
    struct op *op = op_begin("aclnnReduceSum", run_reduction, sizeof(struct reduction));
    struct reduction *a = op_arguments(op);
    a->self = op_input(op, "self", self, NUMBERS_AND_BOOL);
    a->out = op_output(op, "out", out, NUMBERS_AND_BOOL);
    a->type = a->out->type;
    op_require(op, type == a->type, "dtype is %s, and out is %s", type_name(type), type_name(a->type));
    return finish_reduction(op, SUM, dims, keep, workspace_size, executor);
}
PHASE_TWO(aclnnReduceSum)

EXPORT int aclnnAmaxGetWorkspaceSize(const struct tensor *self, const struct int_array *dims, bool keep,
                                     struct tensor *out, PHASE_ONE_RESULTS)
{
    struct op *op = op_begin("aclnnAmax", run_reduction, sizeof(struct reduction));
    struct reduction *a = op_arguments(op);
    a->self = op_input(op, "self", self, NUMBERS_AND_BOOL);
    a->out = op_output(op, "out", out, ONLY(a->self->type));
    a->type = a->self->type;
    return finish_reduction(op, LARGEST, dims, keep, workspace_size, executor);
}
PHASE_TWO(aclnnAmax)

EXPORT int aclnnLogSumExpGetWorkspaceSize(const struct tensor *self, const struct int_array *dims, bool keep,
                                          struct tensor *out, PHASE_ONE_RESULTS)
{
    struct op *op = op_begin("aclnnLogSumExp", run_reduction, sizeof(struct reduction));
    struct reduction *a = op_arguments(op);
    a->self = op_input(op, "self", self, NUMBERS_AND_BOOL);
    a->out = op_output(op, "out", out, FLOATS);
    a->type = type_is_float(a->self->type) ? a->self->type : F32;
    return finish_reduction(op, LOG_SUM_EXP, dims, keep, workspace_size, executor);
}
PHASE_TWO(aclnnLogSumExp)

/* ---- Along one dim ---- */

struct along {
    const struct tensor *self, *out;
    int dim;
};

static bool run_cumsum(struct op *op, const void *arguments)
{
    const struct along *a = arguments;
    struct tensor self = tensor_dim_last(a->self, a->dim), out = tensor_dim_last(a->out, a->dim);
    int64_t n = tensor_count(&self), width = tensor_dim(&self, -1);
    if (type_is_float(out.type)) {
        float *x = tensor_floats_copy(op, &self);
        values_round(out.type, x, n);
        for (int64_t row = 0; row < n; row += width)
            for (int64_t i = row + 1; i < row + width; i++)
                x[i] += x[i - 1];
        tensor_write(&out, x);
    } else {
        int64_t *x = tensor_ints(op, &self);
        for (int64_t row = 0; row < n; row += width)
            for (int64_t i = row + 1; i < row + width; i++)
                x[i] = (int64_t)((uint64_t)x[i] + (uint64_t)x[i - 1]);
        tensor_write_ints(&out, x);
    }
    return true;
}

EXPORT int aclnnCumsumGetWorkspaceSize(const struct tensor *self, int64_t dim, enum type type,
                                       struct tensor *out, PHASE_ONE_RESULTS)
{
    struct op *op = op_begin("aclnnCumsum", run_cumsum, sizeof(struct along));
    struct along *a = op_arguments(op);
    a->self = op_input(op, "self", self, NUMBERS);
    a->out = op_output(op, "out", out, NUMBERS);
    a->dim = op_dim(op, a->self, dim);
    op_require(op, type == a->out->type, "dtype is %s, and out is %s", type_name(type),
               type_name(a->out->type));
    op_castable(op, a->self->type, a->out);
    op_same_shape(op, a->out, a->self);
    op_workspace(op, tensor_bytes(a->self));
    return op_finish(op, workspace_size, executor);
}
PHASE_TWO(aclnnCumsum)

/* The vendor does not say which of equal maxima wins. Here it is the last. */
static bool run_argmax(struct op *op, const void *arguments)
{
    const struct along *a = arguments;
    struct tensor self = tensor_dim_last(a->self, a->dim);
    int64_t n_rows = tensor_count(a->out), width = tensor_dim(&self, -1);
    const float *floats = type_is_float(self.type) ? tensor_floats(op, &self) : NULL;
    const int64_t *ints = floats ? NULL : tensor_ints(op, &self);
    int64_t *places = op_scratch(op, (size_t)n_rows * sizeof *places);
    for (int64_t row = 0; row < n_rows; row++) {
        int64_t best = row * width;
        for (int64_t i = best; i < (row + 1) * width; i++)
            if (floats ? floats[i] >= floats[best] || isnan(floats[i]) : ints[i] >= ints[best])
                best = i;
        places[row] = best - row * width;
    }
    tensor_write_ints(a->out, places);
    return true;
}

EXPORT int aclnnArgMaxGetWorkspaceSize(const struct tensor *self, int64_t dim, bool keep, struct tensor *out,
                                       PHASE_ONE_RESULTS)
{
    struct op *op = op_begin("aclnnArgMax", run_argmax, sizeof(struct along));
    struct along *a = op_arguments(op);
    a->self = op_input(op, "self", self, NUMBERS);
    a->out = op_output(op, "out", out, INDICES);
    a->dim = op_dim(op, a->self, dim);
    op_require(op, tensor_dim(a->self, a->dim) > 0, "dim %d is empty, so it has no maximum", a->dim);
    check_reduced(op, a->self, 1U << a->dim, keep, a->out);
    return op_finish(op, workspace_size, executor);
}
PHASE_TWO(aclnnArgMax)
