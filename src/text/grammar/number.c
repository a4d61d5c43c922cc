#include "text/grammar/number.h"

#include <float.h>
#include <math.h>

#include "base/alloc.h"
#include "base/decimal.h"
#include "text/json_reader.h"
#include "text/python_number.h"

#define ONE ((decimal)1000000000000000000)
#define FRACTIONS_END (ONE * 1000000000000000) /* 1e15 */
#define DECIMALS_END (ONE * ONE * 10)          /* 1e19 */

enum { N_PLACES = 18, MAX_EXPONENT = 99, MAX_TRIES = 64 };
enum phase { START, AFTER_SIGN, WHOLE, FRACTION, AFTER_E, EXPONENT };

static decimal power_of_ten(int n)
{
    decimal power = 1;
    while (n-- > 0)
        power *= 10;
    return power;
}

static decimal common_divisor(decimal a, decimal b)
{
    return b == 0 ? a : common_divisor(b, a % b);
}

static decimal common_multiple(decimal a, decimal b)
{
    const decimal factor = a / common_divisor(a, b);
    return factor >= DECIMALS_END / b ? DECIMALS_END : factor * b;
}

static decimal round_up(decimal x, decimal step)
{
    return x > 0 ? CEIL_DIV(x, step) * step : x / step * step;
}

bool number_read(const json_t *value, double *nearest)
{
    const char *wide = json_wide_number(value);
    *nearest = wide ? decimal_read(wide, NULL) : json_number_value(value);
    return wide || json_is_number(value);
}

/* The number that `x` is printed as, rounded up. */
static decimal from_double(double x)
{
    if (!(fabs(x) < 1e19))
        return x < 0 ? -DECIMALS_END : DECIMALS_END;
    if (fabs(x) >= 0x1p53)
        return (decimal)x * ONE;
    struct buffer text = {0};
    python_add_float(&text, fabs(x));
    decimal digits = 0;
    int shift = N_PLACES;
    const char *c = text.data;
    for (bool in_fraction = false; *c && *c != 'e'; c++) {
        in_fraction |= *c == '.';
        if (*c != '.') {
            digits = digits * 10 + (*c - '0');
            shift -= in_fraction;
        }
    }
    shift += *c ? (int)strtol(c + 1, NULL, 10) : 0;
    buffer_free(&text);
    digits = x < 0 ? -digits : digits;
    const decimal scale = power_of_ten(MIN(abs(shift), 36));
    return shift >= 0 ? digits * scale : round_up(digits, scale) / scale;
}

static decimal from_json(const json_t *number, double nearest)
{
    return json_is_integer(number) ? json_integer_value(number) * ONE : from_double(nearest);
}

struct number_range number_range_all(bool is_integer)
{
    return (struct number_range){.min = 1 - DECIMALS_END,
                                 .max = DECIMALS_END - 1,
                                 .step = is_integer ? ONE : 1,
                                 .rough_min = -DBL_MAX,
                                 .rough_max = DBL_MAX,
                                 .is_integer = is_integer};
}

struct number_range number_range_between(int first, int last)
{
    return (struct number_range){.min = first * ONE,
                                 .max = last * ONE,
                                 .step = ONE,
                                 .rough_min = first,
                                 .rough_max = last,
                                 .is_integer = true};
}

/* An upper bound is a lower bound on the negated number. */
void number_range_bound(struct number_range *r, const json_t *bound, bool is_upper, bool is_exclusive)
{
    double rough;
    number_read(bound, &rough);
    rough = is_upper ? -rough : rough;
    const bool is_wide = fabs(rough) >= 0x1p53;
    if (is_exclusive)
        rough = nextafter(rough, INFINITY);
    decimal exact = from_double(rough);
    if (is_wide && json_is_integer(bound))
        exact = json_integer_value(bound) * (is_upper ? -ONE : ONE) + is_exclusive;
    if (is_upper) {
        r->max = MIN(r->max, -exact);
        r->rough_max = MIN(r->rough_max, -rough);
    } else {
        r->min = MAX(r->min, exact);
        r->rough_min = MAX(r->rough_min, rough);
    }
}

bool number_range_multiple(struct number_range *r, const json_t *divisor)
{
    double rough;
    number_read(divisor, &rough);
    const bool is_float = !json_is_integer(divisor);
    if (is_float && (from_double(rough) != -from_double(-rough) || (r->divisor != 0 && r->divisor != rough)))
        return false;
    r->step = common_multiple(r->step, from_json(divisor, rough));
    r->divisor = is_float ? rough : r->divisor;
    return true;
}

/* Validators divide in floating point, where 0.07 is no multiple of 0.01. Such a value is never written. */
static bool divides(const struct number_range *r, decimal x)
{
    if (r->divisor == 0)
        return true;
    const decimal unit = common_divisor(ONE, r->step), units = x / unit, units_in_one = ONE / unit;
    const double quotient = (double)units / (double)units_in_one / r->divisor;
    return fabs((double)units) < 0x1p53 && quotient == floor(quotient);
}

/* Whether the range holds a number of this sign, whose size is from `first` up to but not including `end`. */
static bool holds_any(const struct number_range *r, bool is_negative, decimal first, decimal end)
{
    const decimal low = MAX(first, is_negative ? MAX(-r->max, 1) : r->min);
    const decimal high = MIN(end - 1, is_negative ? -r->min : r->max);
    if (low > high)
        return false;
    const decimal step = low >= FRACTIONS_END ? common_multiple(r->step, ONE) : r->step;
    decimal x = round_up(low, step);
    for (int i = 0; i < MAX_TRIES && x <= high; i++, x += step)
        if (divides(r, x) && (x < FRACTIONS_END || x % ONE == 0))
            return true;
    return false;
}

