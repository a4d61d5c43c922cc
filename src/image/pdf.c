#include "image/pdf.h"

#include <assert.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/decimal.h"
#include "image/image.h"
#include "image/pdf_tools.h"

enum { HEADER_WINDOW_BYTES = 1024, POINTS_PER_INCH = 72, RGB = 3, WORD_BYTES = 32 };

/* Viewers allow a few lines before the header. A picture or a text that only mentions it is no PDF. */
bool file_is_pdf(const void *file, size_t length)
{
    static const char header[] = "%PDF-";
    const char *start = file;
    const char *at = length ? memmem(start, MIN(length, HEADER_WINDOW_BYTES), header, strlen(header)) : NULL;
    if (!at || at == start)
        return at != NULL;
    return !memchr(start, '\0', (size_t)(at - start)) && memmem(start, length, "endobj", strlen("endobj"));
}

/* Sides are in points. The resolution that poppler is given reaches at least the sides chosen here. */
static void choose_size(struct pdf_page *page, double width, double height)
{
    const double scale =
        fmin((double)PDF_DOTS_PER_INCH / POINTS_PER_INCH,
             fmin(sqrt(PDF_MAX_PIXELS / (width * height)), PDF_MAX_SIDE / fmax(width, height)));
    page->dots_per_inch = scale * POINTS_PER_INCH;
    page->width = (int)fmax(1, round(width * scale));
    page->height = (int)fmax(1, round(height * scale));
    if (page->width * page->height > PDF_MAX_PIXELS) {
        page->width = (int)fmax(1, floor(width * scale));
        page->height = (int)fmax(1, floor(height * scale));
    }
}

/* Moves *at past the next `label`, and the number after it. NaN if there is no such label. */
static double number_after(const char **at, const char *label)
{
    const char *found = strstr(*at, label);
    if (!found)
        return NAN;
    char *end;
    const double number = decimal_read(found + strlen(label), &end);
    *at = end;
    return number;
}

/*     Pages:           2
 *     Page    1 size:  595.276 x 841.89 pts (A4)
 *     Page    1 rot:   90
 *
 * The title and its kin come first and may hold any lines, so it is the last count that counts. */
static bool parse_pages(struct pdf *p, const struct buffer *info, struct error *err)
{
    static const char label[] = "\nPages:";
    const char *at = "", *end = info->data + info->length;
    for (const char *s = info->data; (s = memmem(s, (size_t)(end - s), label, strlen(label))); s++)
        at = s;
    const double count = number_after(&at, label);
    if (!(count >= 1))
        return error_set(err, ERR_INVALID, "the PDF is damaged or empty: it has no pages");
    if (count > PDF_MAX_PAGES)
        return error_set(err, ERR_INVALID, "the PDF has %.0f pages, and the limit is %d; send it in parts",
                         count, PDF_MAX_PAGES);
    p->n_pages = (int)count;
    p->pages = xcalloc((size_t)p->n_pages, sizeof *p->pages);
    for (int i = 0; i < p->n_pages; i++) {
        const double width = number_after(&at, " size:"), height = number_after(&at, " x ");
        const double degrees = number_after(&at, " rot:");
        if (!(width > 0 && height > 0 && isnormal(width * height) && degrees >= 0))
            return error_set(err, ERR_INVALID, "the PDF is damaged: page %d is missing or has no area",
                             i + 1);
        const bool is_sideways = degrees == 90 || degrees == 270;
        choose_size(&p->pages[i], is_sideways ? height : width, is_sideways ? width : height);
    }
    return true;
}

static bool read_pages(struct pdf *p, struct error *err)
{
    char last[WORD_BYTES];
    snprintf(last, sizeof last, "%d", PDF_MAX_PAGES);
    const char *const arguments[] = {"pdfinfo", "-f", "1", "-l", last, CHILD_INPUT_PATH, NULL};
    struct buffer info = {0};
    const bool ok = pdf_collect(p, arguments, &info, err) && parse_pages(p, &info, err);
    buffer_free(&info);
    return ok;
}

struct pdf *pdf_open(const void *file, size_t length, struct error *err)
{
    if (!file_is_pdf(file, length)) {
        error_set(err, ERR_INVALID, length ? "the file is not a PDF" : "the PDF is empty");
        return NULL;
    }
    struct pdf *p = xcalloc(1, sizeof *p);
    p->file = xstrndup(file, length);
    p->length = length;
    if (read_pages(p, err) && pdf_read_text(p, err))
        return p;
    pdf_close(p);
    return NULL;
}

