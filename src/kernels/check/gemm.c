/* Checks a matrix kernel in two halves, so that each has a tolerance from its own arithmetic: the prepared
 * inputs against the originals, and the product against f64 on exactly those inputs. */
#include "kernels/check/check.h"

#include <float.h>
#include <math.h>

#include "base/alloc.h"
#include "base/random.h"

enum { MAX_INPUTS = 4 * GROUP_INPUTS };
static const float GUARD = -12345;

struct gemm_case {
    const struct gemm_kernel *kernel;
    struct random random;
    size_t n_rows, n_groups, record_bytes, y_stride;
    int n_inputs;
    bool saturated; /* every value as large as it can be, to provoke overflow */
    int n_peaks;    /* if so, a rotated group has only that many, at its start */
    float unit;     /* of the inputs */
    char *panel, *records;
    double *inputs; /* [row][MAX_INPUTS], as the records hold them */
    float *y;
};

static float random_value(struct gemm_case *c)
{
    return c->saturated ? 1 : random_signed(&c->random) * (random_below(&c->random, 50) ? 1.0F : 30.0F);
}

/* A comb rotates to as many equal values as its teeth are apart. */
static float comb_value(const struct gemm_case *c, size_t k)
{
    return k % c->n_peaks ? 0 : rotation_signs[k % GROUP_INPUTS];
}

static void fill_panel(struct gemm_case *c)
{
    const enum panel_format format = c->kernel->format;
    const size_t n = (size_t)PANEL_OUTPUTS * c->n_inputs;
    struct panel_source source = {
        .n_outputs = PANEL_OUTPUTS, .n_inputs = c->n_inputs, .short_sums = c->kernel->short_sums};
    source.type = format == PANEL_MXFP4                         ? DTYPE_U8
                  : format == PANEL_F16                         ? DTYPE_F16
                  : format == PANEL_BF16 || format == PANEL_Q12 ? DTYPE_BF16
                                                                : DTYPE_F32;
    void *values = xcalloc(n, sizeof(float));
    uint8_t *scales = xmalloc(n);
    for (size_t i = 0; i < n; i++) {
        const float value = random_value(c);
        if (source.type == DTYPE_U8)
            ((uint8_t *)values)[i] = c->saturated ? 0x77 : (uint8_t)random_bits(&c->random);
        else if (source.type == DTYPE_F32)
            ((float *)values)[i] = c->saturated ? comb_value(c, i % c->n_inputs) : value;
        else if (c->saturated && format == PANEL_Q12)
            ((uint16_t *)values)[i] = f32_to_bf16(255.0F / 256); /* just fills its scale */
        else
            ((uint16_t *)values)[i] = source.type == DTYPE_F16 ? f32_to_f16(value) : f32_to_bf16(value);
        scales[i] =
            (uint8_t)(120 + random_below(&c->random,
                                         c->n_rows % 3 ? 8 : 12)); /* near enough to share a sum, or not */
    }
    source.values = values;
    source.scales = scales;
    panel_pack(c->panel, format, &source);
    free(values);
    free(scales);
}

/* One prepared value, and how far it may lie from `original`. */
static double record_value(const struct gemm_kernel *kernel, const void *record, int k, float original,
                           double *tolerance)
{
    const int block = kernel->format == PANEL_MXFP4 ? k / MXFP4_BLOCK : 0;
    const int place = gemm_record_place(kernel->format, kernel->input, k);
    if (kernel->input == INPUT_I8) {
        const struct i8_record *narrow = record;
        const double scale = (double)narrow->scale[block] * gemm_level_unit(kernel->format, kernel->input);
        *tolerance = 0.501 * scale;
        return scale * narrow->values[place];
    }
    if (kernel->input == INPUT_I16) {
        const struct i16_record *narrow = record;
        const double scale = (double)narrow->scale * gemm_level_unit(kernel->format, kernel->input);
        *tolerance = 0.51 * scale;
        return scale * narrow->values[place];
    }
    *tolerance = kernel->input == INPUT_BF16 ? fabsf(original) / 256 : 0;
    return kernel->input == INPUT_BF16 ? bf16_to_f32(((const uint16_t *)record)[k])
                                       : ((const float *)record)[k];
}

