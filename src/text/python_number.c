#include "text/python_number.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { NUMBER_BYTES = 40 };

struct decimal {
    uint64_t digits;
    int exponent; /* the number is digits * 10^exponent */
};

static struct decimal round_to(double value, int n_digits)
{
    char text[NUMBER_BYTES];
    snprintf(text, sizeof text, "%.*e", n_digits - 1, value);
    struct decimal d = {0};
    const char *at = text;
    for (; *at != 'e'; at++)
        if (*at >= '0' && *at <= '9')
            d.digits = 10 * d.digits + (uint64_t)(*at - '0');
    d.exponent = (int)strtol(at + 1, NULL, 10) - (n_digits - 1);
    return d;
}

static bool reads_as(struct decimal d, double value)
{
    char text[NUMBER_BYTES];
    snprintf(text, sizeof text, "%" PRIu64 "e%d", d.digits, d.exponent);
    return strtod(text, NULL) == value;
}

static struct decimal shortest(double value)
{
    for (int n_digits = 1; n_digits < DBL_DECIMAL_DIG; n_digits++) {
        struct decimal d = round_to(value, n_digits);
        if (reads_as(d, value))
            return d;
        /* Doubles lie twice as far apart above a power of two as below it, so the next decimal up may
         * read back where the nearest does not. */
        d.digits++;
        if (reads_as(d, value))
            return d;
    }
    return round_to(value, DBL_DECIMAL_DIG);
}

void python_add_float(struct buffer *out, double value)
{
    static const char zeros[] = "0000000000000000";
    if (signbit(value) && !isnan(value))
        buffer_add_char(out, '-');
    if (!isfinite(value)) {
        buffer_add_text(out, isnan(value) ? "nan" : "inf");
        return;
    }
    const struct decimal d = shortest(fabs(value));
    char digits[NUMBER_BYTES];
    const int n_digits = snprintf(digits, sizeof digits, "%" PRIu64, d.digits);
    const int point = n_digits + d.exponent; /* digits before the decimal point */
    if (point > 16 || point < -3)
        buffer_printf(out, "%c%s%se%+03d", digits[0], n_digits > 1 ? "." : "", digits + 1, point - 1);
    else if (point <= 0)
        buffer_printf(out, "0.%.*s%s", -point, zeros, digits);
    else if (point >= n_digits)
        buffer_printf(out, "%s%.*s.0", digits, point - n_digits, zeros);
    else
        buffer_printf(out, "%.*s.%s", point, digits, digits + point);
}
