#include "checkpoint/hub/store.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/path.h"
#include "base/stored_format.h"
#include "checkpoint/shard_list.h"

#define FOLDER_ROOT "/.cache/cairn"
#define UNFINISHED_MARK FOLDER_ROOT "/unfinished"

enum { FORMAT = 1 };

static char *repository_folder(const char *root, const char *between, const char *name)
{
    const int length = (int)strcspn(name, "/");
    if (!name[length])
        return xasprintf("%s/%smodels--%s", root, between, name);
    return xasprintf("%s/%smodels--%.*s--%s", root, between, length, name, name + length + 1);
}

static bool check_format(const struct store *s, struct error *err)
{
    char *records = xasprintf("%s/.cairn", s->home);
    const bool ok = stored_format_check_folder(records, FORMAT, err);
    free(records);
    return ok;
}

static bool write_format(const struct store *s, struct error *err)
{
    char *path = xasprintf("%s/.cairn/format", s->home), *text = xasprintf("%d\n", FORMAT);
    struct buffer old = {0};
    struct error absent;
    const bool ok = (file_read(path, &old, &absent) && strcmp(buffer_text(&old), text) == 0) ||
                    path_write_text(path, text, err);
    buffer_free(&old);
    free(text);
    free(path);
    return ok;
}

bool store_open(struct store *s, const char *name, const char *folder, struct error *err)
{
    *s = (struct store){0};
    char *cache = settings_cache_folder(err);
    if (!cache && !folder)
        return false;
    char *root = folder ? xasprintf("%s" FOLDER_ROOT, folder) : xstrdup(cache);
    s->home = repository_folder(root, "", name);
    s->locks = repository_folder(root, ".locks/", name);
    s->folder = folder ? xstrdup(folder) : NULL;
    s->cache_home = cache ? repository_folder(cache, "", name) : NULL;
    free(root);
    free(cache);
    return check_format(s, err);
}

void store_free(struct store *s)
{
    free(s->home);
    free(s->locks);
    free(s->folder);
    free(s->cache_home);
    *s = (struct store){0};
}

char *store_snapshot(const struct store *s, const char *commit)
{
    return s->folder ? xstrdup(s->folder) : xasprintf("%s/snapshots/%s", s->home, commit);
}

static char *snapshot_file(const struct store *s, const char *commit, const char *name)
{
    char *snapshot = store_snapshot(s, commit), *path = xasprintf("%s/%s", snapshot, name);
    free(snapshot);
    return path;
}

static char *record_path(const struct store *s, const char *commit, enum model_files part)
{
    static const char *const names[] = {
        [FILES_CONFIG] = "config", [FILES_TEXT] = "text", [FILES_WEIGHTS] = "weights"};
    return xasprintf("%s/.cairn/%s.%s", s->home, commit, names[part]);
}

bool store_read_ref(const struct store *s, const char *revision, char commit[SHA1_DIGITS + 1])
{
    char *path = xasprintf("%s/refs/%s", s->home, revision);
    struct buffer text = {0};
    struct error absent;
    if (!is_hash(revision, SHA1_DIGITS) && file_read_text(path, &text, &absent)) {
        buffer_truncate(&text, strcspn(text.data, " \r\n"));
        revision = text.data;
    }
    const bool known = is_hash(revision, SHA1_DIGITS);
    if (known)
        memcpy(commit, revision, SHA1_DIGITS + 1);
    buffer_free(&text);
    free(path);
    return known;
}

/* `size` is a JSON integer, or anything else for any size. */
static bool has_file(const struct store *s, const char *commit, const char *name, const json_t *size)
{
    char *path = snapshot_file(s, commit, name);
    uint64_t size_bytes;
    const bool found = path_file_size(path, &size_bytes);
    free(path);
    return found && (!json_is_integer(size) || (uint64_t)json_integer_value(size) == size_bytes);
}

static bool has_files(const struct store *s, const char *commit, json_t *sizes)
{
    for (void *at = json_object_iter(sizes); at; at = json_object_iter_next(sizes, at))
        if (!has_file(s, commit, json_object_iter_key(at), json_object_iter_value(at)))
            return false;
    return true;
}

/* Judges a part that cairn has no record of by what is there. */
static enum holding unrecorded_holding(const struct store *s, const char *commit, enum model_files part)
{
    if (part == FILES_CONFIG)
        return has_file(s, commit, "config.json", NULL) ? HOLDS_ALL : HOLDS_TOO_LITTLE;
    if (part == FILES_TEXT)
        return has_file(s, commit, "tokenizer_config.json", NULL) &&
                       (has_file(s, commit, "tokenizer.json", NULL) ||
                        has_file(s, commit, "tiktoken.model", NULL))
                   ? HOLDS_ENOUGH
                   : HOLDS_TOO_LITTLE;
    char *snapshot = store_snapshot(s, commit);
    struct shard_list shards;
    struct error why;
    const bool whole = shard_list_of_folder(&shards, snapshot, &why) && has_files(s, commit, shards.names);
    shard_list_free(&shards);
    free(snapshot);
    return whole ? HOLDS_ENOUGH : HOLDS_TOO_LITTLE;
}

