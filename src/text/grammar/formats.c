/* Each pattern takes the usual ways to write its format, and nothing that the format's RFC refuses. */
#include <string.h>

#include "base/alloc.h"
#include "text/grammar/pattern.h"

#define FOURTH "(0[48]|[2468][048]|[13579][26])"
#define DATE                                                                                              \
    "(?!0000)(\\d{4}-((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)" \
    "|(\\d\\d" FOURTH "|" FOURTH "00)-02-29)"
#define CLOCK "([01]\\d|2[0-3]):[0-5]\\d"
#define TIME CLOCK ":[0-5]\\d(\\.\\d{1,9})?(Z|[+-]" CLOCK ")"
#define COUNT "\\d{1,9}"
#define HOURS "T(" COUNT "H(" COUNT "M(" COUNT "S)?)?|" COUNT "M(" COUNT "S)?|" COUNT "S)"
#define DAYS "(" COUNT "Y(" COUNT "M(" COUNT "D)?)?|" COUNT "M(" COUNT "D)?|" COUNT "D)"
#define LABEL "[A-Za-z0-9]([A-Za-z0-9-]{0,38}[A-Za-z0-9])?"
#define ATOM "[A-Za-z0-9_%+'-]+"
#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define HEX "[0-9a-fA-F]"
#define GROUP HEX "{1,4}"
#define GROUPS(most) "(" GROUP "(:" GROUP "){0," #most "})?"
#define PATH_CHARACTER "([\\w.~!$&'()*+,;=:@-]|%" HEX HEX ")"
#define PATH "(/" PATH_CHARACTER "*)*"
#define QUERY "(\\?(" PATH_CHARACTER "|[/?])*)?(#(" PATH_CHARACTER "|[/?])*)?"
#define URI "[a-z][a-z0-9+.-]{0,15}:(//([\\w.~:-]+@)?[\\w.-]*(:\\d{1,5})?|" PATH_CHARACTER "+)" PATH QUERY

static const struct {
    const char *name, *pattern;
} formats[] = {
    {"date", "^" DATE "$"},
    {"time", "^" TIME "$"},
    {"date-time", "^" DATE "T" TIME "$"},
    {"duration", "^P(" DAYS "(" HOURS ")?|" HOURS "|" COUNT "W)$"},
    {"email", "^(?=[^@]{1,64}@)" ATOM "(\\." ATOM ")*@(" LABEL "\\.){1,4}[A-Za-z]{2,18}$"},
    {"hostname", "^" LABEL "(\\." LABEL "){0,5}$"},
    {"ipv4", "^" OCTET "(\\." OCTET "){3}$"},
    {"ipv6", "^(" GROUP "(:" GROUP "){7}|" GROUPS(3) "::" GROUPS(2) "|" GROUPS(1) "::" GROUPS(4) ")$"},
    {"uuid", "^" HEX "{8}(-" HEX "{4}){3}-" HEX "{12}$"},
    {"uri", "^" URI "$"},
    {"uri-reference", "^(" URI "|(?!//)[\\w.~-]*" PATH QUERY ")$"},
};

const char *pattern_of_format(const char *format)
{
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (strcmp(formats[i].name, format) == 0)
            return formats[i].pattern;
    return NULL;
}
