#include <math.h>

#include "base/dtype.h"
#include "support/check.h"

enum { SIGN = 0x8000, F16_INFINITY = 0x7C00, BF16_INFINITY = 0x7F80 };

static void every_f16_has_the_value_of_its_fields(void **state)
{
    (void)state;
    for (int half = 0; half < F16_INFINITY; half++) {
        const int exponent = half >> 10, fraction = half & 0x3FF;
        const float want =
            exponent ? ldexpf((float)(1024 + fraction), exponent - 25) : ldexpf((float)fraction, -24);
        assert_int_equal(f32_bits(f16_to_f32((uint16_t)half)), f32_bits(want));
        assert_int_equal(f32_bits(f16_to_f32((uint16_t)(half | SIGN))), f32_bits(-want));
    }
}

/* Tries every finite value, and the midpoint above it with both of its neighbours. */
static void check_rounding(uint16_t (*narrow)(float), float (*widen)(uint16_t), int infinity)
{
    for (int half = 0; half < infinity; half++) {
        const double low = widen((uint16_t)half);
        const double step =
            half + 1 < infinity ? widen((uint16_t)(half + 1)) - low : low - widen((uint16_t)(half - 1));
        const float middle = (float)(low + step / 2);
        assert_int_equal(narrow((float)low), half);
        assert_int_equal(narrow(nextafterf(middle, 0)), half);
        assert_int_equal(narrow(middle), half + half % 2);
        assert_int_equal(narrow(-middle), SIGN | (half + half % 2));
        assert_int_equal(narrow(nextafterf(middle, INFINITY)), half + 1);
    }
    assert_true(widen(narrow(-INFINITY)) == -INFINITY);
    assert_true(isnan(widen(narrow(f32_from_bits(0x7F800001))))); /* truncation would make this infinite */
    assert_true(isnan(widen(narrow(f32_from_bits(0x7FFFFFFF))))); /* and rounding would make this zero */
}

static void narrowing_rounds_to_nearest_and_ties_to_even(void **state)
{
    (void)state;
    check_rounding(f32_to_f16, f16_to_f32, F16_INFINITY);
    check_rounding(f32_to_bf16, bf16_to_f32, BF16_INFINITY);
}

static void widens_arrays_of_each_type(void **state)
{
    (void)state;
    float got[3] = {0, 0, 9};
    widen_to_f32(got, (const uint16_t[]){0x3F80, 0xC020}, DTYPE_BF16, 2);
    assert_true(got[0] == 1 && got[1] == -2.5F);
    widen_to_f32(got, (const uint16_t[]){0x3800, 0xC200}, DTYPE_F16, 2);
    assert_true(got[0] == 0.5F && got[1] == -3);
    widen_to_f32(got, (const float[]){0.1F, 7}, DTYPE_F32, 2);
    assert_true(got[0] == 0.1F && got[1] == 7 && got[2] == 9);
}

static void scaled_runs_keep_their_values_and_their_bounds(void **state)
{
    (void)state;
    enum { N = 128 };
    for (int n_large = 1; n_large <= N; n_large++) {
        float values[N];
        for (int i = 0; i < N; i++)
            values[i] = (i % 2 ? -1.0F : 1) * (i < n_large ? 3 + (float)n_large / 37 : 0.01F * (float)i);
        int8_t bytes[N];
        int16_t halves[N];
        const float byte_scale = bf16_to_f32(narrow_to_scaled(bytes, values, DTYPE_I8, N));
        const float half_scale = bf16_to_f32(narrow_to_scaled(halves, values, DTYPE_I16, N));
        double squares = 0;
        for (int i = 0; i < N; i++) {
            assert_close(bytes[i] * byte_scale, values[i], values[0] / 250);
            assert_close(halves[i] * half_scale, values[i], values[0] / 8000);
            squares += (double)halves[i] * halves[i];
        }
        assert_true(squares <= INT32_MAX);
    }
}

static void a_scale_carries_zeros_and_faults(void **state)
{
    (void)state;
    for (enum dtype type = DTYPE_I8; type <= DTYPE_I16; type++) {
        int16_t room[2];
        assert_int_equal(narrow_to_scaled(room, (float[]){0, 0}, type, 2), 0);
        assert_true(isnan(bf16_to_f32(narrow_to_scaled(room, (float[]){1, NAN}, type, 2))));
        assert_true(isnan(bf16_to_f32(narrow_to_scaled(room, (float[]){-INFINITY, 1}, type, 2))));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_f16_has_the_value_of_its_fields),
        cmocka_unit_test(narrowing_rounds_to_nearest_and_ties_to_even),
        cmocka_unit_test(widens_arrays_of_each_type),
        cmocka_unit_test(scaled_runs_keep_their_values_and_their_bounds),
        cmocka_unit_test(a_scale_carries_zeros_and_faults),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
