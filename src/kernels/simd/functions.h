/* Exponentials and what is built on them, to within a few units in the last place. NaN stays NaN. */
#pragma once

#include "kernels/simd/lanes.h"

/* exp(x) = power * (1 + fraction), where power is 2^n. For |x| up to 87. */
struct split_exp {
    vf power, fraction;
};

INLINE struct split_exp split_exp(vf x)
{
    const vi n = vf_round(x * 1.44269504F);
    /* ln 2 is taken in two parts, the first with few enough bits that its multiple is exact. */
    vf r = vf_fma(vi_to_float(n), vf_splat(-0.693359375F), x);
    r = vf_fma(vi_to_float(n), vf_splat(2.12194440e-4F), r);
    /* Taylor's series: |r| <= 0.35, so the first term left out is below 1e-8. */
    static const float terms[] = {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 1.0F / 2, 1};
    vf series = vf_splat(1.0F / 5040);
    FOR_UNROLLED (int i = 0; i < 6; i++)
        series = vf_fma(series, r, vf_splat(terms[i]));
    return (struct split_exp){(vf)(((vu)n + 127) << 23), series * r};
}

/* For x up to 80. Zero below exp(-80), so that no subnormal number, with its slow arithmetic, comes of it. */
INLINE vf vf_exp_of_small(vf x)
{
    const struct split_exp e = split_exp(vf_max(vf_splat(-80), x));
    return vf_select(x < -80, vf_splat(0), vf_fma(e.power, e.fraction, e.power));
}

INLINE vf vf_exp(vf x)
{
    return vf_exp_of_small(vf_min(vf_splat(80), x));
}

INLINE vf vf_sigmoid(vf x)
{
    return 1 / (1 + vf_exp(-x));
}

INLINE vf vf_tanh(vf x)
{
    /* By exp(2x) - 1, formed without the cancellation that would ruin a small x. */
    const struct split_exp e = split_exp(2 * vf_min(vf_splat(10), vf_max(vf_splat(-10), x)));
    const vf less_one = vf_fma(e.power, e.fraction, e.power - 1);
    return less_one / (less_one + 2);
}

INLINE vf vf_softplus(vf x)
{
    /* log(1 + t) = 2 atanh(z), with z = t / (2 + t) at most 1/3. */
    const vf t = vf_exp(-vf_abs(x));
    const vf z = t / (2 + t);
    vf series = vf_splat(0);
    FOR_UNROLLED (int power = 15; power >= 1; power -= 2)
        series = vf_fma(series, z * z, vf_splat(2.0F / (float)power));
    return vf_fma(series, z, vf_max(vf_splat(0), x));
}
