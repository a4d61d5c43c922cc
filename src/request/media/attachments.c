#include "request/media/attachments.h"

#include <stdio.h>
#include <strings.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/utf8.h"
#include "image/image.h"
#include "request/media/file_data.h"
#include "request/media/file_part.h"
#include "request/media/source.h"

enum { MAX_NAME_BYTES = 200, MAX_PDFS = 256 /* each may take child processes, however small it is */ };

struct reader {
    struct attachments *out;
    const struct service *service;
    struct meter meter;
    struct fetch_tally fetched;
    int n_pdfs;
    struct buffer name;    /* of the file at hand; may be empty */
    size_t parts_capacity; /* likewise */
    struct error *err;
};

static void add_part(struct reader *r, struct content_part part)
{
    struct chat_file *file = &r->out->files.files[r->out->files.count - 1];
    file->parts = xgrow(file->parts, &r->parts_capacity, file->n_parts + 1, sizeof part);
    file->parts[file->n_parts++] = part;
    r->out->usage.kept_bytes += PART_BYTES;
}

/* Frees the text. */
static void add_text(struct reader *r, struct buffer *text)
{
    json_t *string = json_text(text);
    json_array_append_new(r->out->texts, string);
    add_part(r, (struct content_part){.text = string});
    r->out->usage.text_bytes += text->length;
    r->out->usage.longest_text = MAX(r->out->usage.longest_text, text->length);
    buffer_free(text);
}

static void add_source(struct reader *r, struct source *source)
{
    struct attachments *a = r->out;
    a->sources = xgrow(a->sources, &a->sources_capacity, a->n_sources + 1, sizeof *a->sources);
    a->sources[a->n_sources++] = (struct attached_source){source, a->files.count - 1};
    add_part(r, (struct content_part){.image = &source->image});
    a->usage.kept_bytes += source_kept_bytes(source);
}

static bool refuse_pictures(const struct reader *r, const char *what, const char *remedy)
{
    return error_set(r->err, ERR_UNSUPPORTED, "%s, but %s; %s", what, r->service->media->why_not.message,
                     remedy);
}

static bool add_image(struct reader *r, struct buffer *file)
{
    if (!r->service->media->takes_images)
        return refuse_pictures(r, "this is an image", "send text, or use a model that reads images");
    struct source *source = source_of_image(r->service->media, file, r->err);
    if (source)
        add_source(r, source);
    return source != NULL;
}

static bool has_text(const struct pdf *pdf)
{
    size_t length = 0;
    for (int page = 0; page < pdf_page_count(pdf) && length == 0; page++)
        pdf_page_text(pdf, page, &length);
    return length > 0;
}

static void add_page(struct reader *r, struct document *d, int page)
{
    struct buffer text = {0};
    buffer_printf(&text, "%s[%s, page %d of %d]\n", page > 0 ? "\n" : "",
                  r->name.length ? r->name.data : "PDF", page + 1, pdf_page_count(d->pdf));
    size_t length;
    const char *words = pdf_page_text(d->pdf, page, &length);
    buffer_add(&text, words, length);
    if (text.data[text.length - 1] != '\n')
        buffer_add_char(&text, '\n');
    add_text(r, &text);
    if (r->service->media->takes_images)
        add_source(r, source_of_page(r->service->media, d, page));
}

static bool add_pdf(struct reader *r, const struct buffer *file)
{
    if (++r->n_pdfs > MAX_PDFS)
        return error_set(r->err, ERR_INVALID, "a request may hold %d PDFs at most; join them, or send fewer",
                         MAX_PDFS);
    struct document *d = media_open_document(r->service->media, file, r->err);
    if (!d)
        return false;
    r->out->usage.kept_bytes += pdf_kept_bytes(d->pdf);
    bool ok = r->service->media->takes_images || has_text(d->pdf) ||
              refuse_pictures(r, "the PDF has pictures of pages and no text", "run it through OCR first");
    for (int page = 0; ok && page < pdf_page_count(d->pdf); page++) {
        add_page(r, d, page);
        ok = meter_allows(r->meter, &r->out->usage, r->err);
    }
    document_release(d);
    return ok;
}

/* Returns false if the file is not text. */
static bool add_plain_text(struct reader *r, const struct buffer *file)
{
    struct buffer text = {0};
    if (r->name.length)
        buffer_printf(&text, "[%s]\n", r->name.data);
    if (!file_decode_text("", file, &text, &(struct error){0}) || strlen(buffer_text(&text)) < text.length) {
        buffer_free(&text);
        return false;
    }
    if (text.length == 0 || text.data[text.length - 1] != '\n')
        buffer_add_char(&text, '\n');
    add_text(r, &text);
    return true;
}

static bool claims_pdf(const struct reader *r, const struct file_data *data)
{
    const size_t length = r->name.length;
    if (*data->type && strcmp(data->type, "application/octet-stream") != 0)
        return strcmp(data->type, "application/pdf") == 0;
    return length > 4 && strcasecmp(r->name.data + length - 4, ".pdf") == 0;
}