static enum holding part_holding(const struct store *s, const char *commit, enum model_files part)
{
    char *path = record_path(s, commit, part);
    struct error why;
    json_t *sizes = json_read_object(path, &why);
    enum holding holding = HOLDS_TOO_LITTLE;
    if (sizes && has_files(s, commit, sizes))
        holding = HOLDS_ALL;
    else if (!sizes && !s->folder && !file_exists(path))
        holding = unrecorded_holding(s, commit, part);
    json_decref(sizes);
    free(path);
    return holding;
}

enum holding store_holding(const struct store *s, const char *commit, enum model_files files)
{
    struct error why;
    enum holding least =
        !s->folder || store_refuse_unfinished(s->folder, &why) ? HOLDS_ALL : HOLDS_TOO_LITTLE;
    for (enum model_files part = FILES_CONFIG; part <= files && least != HOLDS_TOO_LITTLE; part++) {
        const enum holding holding = part_holding(s, commit, part);
        least = MIN(least, holding);
    }
    return least;
}

bool store_record(const struct store *s, const char *commit, enum model_files part,
                  const struct download *downloads, size_t n, struct error *err)
{
    json_t *sizes = json_object();
    for (size_t i = 0; i < n; i++)
        json_object_set_new(sizes, downloads[i].file.name,
                            json_integer((json_int_t)downloads[i].file.size_bytes));
    char *path = record_path(s, commit, part), *text = json_dumps(sizes, JSON_INDENT(1));
    const bool ok =
        text ? write_format(s, err) && path_write_text(path, text, err) : path_cannot_write(path, err);
    free(text);
    free(path);
    json_decref(sizes);
    return ok;
}

void store_plan(const struct store *s, const char *commit, struct download *d)
{
    const char *hash = d->file.hash;
    char *in_snapshot = snapshot_file(s, commit, d->file.name);
    char *blob = s->cache_home ? xasprintf("%s/blobs/%s", s->cache_home, hash) : NULL;
    d->named_by_hash = !s->folder;
    d->path = s->folder ? in_snapshot : blob;
    d->spare = s->folder ? blob : in_snapshot; /* a cache that was copied may have files for links */
    d->partial = xasprintf("%s/blobs/%s.incomplete", s->home, hash);
    d->stamp = xasprintf("%s/.cairn/%s.checked", s->home, hash);
    d->lock = xasprintf("%s/%s.lock", s->locks, hash);
}

bool store_link(const struct store *s, const char *commit, const struct download *d, struct error *err)
{
    if (s->folder)
        return true;
    struct buffer target = {0};
    for (const char *part = d->file.name, *slash; (slash = strchr(part, '/')); part = slash + 1)
        if (slash != part && strncmp(part, "./", 2) != 0)
            buffer_add_text(&target, "../");
    buffer_printf(&target, "../../blobs/%s", d->file.hash);
    char *path = snapshot_file(s, commit, d->file.name);
    const bool ok = path_write_link(path, target.data, err);
    if (!ok && (errno == EPERM || errno == EOPNOTSUPP))
        error_prefix(err, "the cache needs symbolic links, which `cairn pull --dir` does not");
    free(path);
    buffer_free(&target);
    return ok;
}

bool store_begin_changes(const struct store *s, struct error *err)
{
    if (!s->folder)
        return true;
    char *mark = xasprintf("%s" UNFINISHED_MARK, s->folder);
    const bool ok = path_write_text(mark, "", err);
    free(mark);
    return ok;
}

bool store_finish(const struct store *s, const char *revision, const char *commit, struct error *err)
{
    char *ref = xasprintf("%s/refs/%s", s->home, revision);
    char *mark = s->folder ? xasprintf("%s" UNFINISHED_MARK, s->folder) : NULL;
    const bool ok = (strcmp(revision, commit) == 0 || path_write_text(ref, commit, err)) &&
                    (!mark || unlink(mark) == 0 || errno == ENOENT || path_cannot_write(mark, err));
    free(mark);
    free(ref);
    return ok;
}

bool store_refuse_unfinished(const char *folder, struct error *err)
{
    char *mark = xasprintf("%s" UNFINISHED_MARK, folder);
    const bool ok = !file_exists(mark) ||
                    error_set(err, ERR_CORRUPT,
                              "the download into %s is unfinished; run the same `cairn pull --dir` again, or "
                              "remove %s to use the folder as it is",
                              folder, mark);
    free(mark);
    return ok;
}
