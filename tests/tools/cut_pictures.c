/* Takes picture files to patches. For each it prints a line of JSON, and writes the patches of all its views
 * to FILE.patches as floats. With --measure it writes none, and reports the most memory that it held.
 * Usage: cut_pictures [--measure] kimi|idefics3 FOLDER PATCH_SIDE MERGE_SIDE FILE... */
#include <malloc.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/json.h"
#include "image/layout.h"

static int64_t held_bytes, peak_bytes;

/* glibc lets a program stand in for malloc, in its libraries too. A sanitizer needs that place itself. */
#if defined(__GLIBC__) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
/* NOLINTBEGIN(bugprone-reserved-identifier,readability-inconsistent-declaration-parameter-name) */
#pragma GCC visibility push(default)
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *old, size_t size);
void __libc_free(void *block);

static void *counted(void *block)
{
    held_bytes += (int64_t)malloc_usable_size(block);
    peak_bytes = MAX(peak_bytes, held_bytes);
    return block;
}

void *malloc(size_t size)
{
    return counted(__libc_malloc(size));
}

void *calloc(size_t count, size_t size)
{
    return counted(__libc_calloc(count, size));
}

void *realloc(void *old, size_t size)
{
    held_bytes -= (int64_t)malloc_usable_size(old);
    return counted(__libc_realloc(old, size));
}

void free(void *block)
{
    held_bytes -= (int64_t)malloc_usable_size(block);
    __libc_free(block);
}
#pragma GCC visibility pop
/* NOLINTEND(bugprone-reserved-identifier,readability-inconsistent-declaration-parameter-name) */
#endif

static void add_number(json_t *report, const char *key, int64_t value)
{
    json_object_set_new(report, key, json_integer(value));
}

static bool write_patches(const struct image_settings *s, const struct views *views,
                          struct image_layout layout, const char *picture_path, struct error *err)
{
    enum { AT_ONCE = 37 }; /* so that cuts start in the middle of rows */
    const size_t patch_bytes = sizeof(float) * 3 * s->patch_side * s->patch_side;
    const int n_patches = layout.patch_rows * layout.patch_columns;
    char *path = xasprintf("%s.patches", picture_path);
    FILE *out = fopen(path, "wb");
    float *patches = xcalloc(AT_ONCE, patch_bytes);
    for (int view = 0; out && view < layout.n_views; view++)
        for (int first = 0; first < n_patches; first += AT_ONCE) {
            const int n = MIN(AT_ONCE, n_patches - first);
            views_cut(views, view, first, n, patches);
            fwrite(patches, patch_bytes, n, out);
        }
    const bool ok = (out && fclose(out) == 0) || error_set(err, ERR_IO, "cannot write %s", path);
    free(patches);
    free(path);
    return ok;
}

static bool cut(const struct image_settings *s, const void *file, size_t length, const char *path_or_null,
                json_t *report, struct error *err)
{
    struct image_header header;
    if (!image_read_header(file, length, &header, err))
        return false;
    const struct image_layout layout = image_lay_out(s, header.width, header.height);
    json_object_update_new(report,
                           json_pack("{s:[ii], s:i, s:[ii], s:[ii]}", "size", header.width, header.height,
                                     "views", layout.n_views, "tiles", layout.tile_rows, layout.tile_columns,
                                     "grid", layout.patch_rows, layout.patch_columns));
    add_number(report, "decode_bytes", (int64_t)header.decode_bytes);
    add_number(report, "prepare_bytes", (int64_t)layout.prepare_bytes);

    held_bytes = peak_bytes = 0;
    struct image *image = image_decode(file, length, err);
    add_number(report, "decode_peak", peak_bytes);
    if (!image)
        return false;
    held_bytes = peak_bytes = 0;
    struct views *views = views_prepare(s, image, err);
    add_number(report, "prepare_peak", peak_bytes);
    const bool ok = views && (!path_or_null || write_patches(s, views, layout, path_or_null, err));
    views_free(views);
    return ok;
}

static void report_on(const struct image_settings *s, const char *path, bool measure)
{
    struct error err;
    struct buffer file = {0};
    json_t *report = json_object();
    add_number(report, "most_patches", image_most_patches(s));
    add_number(report, "key", (int64_t)image_settings_key(s));
    bool ok = file_read(path, &file, &err);
    if (ok) {
        void *exact = xmalloc(file.length); /* so that a sanitizer sees a read past the end */
        memcpy(exact, buffer_text(&file), file.length);
        ok = cut(s, exact, file.length, measure ? NULL : path, report, &err);
        free(exact);
    }
    if (!ok)
        json_object_set_new(report, "error", json_string(err.message));
    json_dumpf(report, stdout, 0);
    putchar('\n');
    json_decref(report);
    buffer_free(&file);
}

int main(int argc, char **argv)
{
    const bool measure = argc > 1 && strcmp(argv[1], "--measure") == 0;
    argc -= measure;
    argv += measure;
    if (argc < 5) {
        fputs("Usage: cut_pictures [--measure] kimi|idefics3 FOLDER PATCH_SIDE MERGE_SIDE FILE...\n", stderr);
        return 2;
    }
    struct error err;
    struct image_settings settings;
    if (!image_settings_read(&settings, argv[2], strcmp(argv[1], "kimi") == 0 ? IMAGES_KIMI : IMAGES_IDEFICS3,
                             (int)strtol(argv[3], NULL, 10), (int)strtol(argv[4], NULL, 10), &err)) {
        fprintf(stderr, "%s\n", err.message);
        return EXIT_FAILURE;
    }
    for (int i = 5; i < argc; i++)
        report_on(&settings, argv[i], measure);
    return EXIT_SUCCESS;
}
