#include "gateway/decisions.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/json_repaired.h"
#include "base/log.h"

static struct decision *add_entry(struct decisions *d, double time_s, const char *part, const char *action)
{
    struct decision *entry = &d->ring[d->count++ % MAX_DECISIONS];
    entry->time_s = time_s;
    entry->part = part;
    snprintf(entry->action, sizeof entry->action, "%s", action);
    return entry;
}

void decisions_add(struct decisions *d, const char *part, const char *action, const char *reason_format, ...)
{
    struct decision *entry = add_entry(d, calendar_seconds(), part, action);
    va_list arguments;
    va_start(arguments, reason_format);
    vsnprintf(entry->reason, sizeof entry->reason, reason_format, arguments);
    va_end(arguments);
    log_note("%s: %s%s%s", part, entry->action, *entry->reason ? ": " : "", entry->reason);
}

void decisions_restore(struct decisions *d, double time_s, const char *part, const char *action,
                       const char *reason)
{
    struct decision *entry = add_entry(d, time_s, part, action);
    snprintf(entry->reason, sizeof entry->reason, "%s", reason);
}

json_t *decisions_json(const struct decisions *d)
{
    json_t *list = json_array();
    for (uint64_t age = 0; age < d->count && age < MAX_DECISIONS; age++) {
        const struct decision *entry = &d->ring[(d->count - 1 - age) % MAX_DECISIONS];
        json_array_append_new(list, json_pack("{s:f, s:s, s:o, s:o}", "time", entry->time_s, "part",
                                              entry->part, "action", json_repaired(entry->action), "reason",
                                              json_repaired(entry->reason)));
    }
    return list;
}
