#include "gateway/verify/deviation.h"

#include <math.h>
#include <string.h>

#include "base/alloc.h"

/* The ninth decile may be this many times the tolerance. It catches a fault that spares most positions. */
static const double TAIL_FACTOR = 4;

/* A quantile of n positions is divided by 1 + spread / n, since a flip or two can set it when n is small. */
static const double MEDIAN_SPREAD = 4, TAIL_SPREAD = 32;

/* docs/verify.md has the measurements behind these. */
static const double LEAST_TOLERANCE = 0.15, GREATEST_TOLERANCE = 0.4, SHARE_OF_SENSITIVITY = 0.6;

double tolerance_for(double sensitivity)
{
    const double tolerance = round(100 * SHARE_OF_SENSITIVITY * sensitivity) / 100;
    return fmin(fmax(tolerance, LEAST_TOLERANCE), GREATEST_TOLERANCE);
}

/* As an f32, which a recording keeps exactly: equal bits then have an error of 0. */
static double logprob_at(const json_t *position, size_t i)
{
    return (float)json_number_value(json_array_get(position, i + 1));
}

double position_logprob(const json_t *position, const json_t *token)
{
    for (size_t i = 0; i < json_array_size(position); i += 2)
        if (json_equal(json_array_get(position, i), token))
            return logprob_at(position, i);
    return NAN;
}

/* No token that is left out is likelier than this. The first is listed however unlikely it is. */
static double least_listed(const json_t *position)
{
    double least = 0;
    for (size_t i = 2; i < json_array_size(position); i += 2)
        least = fmin(least, logprob_at(position, i));
    return least;
}

double position_error(const json_t *recorded, const json_t *judged)
{
    const json_t *sides[] = {recorded, judged};
    double sum = 0;
    int n = 0;
    for (int side = 0; side < 2; side++) {
        const json_t *own = sides[side], *other = sides[!side];
        const double bound = least_listed(other);
        for (size_t i = 0; i < json_array_size(own); i += 2) {
            const double here = logprob_at(own, i), there = position_logprob(other, json_array_get(own, i));
            if (isnan(there) ? here > bound : own == recorded) {
                sum += fabs(here - (isnan(there) ? bound : there));
                n++;
            }
        }
    }
    return n ? sum / n : 0;
}

void error_list_add(struct error_list *list, double error)
{
    list->errors = xgrow(list->errors, &list->capacity, list->count + 1, sizeof *list->errors);
    list->errors[list->count++] = error;
}

void error_list_free(struct error_list *list)
{
    free(list->errors);
    *list = (struct error_list){0};
}

static int ascending(const void *a, const void *b)
{
    const double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

static double quantile(const double *sorted, size_t n, double share)
{
    const double place = share * (double)(n - 1);
    const size_t below = (size_t)place;
    return sorted[below] + (place - (double)below) * (sorted[MIN(below + 1, n - 1)] - sorted[below]);
}

struct deviation deviation_of(const struct error_list *list)
{
    struct deviation d = {0};
    const size_t count = list->count, n_stretches = CEIL_DIV(count, STRETCH_POSITIONS);
    if (count == 0)
        return d;
    double *sorted = xcalloc(count, sizeof *sorted);
    memcpy(sorted, list->errors, count * sizeof *sorted);
    for (size_t i = 0; i < n_stretches; i++) { /* of equal lengths, so that the last is no stub */
        const size_t first = i * count / n_stretches, end = (i + 1) * count / n_stretches, n = end - first;
        qsort(sorted + first, n, sizeof *sorted, ascending);
        const double bulk = quantile(sorted + first, n, 0.5) / (1 + MEDIAN_SPREAD / (double)n);
        const double tail = quantile(sorted + first, n, 0.9) / (1 + TAIL_SPREAD / (double)n) / TAIL_FACTOR;
        if (i == 0 || fmax(bulk, tail) > d.value)
            d = (struct deviation){.value = fmax(bulk, tail), .first = first, .end = end};
    }
    qsort(sorted, count, sizeof *sorted, ascending);
    d.median = quantile(sorted, count, 0.5);
    d.p90 = quantile(sorted, count, 0.9);
    d.largest = sorted[count - 1];
    free(sorted);
    return d;
}
