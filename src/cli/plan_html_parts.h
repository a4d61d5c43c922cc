/* What the files behind plan_html.h share. */
#pragma once

#include "cli/report_fields.h"

enum { CHART_SERIES = 4 };

/* All that a report has as text goes through this, and so stays text in an element or an attribute. */
void html_add_text(struct buffer *out, const char *text);

/* A field's name as words: "routed experts". */
void html_add_name(struct buffer *out, const char *key);

/* Safe as markup. The text lives until the end of the caller's expression. */
struct figure {
    char text[40];
};

typedef struct figure figure_form(double value);
figure_form as_count, as_rate, as_time, as_bytes; /* "1,048,576", "4.37", "70 ms", "68.7 GB" */

/* Of a layout, or of a pair of pools. */
void html_add_plan_name(struct buffer *out, const json_t *plan);

/* A stacked bar for each set of a layout's ranks. */
void html_add_memory(struct buffer *out, const json_t *layout, double device_bytes);

/* Latency against throughput, for up to CHART_SERIES plans. The first also shows its range and its bound. */
void html_add_curves(struct buffer *out, const json_t *plans, const json_t *workload);
