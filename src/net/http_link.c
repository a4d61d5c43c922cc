#include "net/http_link.h"

#include <stdatomic.h>
#include <string.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "net/curl_handle.h"

enum {
    BUFFER_BYTES = 64 << 10, /* libcurl's, and the most that is read ahead; so also the longest short body */
    MAX_HEAD_BYTES = 32 << 10,
    STRIDE_BYTES = 512 << 10,
    LONGEST_POLL_MS = 1000, /* in case libcurl had no descriptors to be woken through */
};

struct http_link {
    CURL *curl;
    CURLM *multi;
    double timeout_s;
    atomic_bool is_interrupted;
    char detail[CURL_ERROR_SIZE];

    struct transfer {
        struct curl_slist *lines;
        const struct iovec *part, *end_part;
        size_t part_at, head_bytes;
        long status; /* once the headers are whole */
        bool is_paused, is_over, is_stalled;
        CURLcode result;

        char *wanted;
        size_t wanted_bytes, ahead_at;
        size_t moved_bytes; /* since the deadline was set */
        double deadline_s;
    } now;
    struct buffer ahead;
};

static void set_deadline(struct http_link *l, double within_s)
{
    l->now.moved_bytes = 0;
    l->now.deadline_s = clock_seconds() + within_s;
}

static void note_progress(struct http_link *l, size_t length)
{
    if ((l->now.moved_bytes += length) >= STRIDE_BYTES)
        set_deadline(l, l->timeout_s);
}

static size_t on_upload(char *bytes, size_t one, size_t room, void *context)
{
    (void)one;
    struct http_link *l = context;
    struct transfer *t = &l->now;
    size_t length = 0;
    while (length < room && t->part != t->end_part) {
        const size_t n = MIN(room - length, t->part->iov_len - t->part_at);
        if (n)
            memcpy(bytes + length, (const char *)t->part->iov_base + t->part_at, n);
        length += n;
        if ((t->part_at += n) == t->part->iov_len) {
            t->part++;
            t->part_at = 0;
        }
    }
    note_progress(l, length);
    return length;
}

static size_t on_header(const char *bytes, size_t one, size_t length, void *context)
{
    (void)one;
    struct http_link *l = context;
    long status = 0;
    if (length && (*bytes == '\r' || *bytes == '\n'))
        curl_easy_getinfo(l->curl, CURLINFO_RESPONSE_CODE, &status);
    if (status >= 200)
        l->now.status = status;
    return (l->now.head_bytes += length) > MAX_HEAD_BYTES ? 0 : length;
}

/* Returns how many were wanted. */
static size_t deliver(struct http_link *l, const char *bytes, size_t length)
{
    struct transfer *t = &l->now;
    const size_t n = MIN(length, t->wanted_bytes);
    if (n) {
        memcpy(t->wanted, bytes, n);
        t->wanted += n;
        t->wanted_bytes -= n;
        note_progress(l, n);
    }
    return n;
}

static size_t on_body(const char *bytes, size_t one, size_t length, void *context)
{
    (void)one;
    struct http_link *l = context;
    if (l->ahead.length >= BUFFER_BYTES) {
        l->now.is_paused = true;
        return CURL_WRITEFUNC_PAUSE;
    }
    const size_t n = deliver(l, bytes, length);
    buffer_add(&l->ahead, bytes + n, length - n);
    return length;
}

struct http_link *http_link_new(double timeout_s)
{
    struct http_link *l = xcalloc(1, sizeof *l);
    l->timeout_s = timeout_s;
    CURL *curl = l->curl = curl_handle_new_direct(l->detail);
    l->multi = curl_multi_init();
    if (!curl || !l->multi)
        abort(); /* out of memory, as in xmalloc */
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)BUFFER_BYTES);
    curl_easy_setopt(curl, CURLOPT_READFUNCTION, on_upload);
    curl_easy_setopt(curl, CURLOPT_READDATA, l);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, l);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, l);
    return l;
}

static void end_transfer(struct http_link *l)
{
    curl_multi_remove_handle(l->multi, l->curl);
    curl_slist_free_all(l->now.lines);
    l->now = (struct transfer){0};
    buffer_free(&l->ahead);
}

void http_link_free(struct http_link *l)
{
    if (!l)
        return;
    end_transfer(l);
    curl_easy_cleanup(l->curl);
    curl_multi_cleanup(l->multi);
    free(l);
}

void http_link_interrupt(struct http_link *l)
{
    l->is_interrupted = true;
    curl_multi_wakeup(l->multi);
}

