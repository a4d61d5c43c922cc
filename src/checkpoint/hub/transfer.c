#include "checkpoint/hub/transfer.h"

#include <inttypes.h>

#include "base/alloc.h"

enum {
    MAX_IDLE_TRIES = 7, /* in a row without a new byte; the waits between them add up to 16 s */
    MAX_WRONG_HASHES = 3,
    MAX_ERROR_PAGE_BYTES = 1 << 16,
};

/* One request and its reply. */
struct attempt {
    struct partial *partial;
    bool placed;       /* the headers were accepted */
    uint64_t position; /* in the file, of the body's next byte */
    bool overran, disk_failed;
};

/* A server that ignores the range starts before the end of what we hold. That is only slow. */
static bool place_body(struct attempt *a, const struct http_reply *reply, struct error *err)
{
    const uint64_t expected = a->partial->file->size_bytes;
    uint64_t total = expected;
    if (reply->status != 206)
        http_header_number(reply, "content-length", &total);
    else if (!http_content_range(reply, &a->position, &total) || a->position > a->partial->size_bytes)
        return error_set(err, ERR_IO, "the server sent another range than was asked");
    if (total != expected)
        return error_set(err, ERR_IO,
                         "the server offers %" PRIu64 " bytes, but the published size is %" PRIu64, total,
                         expected);
    return a->placed = true;
}

static bool on_body(void *context, const struct http_reply *reply, const char *bytes, size_t length,
                    struct error *err)
{
    struct attempt *a = context;
    struct partial *p = a->partial;
    if (!a->placed && !place_body(a, reply, err))
        return false;
    a->overran = length > p->file->size_bytes - a->position;
    if (a->overran)
        return error_set(err, ERR_IO, "the server sent more than the published size");
    const size_t known = MIN(length, p->size_bytes - a->position);
    a->position += length;
    a->disk_failed = !partial_append(p, bytes + known, length - known, err);
    return !a->disk_failed;
}

/* HTTP_DONE means that the partial file is full. */
static enum http_outcome try_once(const struct remote *r, struct http_client *client, struct partial *p,
                                  bool use_range, struct error *err)
{
    const uint64_t held = p->size_bytes;
    struct attempt a = {.partial = p};
    const struct http_request request = {.from = use_range ? held : 0, .on_body = on_body, .context = &a};
    const enum http_outcome outcome = remote_send(r, client, p->file->name, request, err);
    if (a.disk_failed || outcome == HTTP_FAILED)
        return HTTP_FAILED;
    if (p->size_bytes == p->file->size_bytes && !a.overran)
        return HTTP_DONE;
    if (outcome == HTTP_DONE)
        error_set(err, ERR_IO, "the server sent less than the published size");

    /* A short body that ends in good order is an error page that was sent as a success. */
    const bool is_error_page =
        outcome == HTTP_DONE && http_last_reply(client)->status != 206 && a.position <= MAX_ERROR_PAGE_BYTES;
    if ((is_error_page || a.overran) && p->size_bytes > held && !partial_cut(p, held, err))
        return HTTP_FAILED;
    return HTTP_BROKEN;
}

static bool fill(const struct remote *r, struct http_client *client, struct partial *p, struct error *err)
{
    bool use_range = true;
    for (int n_idle = 0; p->size_bytes < p->file->size_bytes;) {
        const uint64_t held = p->size_bytes;
        const enum http_outcome outcome = try_once(r, client, p, use_range, err);
        if (outcome != HTTP_BROKEN)
            return outcome == HTTP_DONE;
        n_idle = p->size_bytes > held ? 0 : n_idle + 1;
        if (n_idle == MAX_IDLE_TRIES) {
            const struct error why = *err;
            return error_set(err, ERR_IO, "%s; run the command again to resume", why.message);
        }
        /* Where a range brings nothing, a plain request may. That can mean reading gigabytes again, so a
         * server that is merely busy or away gets a few tries with the range first. */
        const long status = http_last_reply(client)->status;
        const bool range_was_bad = status == 416 || (status == 206 && n_idle >= 2);
        use_range = !use_range || !(range_was_bad || n_idle == MAX_IDLE_TRIES - 2);
        remote_back_off(client, n_idle, err);
    }
    return true;
}

bool transfer_file(const struct remote *r, struct http_client *client, struct partial *p, const char *path,
                   struct error *err)
{
    for (int n_wrong = 0; n_wrong < MAX_WRONG_HASHES; n_wrong++) {
        if (!fill(r, client, p, err))
            return false;
        if (partial_publish(p, path, err))
            return true;
        if (err->code != ERR_CORRUPT)
            return false;
    }
    const struct error why = *err;
    return error_set(err, ERR_CORRUPT, "%s; try again later, or set HF_ENDPOINT to another mirror",
                     why.message);
}
