/* libopapi_math.so: Topk and Sort. Only a stable Sort promises an order of ties, so the others scramble them.
 */
#include "core/basic.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

struct sort {
    const struct tensor *self, *values, *indices;
    int dim;
    bool descending, stable;
};

struct entry {
    uint64_t key; /* the larger comes first, and then the larger `tie` */
    uint32_t tie, index;
};

static bool precedes(struct entry a, struct entry b)
{
    return a.key != b.key ? a.key > b.key : a.tie > b.tie;
}

/* In the heap the entry that comes last is on top. */
static void sift(struct entry *heap, int64_t n, int64_t at, struct entry entry)
{
    for (int64_t child; (child = 2 * at + 1) < n; at = child) {
        child += child + 1 < n && precedes(heap[child], heap[child + 1]);
        if (!precedes(entry, heap[child]))
            break;
        heap[at] = heap[child];
    }
    heap[at] = entry;
}

/* Puts the first k of n in order at the front. */
static void select_first(struct entry *entries, int64_t n, int64_t k)
{
    for (int64_t i = k / 2 - 1; i >= 0; i--)
        sift(entries, k, i, entries[i]);
    for (int64_t i = k; i < n; i++)
        if (precedes(entries[i], entries[0]))
            sift(entries, k, 0, entries[i]);
    while (--k > 0) {
        struct entry last = entries[k];
        entries[k] = entries[0];
        sift(entries, k, 0, last);
    }
}

static uint64_t key_of_float(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    if (isnan(value))
        return UINT32_MAX;
    return value < 0 ? ~bits : bits | 0x80000000U;
}

static bool run_sort(struct op *op, const void *arguments)
{
    const struct sort *a = arguments;
    struct tensor self = tensor_dim_last(a->self, a->dim), values = tensor_dim_last(a->values, a->dim);
    struct tensor indices = tensor_dim_last(a->indices, a->dim);
    int64_t n = tensor_dim(&self, -1), k = tensor_dim(&values, -1), n_rows = tensor_count(&values) / k;
    const float *floats = type_is_float(self.type) ? tensor_floats(op, &self) : NULL;
    const int64_t *ints = floats ? NULL : tensor_ints(op, &self);
    struct entry *entries = op_scratch(op, (size_t)n * sizeof *entries);
    int64_t *places = op_scratch(op, (size_t)(n_rows * k) * sizeof *places);
    void *chosen = op_scratch(op, (size_t)(n_rows * k) * sizeof *ints);
    for (int64_t row = 0; row < n_rows; row++) {
        for (uint32_t i = 0; i < n; i++) {
            uint64_t key =
                floats ? key_of_float(floats[row * n + i]) : (uint64_t)ints[row * n + i] ^ UINT64_C(1) << 63;
            entries[i] = (struct entry){a->descending ? key : ~key, a->stable ? ~i : i * 2654435761U, i};
        }
        select_first(entries, n, k);
        for (int64_t i = 0, at = row * k; i < k; i++, at++) {
            places[at] = entries[i].index;
            if (floats)
                ((float *)chosen)[at] = floats[row * n + places[at]];
            else
                ((int64_t *)chosen)[at] = ints[row * n + places[at]];
        }
    }
    struct tensor result = tensor_of(chosen, floats ? F32 : I64, values.rank, values.dims);
    tensor_copy(&values, &result);
    tensor_write_ints(&indices, places);
    return true;
}

static struct op *begin_sort(const char *name, const struct tensor *self, uint64_t types, int64_t dim,
                             const struct tensor *values, const struct tensor *indices)
{
    struct op *op = op_begin(name, run_sort, sizeof(struct sort));
    struct sort *a = op_arguments(op);
    a->self = op_input(op, "self", self, types);
    a->values = op_output(op, "valuesOut", values, ONLY(a->self->type));
    a->indices = op_output(op, "indicesOut", indices, ONLY(I64));
    op_rank(op, a->self, 1, MAX_RANK);
    a->dim = op_dim(op, a->self, dim);
    op_require(op, a->self->dims[a->dim] <= INT32_MAX, "the dim is too long");
    op_workspace(op, 2 * tensor_bytes(a->self));
    return op;
}

EXPORT int aclnnTopkGetWorkspaceSize(const struct tensor *self, int64_t k, int64_t dim, bool largest,
                                     bool sorted, struct tensor *values, struct tensor *indices,
                                     PHASE_ONE_RESULTS)
{
    struct op *op = begin_sort("aclnnTopk", self, NUMBERS, dim, values, indices);
    struct sort *a = op_arguments(op);
    a->descending = largest;
    op_require(op, sorted, "sorted must be true");
    struct tensor wanted = *a->self;
    op_require(op, k >= 0 && k <= wanted.dims[a->dim], "k is %" PRId64 ", and the dim has %" PRId64, k,
               wanted.dims[a->dim]);
    wanted.dims[a->dim] = k;
    op_same_shape(op, a->values, &wanted);
    op_same_shape(op, a->indices, &wanted);
    return op_finish(op, workspace_size, executor);
}
PHASE_TWO(aclnnTopk)

EXPORT int aclnnSortGetWorkspaceSize(const struct tensor *self, bool stable, int64_t dim, bool descending,
                                     struct tensor *values, struct tensor *indices, PHASE_ONE_RESULTS)
{
    struct op *op = begin_sort("aclnnSort", self, NUMBERS_AND_BOOL, dim, values, indices);
    struct sort *a = op_arguments(op);
    a->descending = descending;
    a->stable = stable;
    op_require(op, standin_chip() == CHIP_950 || a->self->type != BF16 || a->self->dims[a->dim] != 1,
               "this chip does not sort BF16 along a dim of 1");
    op_same_shape(op, a->values, a->self);
    op_same_shape(op, a->indices, a->self);
    return op_finish(op, workspace_size, executor);
}
PHASE_TWO(aclnnSort)