static void perform(struct http_link *l)
{
    struct transfer *t = &l->now;
    int n;
    if (t->is_paused && l->ahead.length < BUFFER_BYTES) {
        t->is_paused = false;
        t->result = curl_easy_pause(l->curl, CURLPAUSE_CONT);
    }
    if (t->result == CURLE_OK && curl_multi_perform(l->multi, &n) != CURLM_OK)
        t->result = CURLE_OUT_OF_MEMORY;
    const CURLMsg *end = curl_multi_info_read(l->multi, &n);
    if (end)
        t->result = end->data.result;
    t->is_over = end || t->result != CURLE_OK;
}

static bool explain_end(const struct http_link *l, struct error *err)
{
    const CURLcode code = l->now.result;
    const char *detail = l->detail[0] ? l->detail : curl_easy_strerror(code);
    if (code == CURLE_OK)
        return error_set(err, ERR_IO, "the reply ended early");
    if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE)
        return error_set(err, ERR_IO, "cannot verify it (%s); set SSL_CERT_FILE to the certificates to trust",
                         detail);
    return error_set(err, ERR_IO, "%s (%s)", l->now.status ? "lost the connection" : "cannot reach it",
                     detail);
}

/* The socket gets a last look after the deadline, in case it was this process that stood still. */
static bool work_until(struct http_link *l, bool (*is_done)(const struct transfer *t), struct error *err)
{
    struct transfer *t = &l->now;
    for (;;) {
        if (l->is_interrupted)
            return error_set(err, ERR_IO, "it was interrupted");
        if (!is_done(t) && !t->is_over)
            perform(l);
        if (is_done(t))
            return true;
        if (t->is_over)
            return explain_end(l, err);
        const double left_s = t->deadline_s - clock_seconds();
        if ((t->is_stalled = left_s <= 0))
            return error_set(err, ERR_IO, "it stalled for %g s", l->timeout_s);
        curl_multi_poll(l->multi, NULL, 0, (int)MIN(left_s * 1000 + 1, LONGEST_POLL_MS), NULL);
    }
}

static bool has_status(const struct transfer *t)
{
    return t->status != 0;
}

int http_link_send(struct http_link *l, const char *url, const char *header, const struct iovec *parts,
                   size_t n_parts, struct error *err)
{
    end_transfer(l);
    struct transfer *t = &l->now;
    t->lines = curl_slist_append(NULL, header);
    if (n_parts) {
        curl_off_t length = 0;
        for (size_t i = 0; i < n_parts; i++)
            length += (curl_off_t)parts[i].iov_len;
        t->part = parts;
        t->end_part = parts + n_parts;
        t->lines = curl_slist_append(t->lines, "Content-Type: application/octet-stream");
        t->lines = curl_slist_append(t->lines, "Expect:");
        curl_easy_setopt(l->curl, CURLOPT_POSTFIELDSIZE_LARGE, length);
    }
    curl_easy_setopt(l->curl, n_parts ? CURLOPT_POST : CURLOPT_HTTPGET, 1L);
    curl_easy_setopt(l->curl, CURLOPT_URL, url);
    curl_easy_setopt(l->curl, CURLOPT_HTTPHEADER, t->lines);
    curl_multi_add_handle(l->multi, l->curl);
    set_deadline(l, l->timeout_s);
    return work_until(l, has_status, err) ? (int)t->status : 0;
}

static bool has_all(const struct transfer *t)
{
    return t->wanted_bytes == 0;
}

bool http_link_read(struct http_link *l, void *bytes, size_t length, struct error *err)
{
    struct transfer *t = &l->now;
    t->wanted = bytes;
    t->wanted_bytes = length;
    t->ahead_at += deliver(l, buffer_text(&l->ahead) + t->ahead_at, l->ahead.length - t->ahead_at);
    if (t->ahead_at == l->ahead.length)
        buffer_truncate(&l->ahead, t->ahead_at = 0);
    set_deadline(l, l->timeout_s);
    const bool ok = work_until(l, has_all, err);
    t->wanted_bytes = 0;
    return ok;
}

static bool has_rest(const struct transfer *t)
{
    return t->is_over || t->is_paused;
}

void http_link_read_rest(struct http_link *l, struct buffer *out, double within_s)
{
    set_deadline(l, within_s);
    work_until(l, has_rest, &(struct error){0});
    buffer_add(out, buffer_text(&l->ahead) + l->now.ahead_at, l->ahead.length - l->now.ahead_at);
    l->now.ahead_at = l->ahead.length;
}

bool http_link_is_stalled(const struct http_link *l)
{
    return l->now.is_stalled;
}
