/* Where one model lives on disk. The cache has huggingface_hub's layout, and one folder more:
 *
 *     ROOT/.locks/models--OWNER--NAME/HASH.lock    held by whoever writes that blob
 *     ROOT/models--OWNER--NAME/
 *         blobs/HASH, blobs/HASH.incomplete
 *         snapshots/COMMIT/FILE                    a relative link to a blob
 *         refs/REVISION                            the commit; written last
 *         .cairn/format                            the version of this folder's files
 *         .cairn/COMMIT.PART                       the files of that part; written before they are fetched
 *         .cairn/HASH.checked                      the state of the blob when its hash was last checked
 *
 * A store in a plain folder keeps the same books with ROOT = FOLDER/.cache/cairn, but its one snapshot is
 * the folder itself, and holds the files in place of links. The caller frees each path that is returned. */
#pragma once

#include "checkpoint/hub.h"
#include "checkpoint/hub/download.h"

struct store {
    char *home, *locks;
    char *folder;     /* NULL for the cache */
    char *cache_home; /* whose blobs a plain folder may copy; NULL without a cache */
};

/* `folder` is NULL for the cache. Nothing is written yet. After any outcome, the caller frees the store. */
bool store_open(struct store *s, const char *name, const char *folder, struct error *err);
void store_free(struct store *s);

char *store_snapshot(const struct store *s, const char *commit);

/* Whether the revision's commit is known. */
bool store_read_ref(const struct store *s, const char *revision, char commit[SHA1_DIGITS + 1]);

enum holding {
    HOLDS_TOO_LITTLE,
    HOLDS_ENOUGH, /* another program fetched what a model needs, but perhaps not every optional file */
    HOLDS_ALL,
};

enum holding store_holding(const struct store *s, const char *commit, enum model_files files);

/* A pull is: for each part, plan its files, record them, download them and link them; then finish. */
bool store_record(const struct store *s, const char *commit, enum model_files part,
                  const struct download *downloads, size_t n, struct error *err);
void store_plan(const struct store *s, const char *commit, struct download *d);
bool store_link(const struct store *s, const char *commit, const struct download *d, struct error *err);
bool store_finish(const struct store *s, const char *revision, const char *commit, struct error *err);

/* Marks a plain folder until store_finish, as it may meanwhile hold files of two revisions. */
bool store_begin_changes(const struct store *s, struct error *err);

/* Fails if `folder` bears that mark. */
bool store_refuse_unfinished(const char *folder, struct error *err);
