#include "common.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LIST_SIZE = 400, MX_BLOCK = 32 };

static const char *list_text(char text[LIST_SIZE], int n, const int64_t *values)
{
    size_t used = 0;
    text[0] = '\0';
    for (int i = 0; i < n && used < LIST_SIZE; i++) {
        const char *comma = i ? ", " : "";
        if (values[i] < 0)
            used += snprintf(text + used, LIST_SIZE - used, "%sany", comma);
        else
            used += snprintf(text + used, LIST_SIZE - used, "%s%" PRId64, comma, values[i]);
    }
    return text;
}

bool require_shape(struct op *op, int code, const struct tensor *t, int rank, const int64_t *dims)
{
    if (!t)
        return op_ok(op);
    bool same = t->rank == rank;
    for (int d = 0; same && d < rank; d++)
        same = dims[d] < 0 || dims[d] == t->dims[d];
    char has[LIST_SIZE], wanted[LIST_SIZE];
    return REQUIRE(op, code, same, "%s has shape [%s], not [%s]", t->name, list_text(has, t->rank, t->dims),
                   list_text(wanted, rank, dims));
}

bool require_range(struct op *op, int code, const char *name, int64_t value, int64_t least, int64_t most)
{
    if (least == most)
        return REQUIRE(op, code, value == least, "%s is %" PRId64 ", not %" PRId64, name, value, least);
    return REQUIRE(op, code, value >= least && value <= most,
                   "%s is %" PRId64 ", outside %" PRId64 " to %" PRId64, name, value, least, most);
}

bool require_multiple(struct op *op, int code, const char *name, int64_t value, int64_t of)
{
    return REQUIRE(op, code, of > 0 && value % of == 0, "%s is %" PRId64 ", not a multiple of %" PRId64, name,
                   value, of);
}

bool require_one_of(struct op *op, int code, const char *name, int64_t value, int n, const int64_t *values)
{
    for (int i = 0; i < n; i++)
        if (values[i] == value)
            return op_ok(op);
    char allowed[LIST_SIZE];
    return op_refuse(op, code, "%s is %" PRId64 ", but this chip takes only %s", name, value,
                     list_text(allowed, n, values));
}

int require_word(struct op *op, int code, const char *name, const char *value, const char *choices)
{
    if (!value) {
        op_refuse(op, ERR_NULL, "%s is NULL", name);
        return 0;
    }
    int place = 0;
    for (const char *word = choices; *word; place++) {
        size_t n = strcspn(word, " ");
        if (strlen(value) == n && memcmp(value, word, n) == 0)
            return place;
        word += n + (word[n] == ' ');
    }
    op_refuse(op, code, "%s is \"%.40s\", not one of: %s", name, value, choices);
    return 0;
}

void require_absent(struct op *op, const char *name, const struct tensor *t, unsigned role)
{
    op_require(op, !t, "%s has to be NULL here", name);
    op_tensor(op, name, NULL, 0, role | OPTIONAL);
}

void unimplemented(struct op *op, bool asked, const char *what)
{
    REQUIRE(op, ERR_INNER, !asked, "the stand-in does not implement %s", what);
}

bool is_dense_from(const struct tensor *t, int first)
{
    int64_t step = 1;
    for (int d = t->rank - 1; d >= first; step *= t->dims[d--])
        if (t->dims[d] > 1 && t->strides[d] != step)
            return false;
    return true;
}

bool is_same_view(const struct tensor *a, const struct tensor *b)
{
    int64_t bytes = type_bits(a->type) / 8;
    bool same = a->type == b->type && a->rank == b->rank &&
                (uintptr_t)a->address + a->offset * bytes == (uintptr_t)b->address + b->offset * bytes;
    for (int d = 0; same && d < a->rank; d++)
        same = a->dims[d] == b->dims[d] && (a->dims[d] == 1 || a->strides[d] == b->strides[d]);
    return same;
}

int64_t round_up(int64_t n, int64_t step)
{
    return (n + step - 1) / step * step;
}