static bool prepare_row(struct gemm_case *c, size_t row, struct error *err)
{
    const struct gemm_kernel *kernel = c->kernel;
    const bool rotated = panel_is_rotated(kernel->format);
    /* Half steps in the largest value. For short sums, sixteen equal values get the fewest. */
    const double steps = kernel->short_sums ? 87 : 253;
    const double least_step = kernel->short_sums ? sqrtf(FLT_MIN) : 0;
    float x[MAX_INPUTS] = {0};
    for (int k = 0; k < c->n_inputs && row != 2; k++) /* one row stays zero */
        x[k] = c->unit * (c->saturated && rotated ? comb_value(c, k) : random_value(c));
    kernel->prepare(c->records + row * c->record_bytes, c->n_rows * c->record_bytes, x, c->n_inputs,
                    kernel->format);
    for (size_t group = 0; group < c->n_groups; group++) {
        float *want = x + group * GROUP_INPUTS;
        if (rotated)
            rotate_group(want);
        float largest = 0;
        for (int k = 0; k < GROUP_INPUTS; k++)
            largest = fmaxf(largest, fabsf(want[k]));
        for (int k = 0; k < GROUP_INPUTS; k++) {
            double tolerance;
            const double got = record_value(kernel, c->records + (group * c->n_rows + row) * c->record_bytes,
                                            k, want[k], &tolerance);
            if (!(fabs(got - want[k]) <= fmin(tolerance, largest / steps + least_step)))
                return error_set(err, ERR_NUMERIC, "input %d is prepared as %g, not %g", k, got, want[k]);
            c->inputs[row * MAX_INPUTS + group * GROUP_INPUTS + k] = got;
        }
    }
    return true;
}

static void multiply(const struct gemm_case *c, float *y, size_t row, size_t n_rows, size_t group,
                     size_t n_groups)
{
    const char *w = c->panel + group * panel_group_bytes(c->kernel->format);
    c->kernel->run(&(struct gemm_block){
        .y = y,
        .y_stride = c->y_stride,
        .accumulate = group > 0,
        .x = c->records + (group * c->n_rows + row) * c->record_bytes,
        .x_group_bytes = c->n_rows * c->record_bytes,
        .w = w,
        .n_rows = (int)n_rows,
        .n_groups = (int)n_groups,
        .ahead = w,
    });
}

static bool check_row(const struct gemm_case *c, size_t row, const float *weights, struct error *err)
{
    const float *y = c->y + row * c->y_stride;
    float alone[PANEL_OUTPUTS] = {0};
    for (size_t group = 0; group < c->n_groups; group++)
        multiply(c, alone, row, 1, group, 1);
    for (size_t output = 0; output < PANEL_OUTPUTS; output++) {
        double want = 0;
        double magnitude = 0;
        for (size_t k = 0; k < c->n_groups * GROUP_INPUTS; k++) {
            const double term = c->inputs[row * MAX_INPUTS + k] * weights[k * PANEL_OUTPUTS + output];
            want += term;
            magnitude += fabs(term);
        }
        if (!(fabs(y[output] - want) <= magnitude * MAX_INPUTS * 0x1p-24))
            return error_set(err, ERR_NUMERIC, "row %zu, output %zu is %g, not %g", row, output, y[output],
                             want);
        if (f32_bits(y[output]) != f32_bits(alone[output]))
            return error_set(err, ERR_NUMERIC, "row %zu has other bits alone than among its neighbours", row);
    }
    for (size_t output = PANEL_OUTPUTS; output < c->y_stride; output++)
        if (y[output] != GUARD)
            return error_set(err, ERR_NUMERIC, "row %zu is written past its end", row);
    return true;
}

