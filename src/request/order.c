#include "request/order.h"

#include "base/alloc.h"
#include "request/media/source.h"

struct head_record {
    uint32_t first_position, n_ids, n_message_ends, salt_length, n_pictures;
};

enum file_kind { SAME_FILE, IMAGE_FILE, PDF_FILE };

/* Its file follows it, unless that is the last picture's. */
struct picture_record {
    uint64_t file_length;
    uint32_t file_kind, page, view;
    uint32_t position, n_tokens, patch_rows, patch_columns, zero;
    uint8_t key[32];
};

_Static_assert(sizeof(struct head_record) == 20 && sizeof(struct picture_record) == 72, "as documented");

struct order_records {
    struct head_record head;
    struct picture_record pictures[];
};

static const struct source *source_of(const struct picture *p)
{
    return (const struct source *)p->source;
}

/* All but what it says of the file. */
static struct picture_record record_of(const struct picture *p)
{
    struct picture_record record = {.page = source_of(p)->page,
                                    .view = p->view,
                                    .position = p->position,
                                    .n_tokens = p->n_tokens,
                                    .patch_rows = p->patch_rows,
                                    .patch_columns = p->patch_columns};
    memcpy(record.key, p->key, sizeof record.key);
    return record;
}

/* Writing. */

static void add_part(struct order *o, const void *bytes, size_t length)
{
    o->parts = xgrow(o->parts, &o->capacity, o->n_parts + 1, sizeof *o->parts);
    o->parts[o->n_parts++] = (struct iovec){(void *)bytes, length};
}

static void add_picture(struct order *o, const struct request *r, size_t i)
{
    const struct source *source = source_of(&r->pictures[i]);
    struct picture_record *record = &o->records->pictures[i];
    *record = record_of(&r->pictures[i]);
    add_part(o, record, sizeof *record);
    if (i > 0 && key_equals(&source->digest, &source_of(&r->pictures[i - 1])->digest))
        return;
    size_t length = source->file.length;
    const char *file = source->document ? pdf_file(source->document->pdf, &length) : source->file.data;
    record->file_kind = source->document ? PDF_FILE : IMAGE_FILE;
    record->file_length = length;
    add_part(o, file, length);
}

void order_write(struct order *out, const struct request *r, int first_position)
{
    *out = (struct order){.records =
                              xmalloc(sizeof *out->records + r->n_pictures * sizeof(struct picture_record))};
    out->records->head = (struct head_record){first_position, r->prompt.count, r->message_ends.count,
                                              r->salt.length, r->n_pictures};
    add_part(out, &out->records->head, sizeof out->records->head);
    add_part(out, r->prompt.ids, r->prompt.count * sizeof(int32_t));
    add_part(out, r->message_ends.ids, r->message_ends.count * sizeof(int32_t));
    add_part(out, r->salt.data, r->salt.length);
    for (size_t i = 0; i < r->n_pictures; i++)
        add_picture(out, r, i);
}

void order_free(struct order *o)
{
    free(o->parts);
    free(o->records);
}

/* Reading. */

struct reader {
    const char *at, *end;
    struct request *request;
    const struct service *service;
    struct file_usage usage;
    struct document *document; /* of the latest file, if that is a PDF */
    struct source *source;     /* of the latest picture */
    uint32_t pictures_end;     /* the position after that */
    struct error *err;
};

static bool invalid(const struct reader *r, const char *message)
{
    error_set(r->err, ERR_INVALID, "%s", message);
    return false;
}

static bool too_short(const struct reader *r)
{
    return invalid(r, "the order is shorter than it says");
}

/* Returns where they begin, or NULL. */
static const char *take(struct reader *r, uint64_t length)
{
    if (length > (uint64_t)(r->end - r->at)) {
        too_short(r);
        return NULL;
    }
    r->at += length;
    return r->at - length;
}

static bool take_record(struct reader *r, void *record, size_t size_bytes)
{
    const char *bytes = take(r, size_bytes);
    return bytes && memcpy(record, bytes, size_bytes);
}

/* Each must be from 0 to `most`. */
static bool take_list(struct reader *r, struct id_list *out, uint32_t count, uint32_t most, const char *what)
{
    const char *bytes = take(r, (uint64_t)count * sizeof(uint32_t));
    for (size_t i = 0; bytes && i < count; i++) {
        uint32_t number;
        memcpy(&number, bytes + i * sizeof number, sizeof number);
        if (number > most)
            return error_set(r->err, ERR_INVALID, "%s %zu is not from 0 to %u", what, i, most);
        id_list_add(out, (int32_t)number);
    }
    return bytes != NULL;
}

static bool read_text(struct reader *r, const struct head_record *head)
{
    struct request *q = r->request;
    if (!take_list(r, &q->prompt, head->n_ids, (uint32_t)r->service->model->vocab_size - 1, "id") ||
        !request_accept_ids(q, r->service, r->err) ||
        !take_list(r, &q->message_ends, head->n_message_ends, head->n_ids, "message end"))
        return false;
    for (size_t i = 1; i < q->message_ends.count; i++)
        if (q->message_ends.ids[i] < q->message_ends.ids[i - 1])
            return invalid(r, "the message ends do not ascend");
    if (head->first_position % PAGE_TOKENS || head->first_position >= head->n_ids - 1)
        return error_set(r->err, ERR_INVALID,
                         "the first position must be a multiple of %d, before the prompt's last token",
                         PAGE_TOKENS);
    if (head->salt_length > MAX_SALT_BYTES)
        return error_set(r->err, ERR_INVALID, "the salt must have at most %d bytes", MAX_SALT_BYTES);
    const char *salt = take(r, head->salt_length);
    if (salt && head->salt_length)
        buffer_add(&q->salt, salt, head->salt_length);
    return salt != NULL;
}

