/* Matrix products in FP32. The right operand is read along whichever of its dims is contiguous, a panel at a
 * time, so that it is never copied whole. */
#include "core.h"

#include <string.h>

#define INLINE static inline __attribute__((always_inline))

enum { LANES = 8 };
typedef float lanes __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef uint32_t word_lanes __attribute__((vector_size(4 * LANES), aligned(2), may_alias));

static int64_t least(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

/* ---- b is contiguous along k: each result is a dot product ---- */

enum { DOT_ROWS = 3, DOT_COLUMNS = 4, DOT_DEPTH = 1024, DOT_BLOCK_ROWS = 96 };

struct dots {
    const float *a;
    const float *b[DOT_COLUMNS];
    float *c;
    int64_t a_step, c_step, depth, n_columns;
};

INLINE float total(const lanes *v)
{
    return (((*v)[0] + (*v)[4]) + ((*v)[2] + (*v)[6])) + (((*v)[1] + (*v)[5]) + ((*v)[3] + (*v)[7]));
}

INLINE void dot_tile(const struct dots *d, int64_t row, int n_rows)
{
    const float *a = d->a + row * d->a_step;
    lanes sums[DOT_ROWS][DOT_COLUMNS] = {0};
    int64_t whole = d->depth / LANES * LANES;
    for (int64_t p = 0; p < whole; p += LANES)
#pragma GCC unroll 8
        for (int j = 0; j < DOT_COLUMNS; j++)
#pragma GCC unroll 8
            for (int i = 0; i < n_rows; i++)
                sums[i][j] += *(const lanes *)(a + i * d->a_step + p) * *(const lanes *)(d->b[j] + p);
    float totals[DOT_ROWS][DOT_COLUMNS];
#pragma GCC unroll 8
    for (int i = 0; i < n_rows; i++)
#pragma GCC unroll 8
        for (int j = 0; j < DOT_COLUMNS; j++)
            totals[i][j] = total(&sums[i][j]);
    for (int i = 0; i < n_rows; i++)
        for (int j = 0; j < d->n_columns; j++) {
            for (int64_t p = whole; p < d->depth; p++)
                totals[i][j] += a[i * d->a_step + p] * d->b[j][p];
            d->c[(row + i) * d->c_step + j] += totals[i][j];
        }
}

WIDE static void dot_rows(const struct dots *d, int64_t row, int64_t end)
{
    for (; row + DOT_ROWS <= end; row += DOT_ROWS)
        dot_tile(d, row, DOT_ROWS);
    if (end - row == 2)
        dot_tile(d, row, 2);
    else if (end - row == 1)
        dot_tile(d, row, 1);
}

/* n floats of b from `at`: where they lie, or else decoded into the buffer. */
static const float *floats_of(const struct tensor *b, int64_t at, int64_t step, int64_t n, float *buffer)
{
    if (b->type == F32 && step == 1 && !b->nz_c0)
        return (const float *)b->memory + b->offset + at;
    tensor_read_run(b, at, step, n, buffer);
    return buffer;
}

static void product_by_dots(const float *a, const struct tensor *b, float *c, int64_t m)
{
    int64_t k = b->dims[0], n = b->dims[1];
    _Alignas(64) float panel[DOT_COLUMNS][DOT_DEPTH];
    for (int64_t row = 0; row < m; row += DOT_BLOCK_ROWS)
        for (int64_t p = 0; p < k; p += DOT_DEPTH)
            for (int64_t column = 0; column < n; column += DOT_COLUMNS) {
                struct dots d = {.a = a + p, .a_step = k, .c_step = n};
                d.c = c + column;
                d.depth = least(DOT_DEPTH, k - p);
                d.n_columns = least(DOT_COLUMNS, n - column);
                for (int j = 0; j < DOT_COLUMNS; j++) {
                    int64_t at = p * b->strides[0] + (column + j) * b->strides[1];
                    d.b[j] = j < d.n_columns ? floats_of(b, at, b->strides[0], d.depth, panel[j]) : d.b[0];
                }
                dot_rows(&d, row, least(m, row + DOT_BLOCK_ROWS));
            }
}

/* One row times BF16 weights, which is most of decoding, is bound by memory and so reads the weights in order
 * and in place. A word holds two of them: `a` comes with the even and the odd members of each 16 apart. */
WIDE static void row_times_bf16(const float *a, const uint16_t *b, int64_t b_step, float *c, int64_t n,
                                int64_t k)
{
    for (int64_t column = 0; column < n; column++, b += b_step) {
        lanes sums[4] = {0};
        for (int64_t p = 0; p < k; p += 4L * LANES)
#pragma GCC unroll 8
            for (int64_t i = 0; i < 4; i += 2) {
                word_lanes pairs = *(const word_lanes *)(b + p + i * LANES);
                sums[i] += (lanes)(pairs << 16) * *(const lanes *)(a + p + i * LANES);
                sums[i + 1] += (lanes)(pairs & 0xffff0000) * *(const lanes *)(a + p + (i + 1) * LANES);
            }
        lanes sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
        c[column] = total(&sum);
    }
}

static bool product_of_one_row(const float *a, const struct tensor *b, float *c)
{
    enum { LONGEST = 16384 };
    int64_t k = b->dims[0];
    if (b->type != BF16 || b->nz_c0 || b->strides[0] != 1 || k % (4L * LANES) || k > LONGEST ||
        b->dims[1] < 16)
        return false;
    _Alignas(64) float parted[LONGEST];
    for (int64_t p = 0; p < k; p++)
        parted[p / 16 * 16 + p % 2 * LANES + p % 16 / 2] = a[p];
    row_times_bf16(parted, tensor_data(b), b->strides[1], c, b->dims[1], k);
    return true;
}

/* ---- b is contiguous along n: each result row is a sum of b's rows ---- */

enum { SUM_ROWS = 4, SUM_VECTORS = 4, SUM_DEPTH = 32, SUM_WIDTH = 256 };

struct sums {
    const float *a;
    const float *b[SUM_DEPTH];
    float *c;
    int64_t a_step, c_step, depth, width;
};

INLINE void sum_tile(const struct sums *s, int64_t row, int n_rows, int64_t column, int n_vectors)
{
    const float *a = s->a + row * s->a_step;
    float *c = s->c + row * s->c_step + column;
    lanes sums[SUM_ROWS][SUM_VECTORS] = {0};
    for (int64_t p = 0; p < s->depth; p++) {
#pragma GCC unroll 8
        for (int i = 0; i < n_rows; i++)
#pragma GCC unroll 8
            for (int j = 0; j < n_vectors; j++)
                sums[i][j] += a[i * s->a_step + p] * ((const lanes *)(s->b[p] + column))[j];
    }
#pragma GCC unroll 8
    for (int i = 0; i < n_rows; i++)
#pragma GCC unroll 8
        for (int j = 0; j < n_vectors; j++)
            ((lanes *)(c + i * s->c_step))[j] += sums[i][j];
}

INLINE void sum_strip(const struct sums *s, int64_t row, int n_rows, int n_vectors)
{
    int64_t column = 0, tile_width = (int64_t)n_vectors * LANES;
    for (; column + tile_width <= s->width; column += tile_width)
        sum_tile(s, row, n_rows, column, n_vectors);
    for (; column + LANES <= s->width; column += LANES)
        sum_tile(s, row, n_rows, column, 1);
    for (; column < s->width; column++)
        for (int64_t i = row; i < row + n_rows; i++) {
            float sum = 0;
            for (int64_t p = 0; p < s->depth; p++)
                sum += s->a[i * s->a_step + p] * s->b[p][column];
            s->c[i * s->c_step + column] += sum;
        }
}

WIDE static void sum_rows(const struct sums *s, int64_t m)
{
    int64_t row = 0;
    for (; row + SUM_ROWS <= m; row += SUM_ROWS)
        sum_strip(s, row, SUM_ROWS, 2);
    for (; row < m; row++)
        sum_strip(s, row, 1, SUM_VECTORS);
}

static void product_by_sums(const float *a, const struct tensor *b, float *c, int64_t m)
{
    int64_t k = b->dims[0], n = b->dims[1];
    _Alignas(64) float panel[SUM_DEPTH * SUM_WIDTH];
    /* With few rows the reading of b is most of the work, and that goes faster in long runs. */
    int64_t depth = m < SUM_ROWS ? SUM_DEPTH / 8 : SUM_DEPTH, width = (int64_t)COUNT(panel) / depth;
    struct sums s;
    s.a_step = k;
    s.c_step = n;
    for (int64_t p = 0; p < k; p += depth)
        for (int64_t column = 0; column < n; column += width) {
            s.a = a + p;
            s.c = c + column;
            s.depth = least(depth, k - p);
            s.width = least(width, n - column);
            for (int64_t i = 0; i < s.depth; i++)
                s.b[i] = floats_of(b, (p + i) * b->strides[0] + column * b->strides[1], b->strides[1],
                                   s.width, panel + i * width);
            sum_rows(&s, m);
        }
}

void tensor_product(const float *a, const struct tensor *b, float *c, int64_t m)
{
    int64_t k = b->dims[0], n = b->dims[1];
    if (!m || !n || (m == 1 && k && product_of_one_row(a, b, c)))
        return;
    memset(c, 0, (size_t)(m * n) * sizeof *c);
    if (n < LANES || (b->strides[0] == 1 && k >= 2L * LANES))
        product_by_dots(a, b, c, m);
    else
        product_by_sums(a, b, c, m);
}

void matrix_product(const float *a, const float *b, int64_t k_step, int64_t n_step, float *c, int64_t m,
                    int64_t n, int64_t k)
{
    struct tensor right = tensor_of((void *)b, F32, DIMS(k, n));
    right.strides[0] = k_step;
    right.strides[1] = n_step;
    tensor_product(a, &right, c, m);
}
