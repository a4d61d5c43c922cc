/* Prints a PDF's pages as JSON, and draws them all at once on threads, as FOLDER/N.rgb.
 * Usage: read_pdf FILE [FOLDER] */
#include <pthread.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/json.h"
#include "base/log.h"
#include "image/pdf.h"
#include "image/pixels.h"

struct drawer {
    const struct pdf *pdf;
    int page;
    pthread_t thread;
    struct image *image;
    struct error err;
};

static void *draw(void *context)
{
    struct drawer *d = context;
    d->image = pdf_draw_page(d->pdf, d->page, NULL, &d->err);
    return NULL;
}

static bool save(const struct drawer *d, const char *folder, struct error *err)
{
    if (!d->image)
        return error_set(err, d->err.code, "%s", d->err.message);
    char *path = xasprintf("%s/%d.rgb", folder, d->page);
    FILE *file = fopen(path, "wb");
    free(path);
    if (!file)
        return error_set(err, ERR_IO, "cannot write to %s", folder);
    fwrite(d->image->pixels, 3, (size_t)d->image->width * (size_t)d->image->height, file);
    return fclose(file) == 0 || error_set(err, ERR_IO, "cannot write to %s", folder);
}

static bool draw_all(const struct pdf *pdf, const char *folder, struct error *err)
{
    const int n_pages = pdf_page_count(pdf);
    struct drawer *drawers = xcalloc((size_t)n_pages, sizeof *drawers);
    for (int i = 0; i < n_pages; i++) {
        drawers[i] = (struct drawer){.pdf = pdf, .page = i};
        if (pthread_create(&drawers[i].thread, NULL, draw, &drawers[i]) != 0)
            abort();
    }
    bool ok = true;
    for (int i = 0; i < n_pages; i++) {
        pthread_join(drawers[i].thread, NULL);
        ok = ok && save(&drawers[i], folder, err);
        image_free(drawers[i].image);
    }
    free(drawers);
    return ok;
}

static void print_pages(const struct pdf *pdf)
{
    json_t *pages = json_array();
    for (int i = 0; i < pdf_page_count(pdf); i++) {
        int width, height;
        size_t length;
        pdf_page_size(pdf, i, &width, &height);
        const char *text = pdf_page_text(pdf, i, &length);
        json_array_append_new(pages,
                              json_pack("{s:[i, i], s:s%}", "size", width, height, "text", text, length));
    }
    json_dumpf(pages, stdout, 0);
    json_decref(pages);
}

int main(int argc, char **argv)
{
    if (argc < 2 || argc > 3) {
        fputs("Usage: read_pdf FILE [FOLDER]\n", stderr);
        return 2;
    }
    struct error err;
    struct buffer file = {0};
    struct pdf *pdf = file_read(argv[1], &file, &err) ? pdf_open(file.data, file.length, &err) : NULL;
    buffer_free(&file);
    const bool ok = pdf && (argc < 3 || draw_all(pdf, argv[2], &err));
    if (ok)
        print_pages(pdf);
    else
        log_error("%s", err.message);
    pdf_close(pdf);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
