/* One commit of a model on a hub: which files it has, and where to ask for them.
 *
 * Mirrors serve only some of the hub's routes, so each question has a second way to ask it:
 *
 *     the commit    api/models/NAME/revision/REV    else api/models/NAME, or the headers of config.json
 *     the files     api/models/NAME/tree/COMMIT     else tree/REV, or the headers of each file
 *     one file      NAME/resolve/COMMIT/FILE        else resolve/REV/FILE, where the hash guards
 *                                                   against a branch that moves meanwhile
 *
 * Commits, hashes and file names are checked as they arrive, and are safe to use in paths. A failure is
 * ERR_IO if the hub gave no answer, and ERR_NOT_FOUND if it refused. */
#pragma once

#include "checkpoint/hub/digest.h"
#include "checkpoint/hub/settings.h"
#include "net/http_client.h"

struct remote_file {
    const char *name;
    uint64_t size_bytes;
    char hash[SHA256_DIGITS + 1];
};

struct remote {
    const char *name, *revision;
    struct hub_access access;
    struct http_client *client; /* of the thread that opened the remote */
    int max_tries;              /* of each question */
    char commit[SHA1_DIGITS + 1];
    json_t *files; /* the set of names at the top of the model, each with what the hub said of it */
};

/* `likely_names` end in NULL; where the hub lists nothing, they are the files to ask about. Unless
 * `patient`, no question is asked twice. The strings must outlive the remote. */
struct remote *remote_open(const char *name, const char *revision, const char *const *likely_names,
                           bool patient, struct error *err);
void remote_close(struct remote *r);

/* The size and hash of a file that the model must have. `name` must outlive `file`. */
bool remote_describe(struct remote *r, const char *name, struct remote_file *file, struct error *err);

/* Any thread may call the rest. */

struct http_client *remote_client_new(const struct remote *r);

/* Asks once for the file `name`; the request's own URL is not used. HTTP_DONE means a 2xx reply. */
enum http_outcome remote_send(const struct remote *r, struct http_client *client, const char *name,
                              struct http_request request, struct error *err);

/* Waits before the next try: longer after each failure in a row, or as long as the hub asked. */
void remote_back_off(const struct http_client *client, int n_failures, const struct error *why);