/* A text that is said to be something else is a damaged file, or an error page that was saved in its place.
 */
static bool add_contents(struct reader *r, struct file_data *data, bool is_image)
{
    struct buffer *file = &data->bytes;
    struct image_header header;
    const bool has_header = image_read_header(file->data, file->length, &header, r->err);
    if (!has_header && file_is_pdf(file->data, file->length))
        return add_pdf(r, file);
    if (has_header || is_image || strncmp(data->type, "image/", strlen("image/")) == 0)
        return add_image(r, file);
    if (claims_pdf(r, data))
        return error_set(r->err, ERR_INVALID,
                         "the file is not a PDF, or is damaged: it does not begin with %%PDF");
    return add_plain_text(r, file) ||
           error_prefix(r->err, "the file is not a PDF, an image that cairn reads, or UTF-8 or UTF-16 text");
}

/* The fault lies in the request, even when it is one that a model's own file could have. */
static bool blame(const struct attachments *a, size_t file, struct error *err)
{
    if (err->code == ERR_CORRUPT)
        err->code = ERR_INVALID;
    return error_prefix(err, "%s", json_string_value(json_array_get(a->paths, file)));
}

static void begin_file(struct reader *r, const json_t *source, const struct file_part *part)
{
    struct attachments *a = r->out;
    a->files.files = xgrow(a->files.files, &a->files_capacity, a->files.count + 1, sizeof *a->files.files);
    a->files.files[a->files.count++] = (struct chat_file){.source = source};
    r->parts_capacity = 0;
    buffer_truncate(&r->name, 0);
    if (part->name)
        utf8_add_repaired(&r->name, part->name, strnlen(part->name, MAX_NAME_BYTES), true);
    json_array_append_new(a->paths, r->name.length ? json_sprintf("%s: %s", part->path, r->name.data)
                                                   : json_string(part->path));
}

static bool read_part(struct reader *r, const struct json_fields *f)
{
    struct file_part part;
    if (!file_part_read(&part, f))
        return false;
    struct attachments *a = r->out;
    begin_file(r, f->object, &part);
    a->usage.encoded_bytes += json_string_length(part.data);
    struct file_data data = {0};
    snprintf(data.type, sizeof data.type, "%s", part.type ? part.type : "");
    bool ok = file_data_read(&data, r->service, part.data, &r->fetched, r->err);

    struct file_usage meanwhile = a->usage; /* with the file, and a copy of it in one form or another */
    meanwhile.kept_bytes += 2 * (uint64_t)data.bytes.length;
    ok = ok && meter_allows(r->meter, &meanwhile, r->err) && add_contents(r, &data, part.is_image) &&
         meter_allows(r->meter, &a->usage, r->err);
    buffer_free(&data.bytes);
    return ok || blame(a, a->files.count - 1, r->err);
}

/* Whatever else is wrong with the messages is left for the chat format to find. */
static bool visit_parts(const json_t *body, bool (*visit)(struct reader *, const struct json_fields *),
                        struct reader *r, struct error *err)
{
    bool ok = true;
    const struct json_fields f = {.object = body, .code = ERR_INVALID, .ok = &ok, .err = err};
    const json_t *messages = json_member(body, "messages");
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const json_t *content = json_member(json_array_get(messages, i), "content");
        for (size_t j = 0; j < json_array_size(content); j++) {
            if (!part_holds_file(json_array_get(content, j)))
                continue;
            const struct json_fields message = json_field_item(&f, "messages", i);
            const struct json_fields part = json_field_item(&message, "content", j);
            if (!visit || !visit(r, &part))
                return false;
        }
    }
    return true;
}

bool body_has_attachments(const json_t *body)
{
    return !visit_parts(body, NULL, NULL, &(struct error){0});
}

bool attachments_read(struct attachments *out, const struct service *s, const json_t *body,
                      struct meter meter, struct error *err)
{
    out->texts = json_array();
    out->paths = json_array();
    struct reader r = {.out = out, .service = s, .meter = meter, .err = err};
    const bool ok = visit_parts(body, read_part, &r, err);
    buffer_free(&r.name);
    out->usage.is_complete = true;
    return ok && meter_allows(meter, &out->usage, err);
}

void attachments_free(struct attachments *a)
{
    for (size_t i = 0; i < a->files.count; i++)
        free(a->files.files[i].parts);
    for (size_t i = 0; i < a->n_sources; i++)
        picture_source_release(&a->sources[i].source->base);
    free(a->files.files);
    free(a->sources);
    json_decref(a->texts);
    json_decref(a->paths);
}

bool attachments_check(const struct attachments *a, const struct service *s, struct error *err)
{
    for (size_t i = 0; i < a->n_sources; i++)
        if (!source_fits(a->sources[i].source, s->budget.picture_patches, err))
            return blame(a, a->sources[i].file, err);
    for (size_t i = 0; i < a->n_sources; i++)
        if (!source_is_sound(a->sources[i].source, err))
            return blame(a, a->sources[i].file, err);
    return true;
}
