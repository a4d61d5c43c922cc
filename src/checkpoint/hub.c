#include "checkpoint/hub.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/log.h"
#include "base/path.h"
#include "checkpoint/hub/pull.h"

enum { MAX_NAME_PART_LENGTH = 96 };

/* The hub's rule: [OWNER/]NAME, each of letters, digits and "_-.", with no "-" or "." at an end or doubled.
 */
static bool is_hub_name(const char *name)
{
    if (strchr(name, '/') != strrchr(name, '/') || strstr(name, "--") || strstr(name, ".."))
        return false;
    for (const char *part = name;; part++) {
        size_t length = 0;
        while ((isascii(part[length]) && isalnum(part[length])) ||
               (part[length] && strchr("_-.", part[length])))
            length++;
        if (length == 0 || length > MAX_NAME_PART_LENGTH || strchr("-.", part[0]) ||
            strchr("-.", part[length - 1]))
            return false;
        part += length;
        if (*part != '/')
            return *part == '\0';
    }
}

static bool check_revision(const char *revision, struct error *err)
{
    return path_stays_inside(revision) ||
           error_set(err, ERR_USAGE, "--revision must be a branch, a tag or a commit, not \"%s\"", revision);
}

/* How much of the wanted files the store has, and at which commit. */
static enum holding find_stored(const struct pull *pull, char commit[SHA1_DIGITS + 1])
{
    return store_read_ref(pull->store, pull->revision, commit)
               ? store_holding(pull->store, commit, pull->files)
               : HOLDS_TOO_LITTLE;
}

static char *pull_if_online(struct pull *pull, struct error *err)
{
    if (!settings_offline())
        return pull_run(pull, err) ? store_snapshot(pull->store, pull->commit) : NULL;
    const struct store *s = pull->store;
    error_set(err, ERR_NOT_FOUND,
              "%s (revision %s) is not fully downloaded in %s, and HF_HUB_OFFLINE is set; unset it and run "
              "`cairn pull %s`",
              pull->name, pull->revision, s->folder ? s->folder : s->home, pull->name);
    return NULL;
}

static char *pull_or_fall_back(struct pull *pull, struct error *err)
{
    char *folder = pull_if_online(pull, err);
    if (folder)
        return folder;
    const bool unreachable = err->code == ERR_IO && !pull->commit[0];
    char commit[SHA1_DIGITS + 1];
    if (!(unreachable || settings_offline()) || find_stored(pull, commit) == HOLDS_TOO_LITTLE)
        return NULL;
    if (unreachable)
        log_warning("using the copy that was downloaded earlier: %s", err->message);
    return store_snapshot(pull->store, commit);
}

char *hub_pull(const char *name, const struct pull_options *options, struct error *err)
{
    if (!is_hub_name(name)) {
        error_set(err, ERR_NOT_FOUND,
                  "\"%s\" is not the name of a model on a hub, which has the form OWNER/NAME", name);
        return NULL;
    }
    struct store store = {0};
    struct pull pull = {.name = name,
                        .revision = options->revision ? options->revision : "main",
                        .store = &store,
                        .files = options->files,
                        .patient = true,
                        .recheck = true};
    const bool ok = check_revision(pull.revision, err) && store_open(&store, name, options->folder, err);
    char *folder = ok ? pull_or_fall_back(&pull, err) : NULL;
    store_free(&store);
    return folder;
}

/* Only the hub knows whether another program's download lacks a file such as the chat template. It is
 * asked about that very commit, so that running a model never updates it, and it need not answer. */
static enum holding complete_if_possible(const struct pull *wanted, const char *commit)
{
    if (settings_offline())
        return HOLDS_ENOUGH;
    struct pull pull = *wanted;
    pull.revision = commit;
    pull.patient = false;
    struct error ignored;
    return pull_run(&pull, &ignored) ? HOLDS_ALL : store_holding(pull.store, commit, pull.files);
}

static bool no_such_folder(const char *model, struct error *err)
{
    if (access(model, F_OK) != 0 && errno != ENOENT && errno != ENOTDIR)
        return error_set(err, ERR_IO, "cannot read %s: %s", model, strerror(errno));
    if (is_hub_name(model))
        return error_set(err, ERR_NOT_FOUND,
                         "the folder %s does not exist; if this is the name of a model on the hub, run "
                         "`cairn pull %s` first",
                         model, model);
    return error_set(
        err, ERR_NOT_FOUND,
        "the folder %s does not exist; give a model's folder, or a hub name of the form OWNER/NAME", model);
}

/* "my-model", or "models/my-model" beside a folder "models", is far more often a mistyped path. */
static bool looks_like_path(const char *name)
{
    char *owner = xstrndup(name, strcspn(name, "/"));
    const bool is_path = !strchr(name, '/') || folder_exists(owner) || path_has_suffix(name, ".json") ||
                         path_has_suffix(name, ".safetensors") || path_has_suffix(name, ".gguf");
    free(owner);
    return is_path;
}

static char *locate_name(struct pull *pull, struct error *err)
{
    char commit[SHA1_DIGITS + 1];
    enum holding holding = find_stored(pull, commit);
    if (holding == HOLDS_ENOUGH)
        holding = complete_if_possible(pull, commit);
    if (holding != HOLDS_TOO_LITTLE)
        return store_snapshot(pull->store, commit);
    if (folder_exists(pull->store->home) || !looks_like_path(pull->name))
        return pull_if_online(pull, err);
    no_such_folder(pull->name, err);
    return NULL;
}

static bool refuse_file(const char *path, struct error *err)
{
    if (path_has_suffix(path, ".gguf"))
        return error_set(err, ERR_UNSUPPORTED,
                         "%s is a GGUF file; cairn needs a folder with config.json and safetensors weights",
                         path);
    const char *slash = strrchr(path, '/');
    return error_set(err, ERR_INVALID, "%s is a file; give the model's folder instead: %.*s", path,
                     slash ? (int)(slash - path) + 1 : 1, slash ? path : ".");
}

static bool check_folder(const char *folder, const char *revision, struct error *err)
{
    if (!folder_exists(folder))
        return file_exists(folder) ? refuse_file(folder, err) : no_such_folder(folder, err);
    if (revision)
        return error_set(err, ERR_USAGE, "--revision applies to a hub name, but %s is a folder", folder);
    char *snapshots = xasprintf("%s/snapshots", folder), *config = xasprintf("%s/config.json", folder);
    const bool ok = file_exists(config) || !folder_exists(snapshots) ||
                    error_set(err, ERR_NOT_FOUND,
                              "%s belongs to the hub's cache; give the model's name, or a folder inside %s",
                              folder, snapshots);
    free(config);
    free(snapshots);
    return ok && store_refuse_unfinished(folder, err);
}

char *model_locate(const char *model, const char *revision, enum model_files files, struct error *err)
{
    if (file_exists(model) || !is_hub_name(model))
        return check_folder(model, revision, err) ? xstrdup(model) : NULL;
    struct store store = {0};
    struct pull pull = {.name = model,
                        .revision = revision ? revision : "main",
                        .store = &store,
                        .files = files,
                        .patient = true};
    const bool ok = check_revision(pull.revision, err) && store_open(&store, model, NULL, err);
    char *folder = ok ? locate_name(&pull, err) : NULL;
    store_free(&store);
    return folder;
}
