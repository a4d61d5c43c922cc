/* Private to pdf*.c: what is known of a document, and the running of poppler's tools on it. */
#pragma once

#include "base/buffer.h"
#include "base/child.h"
#include "image/pdf.h"

struct pdf_page {
    int width, height;
    double dots_per_inch;
    size_t text_at, text_length;
};

struct pdf {
    char *file;
    size_t length;
    int n_pages;
    struct pdf_page *pages;
    struct buffer text; /* each page's, with a NUL after it */
};

/* Runs the tool that `child` describes on the file, within the limits, and explains any failure. */
bool pdf_run(const struct pdf *p, struct child child, struct child_end *end, struct error *err);

/* The same, adding the output to `out`. */
bool pdf_collect(const struct pdf *p, const char *const *arguments, struct buffer *out, struct error *err);

/* Fills in the text, once the pages are counted. */
bool pdf_read_text(struct pdf *p, struct error *err);