float *scratch_floats(struct op *op, int64_t n)
{
    return op_scratch(op, n * sizeof(float));
}

int64_t *scratch_zeros(struct op *op, int64_t n)
{
    size_t size = n * sizeof(int64_t);
    return memset(op_scratch(op, size), 0, size);
}

bool check_finite(struct op *op, const struct tensor *t, const float *values)
{
    for (int64_t i = 0, n = tensor_count(t); i < n; i++)
        if (!isfinite(values[i]))
            return op_fault(op, "element %" PRId64 " of %s is %g, but has to be finite", i, t->name,
                            values[i]);
    return true;
}

bool check_range(struct op *op, const struct tensor *t, const int64_t *values, int64_t least, int64_t most)
{
    for (int64_t i = 0, n = tensor_count(t); i < n; i++)
        if (values[i] < least || values[i] > most)
            return op_fault(op, "element %" PRId64 " of %s is %" PRId64 ", outside %" PRId64 " to %" PRId64,
                            i, t->name, values[i], least, most);
    return true;
}

bool are_running_sums(const int64_t *values, int64_t n, int64_t most)
{
    for (int64_t i = 0; i < n; i++)
        if (values[i] < (i ? values[i - 1] : 0) || values[i] > most)
            return false;
    return true;
}

float sigmoid(float x)
{
    return 1 / (1 + expf(-x));
}

float softplus(float x)
{
    return fmaxf(x, 0) + log1pf(expf(-fabsf(x)));
}

float exponentiate(float *x, int64_t n, float *max)
{
    float top = -INFINITY;
    for (int64_t i = 0; i < n; i++)
        top = x[i] > top ? x[i] : top;
    double sum = 0;
    for (int64_t i = 0; i < n; i++) {
        x[i] = expf(x[i] - top);
        sum += x[i];
    }
    *max = top;
    return sum;
}

float inverse_norm(const float *x, int64_t n, double divisor, double epsilon)
{
    double squares = 0;
    for (int64_t i = 0; i < n; i++)
        squares += (double)x[i] * x[i];
    return 1 / sqrt(squares / divisor + epsilon);
}

void add_scaled(float *restrict sum, const float *restrict x, float scale, int64_t n)
{
    for (int64_t i = 0; i < n; i++)
        sum[i] += scale * x[i];
}

static int compare_ranked(const void *left, const void *right)
{
    const struct ranked *a = left, *b = right;
    float x = isnan(a->score) ? INFINITY : a->score, y = isnan(b->score) ? INFINITY : b->score;
    if (x != y)
        return x > y ? -1 : 1;
    return b->index - a->index;
}

void sort_ranked(struct ranked *items, int64_t n)
{
    qsort(items, n, sizeof *items, compare_ranked);
}

static float largest_magnitude(const float *x, int64_t n)
{
    float largest = 0;
    for (int64_t i = 0; i < n; i++)
        largest = fmaxf(largest, fabsf(x[i]));
    return largest;
}

int64_t scales_per_row(enum type type, int64_t width)
{
    return type == I8 ? 1 : round_up((width + MX_BLOCK - 1) / MX_BLOCK, 2);
}

void quantise_row(enum type type, float *row, int64_t width, float *scales)
{
    if (type == I8) {
        scales[0] = largest_magnitude(row, width) / 127;
        for (int64_t i = 0; i < width && scales[0] > 0; i++)
            row[i] = rintf(row[i] / scales[0]);
        return;
    }
    float top = type == F8_E4M3 ? 448 : 57344;
    for (int64_t block = 0; block < scales_per_row(type, width); block++) {
        int64_t first = block * MX_BLOCK, end = first + MX_BLOCK < width ? first + MX_BLOCK : width;
        float largest = first < end ? largest_magnitude(row + first, end - first) : 0;
        scales[block] = exp2f(fmaxf(logbf(largest) - logbf(top), -127));
        for (int64_t i = first; i < end; i++) {
            float scaled = row[i] / scales[block];
            row[i] = fabsf(scaled) > top ? copysignf(top, scaled) : scaled;
        }
    }
}
