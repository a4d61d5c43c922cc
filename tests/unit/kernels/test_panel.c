#include <math.h>

#include "base/alloc.h"
#include "base/random.h"
#include "kernels/panel.h"
#include "support/check.h"

enum { MAX_INPUTS = 3 * GROUP_INPUTS, MAX_VALUES = PANEL_OUTPUTS * MAX_INPUTS };

/* Source values, as stored and as meant. */
struct matrix {
    struct panel_source source;
    float meant[PANEL_OUTPUTS][MAX_INPUTS]; /* padded with zeros */
    void *values;
    uint8_t scales[MAX_VALUES / MXFP4_BLOCK];
};

static float store_mxfp4(struct matrix *m, size_t at, struct random *random)
{
    static const float e2m1[] = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6};
    if (at % MXFP4_BLOCK == 0)
        m->scales[at / MXFP4_BLOCK] = (uint8_t)(100 + random_below(random, 50));
    const int code = random_below(random, 16);
    ((uint8_t *)m->values)[at / 2] |= code << at % 2 * 4;
    return ldexpf(code & 8 ? -e2m1[code & 7] : e2m1[code], m->scales[at / MXFP4_BLOCK] - 127);
}

static float store_float(struct matrix *m, size_t at, float value)
{
    uint16_t *halves = m->values;
    if (m->source.type == DTYPE_BF16)
        return bf16_to_f32(halves[at] = f32_to_bf16(value));
    if (m->source.type == DTYPE_F16)
        return f16_to_f32(halves[at] = f32_to_f16(value));
    return ((float *)m->values)[at] = value;
}

/* The values have no spare bytes after them, so a sanitizer sees any read beyond. */
static void matrix_fill(struct matrix *m, enum dtype type, int n_outputs, int n_inputs)
{
    const size_t n = (size_t)n_outputs * n_inputs;
    *m = (struct matrix){.values = xcalloc(type == DTYPE_U8 ? n / 2 : n, dtype_bytes(type))};
    m->source = (struct panel_source){type, m->values, m->scales, n_outputs, n_inputs, false};
    struct random random = {n};
    for (size_t at = 0; at < n; at++) {
        const size_t output = at / n_inputs;
        m->meant[output][at % n_inputs] =
            type == DTYPE_U8 ? store_mxfp4(m, at, &random)
                             : store_float(m, at, random_signed(&random) * (float)(1 + output));
    }
}

/* Over memory that is not zero. */
static uint8_t *pack(enum panel_format format, const struct panel_source *source)
{
    const size_t size_bytes = CEIL_DIV((size_t)source->n_inputs, GROUP_INPUTS) * panel_group_bytes(format);
    uint8_t *panel = memset(xmalloc(size_bytes), 0xFF, size_bytes);
    panel_pack(panel, format, source);
    return panel;
}

/* One entry of the rotation, from the definition of the Walsh-Hadamard matrix. */
static double rotation(int row, int column)
{
    return (__builtin_parity((unsigned)(row & column)) ? -1 : 1) * (double)rotation_signs[column];
}

/* The weight that input k meets. */
static double unpacked(float group[GROUP_INPUTS][PANEL_OUTPUTS], bool rotated, int k, int output)
{
    double sum = 0;
    for (int row = 0; rotated && row < GROUP_INPUTS; row++)
        sum += rotation(row, k) * group[row][output];
    return rotated ? sum : group[k][output];
}

/* `tolerance` bounds the length of each group's error, as a part of the length of its values. */
static void check_packing(enum panel_format format, enum dtype type, int n_outputs, int n_inputs,
                          double tolerance)
{
    struct matrix m;
    matrix_fill(&m, type, n_outputs, n_inputs);
    uint8_t *panel = pack(format, &m.source);
    for (size_t g = 0; g < CEIL_DIV((size_t)n_inputs, GROUP_INPUTS); g++) {
        float group[GROUP_INPUTS][PANEL_OUTPUTS];
        panel_unpack_group(group, format, panel + g * panel_group_bytes(format));
        for (int output = 0; output < PANEL_OUTPUTS; output++) {
            double error = 0;
            double length = 0;
            for (int k = 0; k < GROUP_INPUTS; k++) {
                const double want = m.meant[output][g * GROUP_INPUTS + k];
                error = hypot(error, unpacked(group, panel_is_rotated(format), k, output) - want);
                length = hypot(length, want);
            }
            assert_close(error, 0, tolerance * length);
        }
    }
    for (int output = 0; format < PANEL_Q12 && output < n_outputs; output++) {
        float row[MAX_INPUTS];
        panel_unpack_output(row, format, panel, output, n_inputs);
        assert_memory_equal(row, m.meant[output], n_inputs * sizeof *row);
    }
    free(panel);
    free(m.values);
}

static void check_shapes(enum panel_format format, enum dtype type, double tolerance)
{
    const int widths[] = {1, 32, 63, 64, 65, 96, 131, MAX_INPUTS};
    for (size_t i = 0; i < COUNT_OF(widths); i++) {
        if (type == DTYPE_U8 && widths[i] % MXFP4_BLOCK)
            continue;
        check_packing(format, type, 1, widths[i], tolerance);
        check_packing(format, type, PANEL_OUTPUTS - 1, widths[i], tolerance);
        check_packing(format, type, PANEL_OUTPUTS, widths[i], tolerance);
    }
}

