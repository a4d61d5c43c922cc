#include "net/metrics.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"

static const double BOUNDS_S[HISTOGRAM_BOUNDS] = {0.001, 0.0025, 0.005, 0.01, 0.015, 0.025, 0.05, 0.075,
                                                  0.1,   0.15,   0.25,  0.5,  0.75,  1,     1.5,  2.5,
                                                  5,     10,     20,    60,   120,   300,   900,  3600};

void metrics_family(struct buffer *out, const char *name, const char *type, const char *help)
{
    buffer_printf(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static void add_label(struct buffer *out, const char *name, const char *value)
{
    buffer_printf(out, "%s=\"", name);
    for (; *value; value++) {
        if (*value == '\\' || *value == '"' || *value == '\n')
            buffer_add_char(out, '\\');
        buffer_add_char(out, *value == '\n' ? 'n' : *value);
    }
    buffer_add_char(out, '"');
}

void metrics_sample(struct buffer *out, const char *name, const char *const *labels, double value)
{
    buffer_add_text(out, name);
    for (size_t i = 0; labels && labels[i]; i += 2) {
        buffer_add_char(out, i ? ',' : '{');
        add_label(out, labels[i], labels[i + 1]);
        if (!labels[i + 2])
            buffer_add_char(out, '}');
    }
    buffer_printf(out, " %.16g\n", value);
}

void metrics_counter(struct buffer *out, const char *name, const char *help, double value)
{
    metrics_family(out, name, "counter", help);
    metrics_sample(out, name, NULL, value);
}

void metrics_gauge(struct buffer *out, const char *name, const char *help, double value)
{
    metrics_family(out, name, "gauge", help);
    metrics_sample(out, name, NULL, value);
}

void histogram_add(struct histogram *h, double duration_s)
{
    int bucket = 0;
    while (bucket < HISTOGRAM_BOUNDS && duration_s > BOUNDS_S[bucket])
        bucket++;
    h->counts[bucket]++;
    h->sum_s += duration_s;
}

void metrics_histogram(struct buffer *out, const char *name, const char *help, const struct histogram *h)
{
    metrics_family(out, name, "histogram", help);
    uint64_t count = 0;
    for (int i = 0; i < HISTOGRAM_BOUNDS; i++) {
        count += h->counts[i];
        buffer_printf(out, "%s_bucket{le=\"%g\"} %" PRIu64 "\n", name, BOUNDS_S[i], count);
    }
    count += h->counts[HISTOGRAM_BOUNDS];
    buffer_printf(out, "%s_bucket{le=\"+Inf\"} %" PRIu64 "\n", name, count);
    buffer_printf(out, "%s_sum %.9g\n%s_count %" PRIu64 "\n", name, h->sum_s, name, count);
}

void tallies_add(struct tallies *t, const char *route, int status)
{
    size_t i = 0;
    while (i < t->count && (t->items[i].status != status || strcmp(t->items[i].route, route) != 0))
        i++;
    if (i == t->count) {
        t->items = xgrow(t->items, &t->capacity, ++t->count, sizeof *t->items);
        t->items[i] = (struct tally){route, status, 0};
    }
    t->items[i].count++;
}

void tallies_free(struct tallies *t)
{
    free(t->items);
}

void metrics_tallies(struct buffer *out, const char *name, const struct tallies *t)
{
    metrics_family(out, name, "counter", "Requests that have ended. Status 499 means that the client left.");
    for (size_t i = 0; i < t->count; i++) {
        char status[16];
        snprintf(status, sizeof status, "%d", t->items[i].status);
        metrics_sample(out, name, (const char *const[]){"route", t->items[i].route, "status", status, NULL},
                       (double)t->items[i].count);
    }
}