static void set_source(struct reader *r, struct source *source)
{
    if (r->source)
        picture_source_release(&r->source->base);
    if ((r->source = source))
        r->usage.kept_bytes += source_kept_bytes(source);
}

static bool read_file(struct reader *r, const struct picture_record *record)
{
    const char *bytes = take(r, record->file_length);
    struct file_usage meanwhile = r->usage; /* with the file, and a copy of it in one form or another */
    meanwhile.kept_bytes += 2 * record->file_length;
    if (!bytes || !meter_allows(r->request->meter, &meanwhile, r->err))
        return false;
    struct media *media = r->service->media;
    struct buffer file = {0};
    buffer_add(&file, bytes, record->file_length);
    document_release(r->document);
    const bool is_pdf = record->file_kind == PDF_FILE;
    r->document = is_pdf ? media_open_document(media, &file, r->err) : NULL;
    r->usage.kept_bytes += r->document ? pdf_kept_bytes(r->document->pdf) : 0;
    set_source(r, is_pdf ? NULL : source_of_image(media, &file, r->err));
    buffer_free(&file);
    return r->document || r->source;
}

static bool find_source(struct reader *r, const struct picture_record *record)
{
    const bool follows_one = record->file_kind == SAME_FILE && r->source;
    if (!follows_one && record->file_kind != IMAGE_FILE && record->file_kind != PDF_FILE)
        return invalid(r, "it has no file");
    if (!follows_one && !read_file(r, record))
        return false;
    if (record->page >= (uint32_t)(r->document ? pdf_page_count(r->document->pdf) : 1))
        return invalid(r, "its file has no such page");
    if (!r->source || (uint32_t)r->source->page != record->page)
        set_source(r, source_of_page(r->service->media, r->document, (int)record->page));
    return meter_allows(r->request->meter, &r->usage, r->err);
}

static bool differs(struct error *err)
{
    return error_set(err, ERR_UNSUPPORTED,
                     "the servers' image settings differ; give both the same preprocessor_config.json");
}

static bool read_picture(struct reader *r)
{
    struct request *q = r->request;
    struct picture_record said;
    if (!take_record(r, &said, sizeof said) || !find_source(r, &said))
        return false;
    if (said.view >= (uint32_t)r->source->layout.n_views)
        return differs(r->err);
    struct picture picture = source_picture(&r->source->image, (int)said.view);
    struct picture_record made = record_of(&picture);
    made.position = said.position;
    said.file_length = said.file_kind = 0;
    if (memcmp(&made, &said, sizeof made) != 0)
        return differs(r->err);

    if (said.position < r->pictures_end || (uint64_t)said.position + said.n_tokens > q->prompt.count)
        return invalid(r, "it overlaps the one before, or passes the prompt's end");
    r->pictures_end = said.position + said.n_tokens;
    picture.position = (int)said.position;
    picture.source->n_owners++;
    q->pictures[q->n_pictures++] = picture;
    return source_fits(r->source, r->service->budget.picture_patches, r->err);
}

/* The fault lies in the order, even when it is one that a model's own file could have. */
static bool blame(size_t picture, struct error *err)
{
    if (err->code == ERR_CORRUPT)
        err->code = ERR_INVALID;
    return error_prefix(err, "picture %zu", picture);
}

static bool read_pictures(struct reader *r, size_t count)
{
    struct request *q = r->request;
    const struct media *media = r->service->media;
    if (count && !media->takes_images)
        return error_set(r->err, ERR_UNSUPPORTED, "the prompt has pictures, but %s", media->why_not.message);
    if (count > (size_t)(r->end - r->at) / sizeof(struct picture_record))
        return too_short(r);
    q->pictures = xcalloc(count, sizeof *q->pictures);
    for (size_t i = 0; i < count; i++)
        if (!read_picture(r))
            return blame(i, r->err);
    if (r->at != r->end)
        return invalid(r, "the order is longer than it says");
    for (size_t i = 0; i < count; i++)
        if (!source_is_sound(source_of(&q->pictures[i]), r->err))
            return blame(i, r->err);
    q->file_bytes = r->usage.kept_bytes;
    return true;
}

bool order_read(struct request *out, int *first_position, const struct service *s, const char *bytes,
                size_t length, struct meter meter, struct error *err)
{
    *out = (struct request){.meter = meter, .n_choices = 1, .sampling = s->sampling};
    struct reader r = {.at = bytes, .end = bytes + length, .request = out, .service = s, .err = err};
    struct head_record head = {0};
    const bool ok =
        take_record(&r, &head, sizeof head) && read_text(&r, &head) && read_pictures(&r, head.n_pictures);
    *first_position = (int)head.first_position;
    set_source(&r, NULL);
    document_release(r.document);
    return ok;
}
