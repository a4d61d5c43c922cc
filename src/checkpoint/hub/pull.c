#include "checkpoint/hub/pull.h"

#include <string.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/log.h"
#include "checkpoint/shard_list.h"

/* Every file that cairn reads by a fixed name. */
static const struct {
    const char *name;
    enum model_files part;
} known_files[] = {
    {"config.json", FILES_CONFIG},         {"generation_config.json", FILES_TEXT},
    {"tokenizer.json", FILES_TEXT},        {"tiktoken.model", FILES_TEXT},
    {"tokenizer_config.json", FILES_TEXT}, {"special_tokens_map.json", FILES_TEXT},
    {"added_tokens.json", FILES_TEXT},     {"chat_template.jinja", FILES_TEXT},
    {"chat_template.json", FILES_TEXT},    {"preprocessor_config.json", FILES_TEXT},
    {"processor_config.json", FILES_TEXT}, {SHARD_INDEX_NAME, FILES_WEIGHTS},
    {SINGLE_SHARD_NAME, FILES_WEIGHTS},
};

static bool bring(const struct pull *pull, const struct remote *r, struct download *downloads, size_t n,
                  struct error *err)
{
    bool current = true;
    for (size_t i = 0; i < n; i++)
        current = current && download_is_current(&downloads[i]);
    char *what = xasprintf("Downloading %s", pull->name);
    bool ok = (current || store_begin_changes(pull->store, err)) && download_all(r, downloads, n, what, err);
    free(what);
    struct error later;
    for (size_t i = 0; i < n; i++)
        if (downloads[i].done && !store_link(pull->store, r->commit, &downloads[i], ok ? err : &later))
            ok = false;
    return ok;
}

/* Fetches a set of files. If `whole_part` is not NULL, they are first recorded as all of that part. */
static bool fetch_files(const struct pull *pull, struct remote *r, json_t *names,
                        const enum model_files *whole_part, struct error *err)
{
    struct download *downloads = xcalloc(json_object_size(names), sizeof *downloads);
    size_t n = 0;
    bool ok = true;
    for (void *at = json_object_iter(names); ok && at; at = json_object_iter_next(names, at)) {
        struct download *d = &downloads[n++];
        d->trust_name = !pull->recheck;
        ok = remote_describe(r, json_object_iter_key(at), &d->file, err);
        if (ok)
            store_plan(pull->store, r->commit, d);
    }
    ok = ok && (!whole_part || store_record(pull->store, r->commit, *whole_part, downloads, n, err)) &&
         bring(pull, r, downloads, n, err);
    for (size_t i = 0; i < n; i++)
        download_free(&downloads[i]);
    free(downloads);
    return ok;
}

static bool fetch_small_files(const struct pull *pull, struct remote *r, enum model_files part,
                              struct error *err)
{
    json_t *names = json_object();
    for (size_t i = 0; i < COUNT_OF(known_files); i++)
        if (known_files[i].part == part && json_object_get(r->files, known_files[i].name))
            json_object_set_new(names, known_files[i].name, json_true());
    const bool ok = fetch_files(pull, r, names, &part, err);
    json_decref(names);
    return ok;
}

/* The index comes first, as it names the shards. */
static bool fetch_weights(const struct pull *pull, struct remote *r, struct error *err)
{
    json_t *names = json_object();
    if (json_object_get(r->files, SHARD_INDEX_NAME))
        json_object_set_new(names, SHARD_INDEX_NAME, json_true());
    char *snapshot = store_snapshot(pull->store, r->commit);
    struct shard_list shards = {0};
    const bool chosen = fetch_files(pull, r, names, NULL, err) &&
                        shard_list_choose(&shards, r->files, snapshot, r->name, err);
    json_object_update(names, shards.names);
    shard_list_free(&shards);
    free(snapshot);
    const bool ok = chosen && fetch_files(pull, r, names, &(enum model_files){FILES_WEIGHTS}, err);
    json_decref(names);
    return ok;
}

/* A plain folder may hold files of another model or revision. They are the user's to remove. */
static void warn_of_strays(const struct pull *pull, const struct remote *r)
{
    for (size_t i = 0; pull->store->folder && i < COUNT_OF(known_files); i++) {
        char *path = xasprintf("%s/%s", pull->store->folder, known_files[i].name);
        if (known_files[i].part <= pull->files && !json_object_get(r->files, known_files[i].name) &&
            file_exists(path))
            log_warning("%s is no part of %s, but may be read with it; remove it unless it is yours", path,
                        r->name);
        free(path);
    }
}

static bool fetch_parts(const struct pull *pull, struct remote *r, struct error *err)
{
    if (!json_object_get(r->files, "config.json"))
        return error_set(err, ERR_UNSUPPORTED,
                         "%s has no config.json; cairn needs a model with that file and safetensors weights, "
                         "not a GGUF copy or an adapter",
                         r->name);
    for (enum model_files part = FILES_CONFIG; part <= pull->files; part++)
        if (!(part == FILES_WEIGHTS ? fetch_weights(pull, r, err) : fetch_small_files(pull, r, part, err)))
            return false;
    warn_of_strays(pull, r);
    return store_finish(pull->store, pull->revision, r->commit, err);
}

bool pull_run(struct pull *pull, struct error *err)
{
    const char *likely_names[COUNT_OF(known_files) + 1] = {0};
    for (size_t i = 0, n = 0; i < COUNT_OF(known_files); i++)
        if (known_files[i].part <= pull->files)
            likely_names[n++] = known_files[i].name;
    struct remote *r = remote_open(pull->name, pull->revision, likely_names, pull->patient, err);
    if (!r)
        return false;
    memcpy(pull->commit, r->commit, sizeof pull->commit);
    const bool ok = fetch_parts(pull, r, err);
    remote_close(r);
    return ok;
}
