/* A blocking HTTP/1.1 client for a server of our own. A reply is read piece by piece, straight into the
 * reader's memory, and the server is held back in between.
 *
 * It keeps its connection between requests, follows no redirect and uses no proxy. It belongs to one thread,
 * but any may interrupt it. Messages do not name the server. */
#pragma once

#include <stddef.h>
#include <sys/uio.h>

#include "base/buffer.h"

struct http_link;

/* A call fails if it takes `timeout_s` to move half a MiB, or all that it must if that is less. */
struct http_link *http_link_new(double timeout_s);
void http_link_free(struct http_link *l); /* takes NULL */

/* Makes the call in progress and all later ones fail. */
void http_link_interrupt(struct http_link *l);

/* Sends a POST of the parts, or a GET if there are none, and waits for the reply's headers. Returns its
 * status, or 0. `header` is one more line. The parts must last until the next request. */
int http_link_send(struct http_link *l, const char *url, const char *header, const struct iovec *parts,
                   size_t n_parts, struct error *err);

/* Reads exactly so many bytes of the reply's body. */
bool http_link_read(struct http_link *l, void *bytes, size_t length, struct error *err);

/* Adds what is left of a short body, as far as it comes within the time. */
void http_link_read_rest(struct http_link *l, struct buffer *out, double within_s);

/* Whether the last failure was that the time ran out. */
bool http_link_is_stalled(const struct http_link *l);
