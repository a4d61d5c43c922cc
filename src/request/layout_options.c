#include "request/layout_options.h"

#include <stdlib.h>
#include <string.h>

/* Returns their number, or 0 if the text is no such list. */
static int parse_counts(const char *text, int counts[MAX_STAGES])
{
    static const char separators[] = ", /";
    int n = 0;
    for (const char *at = text + strspn(text, separators); *at; at += strspn(at, separators)) {
        const size_t length = strcspn(at, separators);
        if (n == MAX_STAGES || length > 4 || strspn(at, "0123456789") < length)
            return 0;
        if ((counts[n++] = (int)strtol(at, NULL, 10)) == 0)
            return 0;
        at += length;
    }
    return n;
}

struct layout layout_read(const struct json_fields *f)
{
    struct layout l = ONE_RANK;
    const char *list = json_field_string(f, "stage_layers", NULL);
    const int n_listed = list ? parse_counts(list, l.stage_layers) : 1;
    if (n_listed == 0)
        json_field_fail(f, "stage_layers", "must give each stage's number of layers, such as 25,25,24,19");
    l.tp = (int)json_field_int(f, "tp", 1, 1, MAX_RANKS);
    l.pp = (int)json_field_int(f, "pp", n_listed ? n_listed : 1, 1, MAX_STAGES);
    l.dp = (int)json_field_int(f, "dp", 1, 1, MAX_RANKS);
    l.ep = (int)json_field_int(f, "ep", 1, 1, MAX_RANKS);
    l.cp = (int)json_field_int(f, "cp", 1, 1, MAX_RANKS);
    if (list && n_listed != l.pp)
        json_field_fail(f, "stage_layers", "lists %d stages, but --pp is %d", n_listed, l.pp);
    return l;
}
