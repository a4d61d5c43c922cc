#include "base/units.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/decimal.h"

struct size_text format_bytes(uint64_t size_bytes)
{
    static const char *const units[] = {"B", "kB", "MB", "GB", "TB", "PB", "EB"};
    double value = (double)size_bytes;
    int unit = 0;
    for (; value >= 999.5; unit++)
        value /= 1000;
    struct size_text size;
    snprintf(size.text, sizeof size.text, "%.3g %s", value, units[unit]);
    return size;
}

bool parse_bytes(const char *text, uint64_t *size_bytes)
{
    static const char prefixes[] = "KMGTP";
    if (!isdigit((unsigned char)text[0]))
        return false;
    char *unit;
    double value = decimal_read(text, &unit);
    unit += strspn(unit, " ");
    const char *prefix = *unit ? strchr(prefixes, toupper((unsigned char)*unit)) : NULL;
    unit += prefix != NULL;
    const bool decimal = strcasecmp(unit, "B") == 0;
    if (*unit && !decimal && !(prefix && strcasecmp(unit, "iB") == 0))
        return false;
    if (prefix)
        value *= pow(decimal ? 1000 : 1024, (double)(prefix - prefixes + 1));
    if (value >= 0x1p63)
        return false;
    *size_bytes = (uint64_t)value;
    return true;
}
