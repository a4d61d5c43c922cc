#pragma once

#include <locale.h>
#include <stdlib.h>

/* strtod, with a decimal point in any locale: a program that embeds cairn may have chosen a comma. */
static inline double decimal_read(const char *text, char **end)
{
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    const double real = strtod_l(text, end, plain);
    freelocale(plain);
    return real;
}
