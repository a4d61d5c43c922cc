/* A PDF as each page's text and picture. Poppler's tools do the reading, as children with limits.
 *
 * Opening learns every page's size and text, with two or three children however many pages there are. A page
 * is drawn only when asked for, by one more. An open PDF never changes and holds no descriptor, so any
 * threads may use it at once. Pages count from 0.
 *
 * A file that is locked, damaged or past a limit gives ERR_INVALID, and missing tools ERR_UNSUPPORTED. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

enum {
    PDF_MAX_PAGES = 2000,
    PDF_MAX_TEXT_BYTES = 32 << 20, /* of all pages together */
    /* Small print is legible, and A4 is 827 x 1169. A page larger than A3 is drawn smaller. */
    PDF_DOTS_PER_INCH = 100,
    PDF_MAX_PIXELS = 2000000,
    PDF_MAX_SIDE = 7168,
    PDF_CHILD_BYTES = 512 << 20, /* what one child may allocate, in opening as in drawing */
};

struct image;
struct pdf;

bool file_is_pdf(const void *file, size_t length);

/* Keeps its own copy of the file. */
struct pdf *pdf_open(const void *file, size_t length, struct error *err);
void pdf_close(struct pdf *p);

const char *pdf_file(const struct pdf *p, size_t *length);
int pdf_page_count(const struct pdf *p); /* at least 1 */

/* UTF-8 laid out as on the page, followed by a NUL. It is empty for a scan. */
const char *pdf_page_text(const struct pdf *p, int page, size_t *length);

/* Exactly what pdf_draw_page gives: the page as a viewer shows it, cropped and rotated. */
void pdf_page_size(const struct pdf *p, int page, int *width, int *height);

/* Fails soon after `is_abandoned`, which may be NULL, is set. */
struct image *pdf_draw_page(const struct pdf *p, int page, const atomic_bool *is_abandoned,
                            struct error *err);

/* The memory that an open PDF holds. */
uint64_t pdf_kept_bytes(const struct pdf *p);

/* The most that drawing takes beyond that: the pixels, the child and its copy of the file. */
uint64_t pdf_draw_bytes(const struct pdf *p, int page);