void pdf_close(struct pdf *p)
{
    if (!p)
        return;
    buffer_free(&p->text);
    free(p->pages);
    free(p->file);
    free(p);
}

const char *pdf_file(const struct pdf *p, size_t *length)
{
    *length = p->length;
    return p->file;
}

int pdf_page_count(const struct pdf *p)
{
    return p->n_pages;
}

static const struct pdf_page *page_of(const struct pdf *p, int page)
{
    assert(page >= 0 && page < p->n_pages);
    return &p->pages[page];
}

const char *pdf_page_text(const struct pdf *p, int page, size_t *length)
{
    *length = page_of(p, page)->text_length;
    return p->text.data + page_of(p, page)->text_at;
}

void pdf_page_size(const struct pdf *p, int page, int *width, int *height)
{
    *width = page_of(p, page)->width;
    *height = page_of(p, page)->height;
}

static size_t pixel_bytes(const struct pdf_page *page)
{
    return (size_t)page->width * (size_t)page->height * RGB;
}

uint64_t pdf_kept_bytes(const struct pdf *p)
{
    return sizeof *p + p->length + (size_t)p->n_pages * sizeof *p->pages + p->text.capacity;
}

uint64_t pdf_draw_bytes(const struct pdf *p, int page)
{
    return pixel_bytes(page_of(p, page)) + PDF_CHILD_BYTES + p->length;
}

/* A PPM file as it arrives: a header that is known beforehand, and then the pixels. */
struct drawing {
    char header[WORD_BYTES];
    uint8_t *pixels;
    size_t header_bytes, total_bytes, at;
};

static bool misdrawn(struct error *err)
{
    return error_set(err, ERR_INVALID, "the PDF is damaged: the drawing is not of the page's size");
}

static bool take_drawing(void *context, const char *bytes, size_t length, struct error *err)
{
    struct drawing *d = context;
    if (length > d->total_bytes - d->at)
        return misdrawn(err);
    for (; length > 0 && d->at < d->header_bytes; length--)
        if (*bytes++ != d->header[d->at++])
            return misdrawn(err);
    if (length > 0)
        memcpy(d->pixels + (d->at - d->header_bytes), bytes, length);
    d->at += length;
    return true;
}

/* pdftoppm leaves out a picture that it cannot decode, and succeeds. Of a scan, nothing would then be left.
 */
static bool check_scan(const struct pdf_page *page, const struct child_end *end, struct error *err)
{
    return page->text_length > 0 || !strstr(end->complaints, "opening JPX Stream.") ||
           error_set(err, ERR_INVALID,
                     "the PDF's JPEG 2000 scan is damaged, or needs more than %d MiB to decode",
                     PDF_CHILD_BYTES >> 20);
}

/* pdftoppm rounds sides up, so cutting to ours with -W and -H gives them exactly. */
struct image *pdf_draw_page(const struct pdf *p, int page, const atomic_bool *is_abandoned, struct error *err)
{
    const struct pdf_page *g = page_of(p, page);
    char number[WORD_BYTES], dots[WORD_BYTES], width[WORD_BYTES], height[WORD_BYTES];
    snprintf(number, sizeof number, "%d", page + 1);
    const long long billion = 1000000000, billionths = (long long)ceil(g->dots_per_inch * (double)billion);
    snprintf(dots, sizeof dots, "%lld.%09lld", billionths / billion,
             billionths % billion); /* in any locale */
    snprintf(width, sizeof width, "%d", g->width);
    snprintf(height, sizeof height, "%d", g->height);
    const char *const arguments[] = {"pdftoppm", "-f", number, "-l",       number,           "-r", dots, "-W",
                                     width,      "-H", height, "-cropbox", CHILD_INPUT_PATH, NULL};

    struct drawing d = {.pixels = xmalloc(pixel_bytes(g))};
    d.header_bytes = (size_t)snprintf(d.header, sizeof d.header, "P6\n%d %d\n255\n", g->width, g->height);
    d.total_bytes = d.header_bytes + pixel_bytes(g);
    const struct child child = {
        .arguments = arguments, .is_abandoned = is_abandoned, .on_output = take_drawing, .context = &d};
    struct child_end end;
    if (pdf_run(p, child, &end, err) && (d.at == d.total_bytes || misdrawn(err)) && check_scan(g, &end, err))
        return image_from_rgb(g->width, g->height, d.pixels);
    free(d.pixels);
    error_prefix(err, "page %d", page + 1);
    return NULL;
}