/* A NaN among the inputs must come out, or a broken model would pass for a sound one. */
static bool check_nan(struct gemm_case *c, struct error *err)
{
    float x[MAX_INPUTS] = {1};
    x[random_below(&c->random, c->n_inputs)] = NAN;
    c->kernel->prepare(c->records, c->n_rows * c->record_bytes, x, c->n_inputs, c->kernel->format);
    multiply(c, c->y, 0, 1, 0, c->n_groups);
    return isnan(c->y[0]) || error_set(err, ERR_NUMERIC, "a NaN input gives %g", c->y[0]);
}

static bool check_case(struct gemm_case *c, struct error *err)
{
    const enum panel_format format = c->kernel->format;
    c->n_groups = (size_t)CEIL_DIV(c->n_inputs, GROUP_INPUTS);
    c->record_bytes = gemm_record_bytes(c->kernel->input);
    c->y_stride = PANEL_OUTPUTS + (c->kernel->input < INPUT_I16 ? 3 : 0);
    c->panel = xcalloc_aligned(c->n_groups, panel_group_bytes(format));
    c->records = xcalloc_aligned(c->n_groups * c->n_rows, c->record_bytes);
    c->inputs = xcalloc(c->n_rows * MAX_INPUTS, sizeof *c->inputs);
    c->y = xcalloc((c->n_rows + 1) * c->y_stride, sizeof *c->y);
    float(*weights)[PANEL_OUTPUTS] = xcalloc(MAX_INPUTS, sizeof *weights);

    fill_panel(c);
    for (size_t group = 0; group < c->n_groups; group++)
        panel_unpack_group(weights + group * GROUP_INPUTS, format,
                           c->panel + group * panel_group_bytes(format));
    for (size_t i = 0; i < (c->n_rows + 1) * c->y_stride; i++)
        c->y[i] = GUARD;
    bool ok = true;
    for (size_t row = 0; ok && row < c->n_rows; row++)
        ok = prepare_row(c, row, err);
    multiply(c, c->y, 0, c->n_rows, 0, c->n_groups);
    for (size_t row = 0; ok && row < c->n_rows; row++)
        ok = check_row(c, row, (const float *)weights, err);
    if (ok && c->y[c->n_rows * c->y_stride] != GUARD)
        ok = error_set(err, ERR_NUMERIC, "a row past the last is written");
    ok = ok && check_nan(c, err);

    free(weights);
    free(c->y);
    free(c->inputs);
    free(c->records);
    free(c->panel);
    return ok;
}

bool check_gemm(const struct gemm_kernel *kernel, uint64_t seed, struct error *err)
{
    const int widths[] = {1, 33, 64, 65, 127, 192, MAX_INPUTS};
    struct gemm_case c = {.kernel = kernel, .random = {seed}, .n_peaks = GROUP_INPUTS, .unit = 1};
    for (c.n_rows = 1; c.n_rows <= 3 * (size_t)MAX(kernel->tile_rows, 4); c.n_rows++) {
        const int width = widths[c.n_rows % COUNT_OF(widths)];
        c.n_inputs = kernel->format == PANEL_MXFP4 ? ROUND_UP(width, MXFP4_BLOCK) : width;
        c.saturated = c.n_rows % 5 == 0;
        if (!check_case(&c, err))
            return error_prefix(err, "%zu rows of %d inputs", c.n_rows, c.n_inputs);
    }
    /* Two peaks test the limit of one instruction, and more that of a run. Tiny ones have no squares. */
    c = (struct gemm_case){kernel, c.random, .n_rows = 1, .n_inputs = GROUP_INPUTS, .saturated = true};
    for (c.n_peaks = 1; c.n_peaks <= GROUP_INPUTS; c.n_peaks *= 2) {
        for (int tiny = 0; tiny < 2; tiny++) {
            c.unit = tiny ? 0x1p-85F : 1;
            if (!check_case(&c, err))
                return error_prefix(err, "%d peaks of %g", c.n_peaks, c.unit);
        }
    }
    return true;
}
