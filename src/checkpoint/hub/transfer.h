/* Fills a partial file from the hub, however the server behaves. A reply's body is written only where its
 * headers say that it belongs; the hash catches the rest. */
#pragma once

#include "checkpoint/hub/partial.h"

/* Fetches what `p` lacks, and publishes it as `path`. It tries again for as long as tries bring new bytes,
 * and a few times more. After a failure, the bytes so far stay for the next run. */
bool transfer_file(const struct remote *r, struct http_client *client, struct partial *p, const char *path,
                   struct error *err);
