/* Metrics in Prometheus's text format. A family is announced once, and its samples follow it. */
#pragma once

#include "base/buffer.h"

#define METRICS_CONTENT_TYPE "text/plain; version=0.0.4; charset=utf-8"

/* `type` is "counter" or "gauge". */
void metrics_family(struct buffer *out, const char *name, const char *type, const char *help);

/* `labels` is NULL, or names and values in turn that end in NULL. A value may be any UTF-8. */
void metrics_sample(struct buffer *out, const char *name, const char *const *labels, double value);

/* Families of one sample. */
void metrics_counter(struct buffer *out, const char *name, const char *help, double value);
void metrics_gauge(struct buffer *out, const char *name, const char *help, double value);

enum { HISTOGRAM_BOUNDS = 24 };

/* Of durations, from a millisecond to an hour. It starts as `{0}`. */
struct histogram {
    uint64_t counts[HISTOGRAM_BOUNDS + 1];
    double sum_s;
};

void histogram_add(struct histogram *h, double duration_s);
void metrics_histogram(struct buffer *out, const char *name, const char *help, const struct histogram *h);

enum { STATUS_CLIENT_LEFT = 499 }; /* never sent; nginx's number */

/* Requests that have ended, by route and status. It starts as `{0}`. */
struct tallies {
    struct tally {
        const char *route; /* one of a fixed few, which last for good */
        int status;
        uint64_t count;
    } * items;
    size_t count, capacity;
};

void tallies_add(struct tallies *t, const char *route, int status);
void tallies_free(struct tallies *t);
void metrics_tallies(struct buffer *out, const char *name, const struct tallies *t);