/* Whether it holds one whose digits begin with those of `whole`. */
static bool holds_longer(const struct number_range *r, bool is_negative, decimal whole)
{
    if (whole == 0)
        return holds_any(r, is_negative, 0, ONE);
    for (decimal unit = ONE; whole * unit < DECIMALS_END; unit *= 10)
        if (holds_any(r, is_negative, whole * unit, (whole + 1) * unit))
            return true;
    return false;
}

static bool holds_sign(const struct number_range *r, bool is_negative)
{
    for (int digit = 0; digit <= 9; digit++)
        if (holds_longer(r, is_negative, digit))
            return true;
    return false;
}

bool number_range_is_empty(const struct number_range *r)
{
    return !holds_sign(r, false) && !holds_sign(r, true);
}

bool number_range_holds(const struct number_range *r, const json_t *number)
{
    double rough;
    number_read(number, &rough);
    if (!json_is_integer(number) &&
        (r->step == 1 || (r->step == ONE && r->divisor == 0 && rough == floor(rough))))
        return rough >= r->rough_min && rough <= r->rough_max;
    const decimal x = from_json(number, rough);
    return x >= r->min && x <= r->max && x % r->step == 0 && divides(r, x);
}

bool number_range_ends(const struct number_range *r, int64_t *first, int64_t *last, int64_t *step)
{
    const decimal beyond = 3 * FRACTIONS_END; /* a step of this leaves the range from any place in it */
    *first = (int64_t)(MIN(round_up(MAX(r->min, -FRACTIONS_END), r->step), beyond) / ONE);
    *last = (int64_t)(MIN(r->max, FRACTIONS_END) / ONE) - (r->max < 0 && r->max % ONE != 0);
    *step = (int64_t)(MIN(r->step, beyond) / ONE);
    return r->divisor == 0 && r->min < FRACTIONS_END && r->max > -FRACTIONS_END;
}

static decimal size_of(const struct number_place *p)
{
    return p->whole * ONE + p->fraction;
}

/* Whether an exponent from `first` to `last` keeps the number in range, by a margin that covers rounding. */
static bool holds_exponent(const struct number_range *r, const struct number_place *p, int first, int last)
{
    const double low = p->is_negative ? -r->rough_max : r->rough_min,
                 high = p->is_negative ? -r->rough_min : r->rough_max;
    const double digits = log10((double)size_of(p) / (double)ONE);
    const double least = low > 0 ? ceil(log10(low) - digits + 1e-9) : -INFINITY;
    return high > 0 && MAX(least, first) <= MIN(floor(log10(high) - digits - 1e-9), last);
}

static bool holds_signed_exponent(const struct number_range *r, const struct number_place *p, int first,
                                  int last)
{
    return p->exponent_is_negative ? holds_exponent(r, p, -last, -first) : holds_exponent(r, p, first, last);
}

static bool take_exponent(const struct number_range *r, struct number_place *p, int symbol)
{
    const bool is_first = p->phase == AFTER_E;
    p->phase = EXPONENT;
    if (is_first && (symbol == '-' || symbol == '+')) {
        p->exponent_is_negative = symbol == '-';
        return holds_signed_exponent(r, p, 0, MAX_EXPONENT);
    }
    if (symbol < '0' || symbol > '9' || p->n_digits == 2)
        return false;
    const int e = p->exponent = (uint8_t)(p->exponent * 10 + symbol - '0');
    return ++p->n_digits == 1
               ? holds_signed_exponent(r, p, e, e) || holds_signed_exponent(r, p, 10 * e, 10 * e + 9)
               : holds_signed_exponent(r, p, e, e);
}

static bool take_digit(const struct number_range *r, struct number_place *p, int digit)
{
    if (p->phase == FRACTION) {
        if (p->n_digits == N_PLACES)
            return false;
        const decimal unit = power_of_ten(N_PLACES - ++p->n_digits);
        p->fraction += (uint64_t)(digit * unit);
        return holds_any(r, p->is_negative, size_of(p), size_of(p) + unit);
    }
    if (p->phase == WHOLE && (p->whole == 0 || p->whole >= ONE))
        return false;
    p->phase = WHOLE;
    p->whole = p->whole * 10 + (uint64_t)digit;
    return holds_longer(r, p->is_negative, p->whole);
}

static bool has_mantissa(const struct number_place *p)
{
    return p->phase == WHOLE || (p->phase == FRACTION && p->n_digits > 0);
}

bool number_take(const struct number_range *r, struct number_place *p, int symbol)
{
    if (p->phase >= AFTER_E)
        return take_exponent(r, p, symbol);
    if (symbol >= '0' && symbol <= '9')
        return take_digit(r, p, symbol - '0');
    if (symbol == '-' && p->phase == START) {
        p->phase = AFTER_SIGN;
        p->is_negative = true;
        return holds_sign(r, true);
    }
    if (symbol == '.' && p->phase == WHOLE && !r->is_integer && size_of(p) < FRACTIONS_END) {
        p->phase = FRACTION;
        return holds_any(r, p->is_negative, size_of(p), size_of(p) + ONE);
    }
    if ((symbol == 'e' || symbol == 'E') && has_mantissa(p) && r->step == 1 && r->divisor == 0 &&
        p->whole >= 1 && p->whole <= 9) {
        p->phase = AFTER_E;
        p->n_digits = 0;
        return holds_exponent(r, p, -MAX_EXPONENT, MAX_EXPONENT);
    }
    return false;
}

bool number_may_end(const struct number_range *r, const struct number_place *p)
{
    if (p->phase == EXPONENT)
        return p->n_digits > 0 && holds_signed_exponent(r, p, p->exponent, p->exponent);
    return has_mantissa(p) && holds_any(r, p->is_negative, size_of(p), size_of(p) + 1);
}