static void published_formats_are_kept_exactly(void **state)
{
    (void)state;
    for (enum dtype type = DTYPE_F32; type <= DTYPE_F16; type++)
        check_shapes(panel_format_of(type), type, 0);
    check_shapes(PANEL_MXFP4, DTYPE_U8, 0);
}

/* On normal values, 8 bits up to four deviations err by 0.009 of a deviation, and the best 16 levels by
 * 0.097. A single group can be unlucky. */
static void quantised_formats_err_as_their_bits_allow(void **state)
{
    (void)state;
    check_shapes(PANEL_Q12, DTYPE_BF16, 8.0 / Q12_LENGTH);
    for (enum dtype type = DTYPE_F32; type <= DTYPE_F16; type++) {
        check_shapes(PANEL_Q8, type, 0.012);
        check_shapes(PANEL_Q4, type, 0.2);
    }
}

/* `spike` takes the place of one weight in each row; a group that it dominates has the coarsest scale. */
static void check_q12(float spike, double steps_in_length)
{
    struct matrix m;
    matrix_fill(&m, DTYPE_BF16, PANEL_OUTPUTS, GROUP_INPUTS);
    for (size_t output = 0; output < PANEL_OUTPUTS; output++)
        m.meant[output][output] =
            store_float(&m, output * GROUP_INPUTS + output, spike * (float)(1 + output));
    uint8_t *panel = pack(PANEL_Q12, &m.source);
    float group[GROUP_INPUTS][PANEL_OUTPUTS];
    panel_unpack_group(group, PANEL_Q12, panel);
    for (int output = 0; output < PANEL_OUTPUTS; output++) {
        float row[GROUP_INPUTS];
        panel_unpack_output(row, PANEL_Q12, panel, output, GROUP_INPUTS);
        double length = 0;
        for (int k = 0; k < GROUP_INPUTS; k++)
            length = hypot(length, m.meant[output][k]);
        for (int k = 0; k < GROUP_INPUTS; k++) {
            assert_close(group[k][output], m.meant[output][k],
                         fabsf(m.meant[output][k]) >= length / 63 ? 0 : length / steps_in_length);
            assert_close(row[k], group[k][output], 0);
        }
    }
    free(panel);
    free(m.values);
}

static void q12_keeps_every_bit_of_all_but_small_weights(void **state)
{
    (void)state;
    check_q12(0.5F, 32760);
    check_q12(40, 16320);
    check_q12(-40, 16320);
    assert_int_equal(panel_group_bytes(PANEL_Q12), GROUP_INPUTS * PANEL_OUTPUTS * 12 / 8 + SCALES_BYTES);
}

static void q8_runs_fit_short_sums(void **state)
{
    (void)state;
    struct matrix m;
    matrix_fill(&m, DTYPE_F32, PANEL_OUTPUTS, GROUP_INPUTS);
    store_float(&m, 0, 1000); /* rotates to equal values, which make the longest runs */
    m.source.short_sums = true;
    uint8_t *panel = pack(PANEL_Q8, &m.source);
    for (size_t half = 0; half < (size_t)PANEL_OUTPUTS * 2; half++) {
        for (size_t run = 0; run < GROUP_INPUTS; run += Q8_RUN_INPUTS) {
            double length = 0;
            for (size_t step = run / 4; step < (run + Q8_RUN_INPUTS) / 4; step++)
                for (size_t i = 0; i < 2; i++)
                    length = hypot(length, panel[step * STEP_BYTES + half * 2 + i] - Q8_OFFSET);
            assert_true(length <= Q8_RUN_LENGTH);
        }
    }
    free(panel);
    free(m.values);
}

static void zeros_stay_zero_and_broken_weights_stay_broken(void **state)
{
    (void)state;
    const float values[4][2] = {{0, 0}, {1, NAN}, {INFINITY, 1}, {1e-40F, 0}};
    uint16_t halves[8];
    for (size_t i = 0; i < COUNT_OF(halves); i++)
        halves[i] = f32_to_bf16(values[i / 2][i % 2]);
    for (enum panel_format format = PANEL_Q12; format <= PANEL_Q4; format++) {
        const enum dtype type = format == PANEL_Q12 ? DTYPE_BF16 : DTYPE_F32;
        uint8_t *panel =
            pack(format, &(struct panel_source){type, type == DTYPE_F32 ? (const void *)values : halves, NULL,
                                                4, 2, true});
        float group[GROUP_INPUTS][PANEL_OUTPUTS];
        panel_unpack_group(group, format, panel);
        assert_close(unpacked(group, panel_is_rotated(format), 0, 0), 0, 0);
        assert_false(isfinite(unpacked(group, panel_is_rotated(format), 0, 1)));
        assert_false(isfinite(unpacked(group, panel_is_rotated(format), 0, 2)));
        assert_close(unpacked(group, panel_is_rotated(format), 0, 3), 0, 1e-38);
        free(panel);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(published_formats_are_kept_exactly),
        cmocka_unit_test(quantised_formats_err_as_their_bits_allow),
        cmocka_unit_test(q12_keeps_every_bit_of_all_but_small_weights),
        cmocka_unit_test(q8_runs_fit_short_sums),
        cmocka_unit_test(zeros_stay_zero_and_broken_weights_stay_broken),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
