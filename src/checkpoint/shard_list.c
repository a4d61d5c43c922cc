#include "checkpoint/shard_list.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <string.h>

#include "base/alloc.h"
#include "base/path.h"

static const char SUFFIX[] = ".safetensors";

static void add_name(json_t *set, const char *name)
{
    json_object_set_new_nocheck(set, name, json_true());
}

static bool add_indexed_shards(struct shard_list *list, const char *path, struct error *err)
{
    json_t *map = list->weight_map;
    if (json_object_size(map) == 0)
        return error_set(err, ERR_CORRUPT, "%s has no weight_map that lists tensors; download it again",
                         path);
    for (void *at = json_object_iter(map); at; at = json_object_iter_next(map, at)) {
        const json_t *value = json_object_iter_value(at);
        const char *name = json_string_value(value);
        if (!name || !json_is_text(value, name) || !path_stays_inside(name))
            return error_set(err, ERR_CORRUPT,
                             "%s: weight_map must give %.200s the name of a file inside the model's folder",
                             path, json_object_iter_key(at));
        add_name(list->names, name);
    }
    return true;
}

static bool read_index(struct shard_list *list, const char *folder, struct error *err)
{
    char *path = xasprintf("%s/%s", folder, SHARD_INDEX_NAME);
    json_t *index = json_read_object(path, err);
    list->weight_map = json_incref(json_object_get(index, "weight_map"));
    const bool ok = index && add_indexed_shards(list, path, err);
    json_decref(index);
    free(path);
    return ok;
}

/* Saving a model as one file over its shards removes them, but leaves their index behind. */
static bool index_is_stale(const struct shard_list *list, const json_t *files)
{
    for (void *at = json_object_iter(list->names); at; at = json_object_iter_next(list->names, at))
        if (json_object_get(files, json_object_iter_key(at)))
            return false;
    return json_object_get(files, SINGLE_SHARD_NAME) != NULL;
}

/* The parts of a name such as "model-00002-of-000096.safetensors". */
struct series {
    int prefix_length, n_digits;
    const char *tail; /* "-of-000096.safetensors" */
    unsigned long count;
};

static bool parse_series(const char *name, struct series *series)
{
    const char *end = name + strlen(name) - strlen(SUFFIX), *count = end;
    while (count > name && isdigit((unsigned char)count[-1]))
        count--;
    const size_t joint = strlen("-of-");
    if (count == end || (size_t)(count - name) < joint || strncmp(count - joint, "-of-", joint) != 0)
        return false;
    const char *tail = count - joint, *number = tail;
    while (number > name && isdigit((unsigned char)number[-1]))
        number--;
    *series = (struct series){(int)(number - name), (int)(tail - number), tail, strtoul(count, NULL, 10)};
    return number < tail;
}

enum preference { NOT_A_SHARD, OTHER_LAYOUT, ANY_NAME, ANY_SERIES, MODEL_SERIES, SINGLE_FILE };

static enum preference preference_of(const char *name)
{
    /* Hidden files include the "._" twins that macOS leaves on other systems' disks. */
    if (name[0] == '.' || strchr(name, '/') || !path_has_suffix(name, SUFFIX))
        return NOT_A_SHARD;
    if (strcmp(name, SINGLE_SHARD_NAME) == 0)
        return SINGLE_FILE;
    if (strncmp(name, "consolidated", strlen("consolidated")) == 0)
        return OTHER_LAYOUT; /* the same weights again, under the names of their maker's own code */
    struct series series;
    if (!parse_series(name, &series))
        return ANY_NAME;
    return strncmp(name, "model", strlen("model")) == 0 ? MODEL_SERIES : ANY_SERIES;
}

/* Keeps the names that rank highest, and returns their rank. */
static enum preference add_preferred(json_t *names, json_t *files)
{
    enum preference best = NOT_A_SHARD;
    for (void *at = json_object_iter(files); at; at = json_object_iter_next(files, at)) {
        const char *name = json_object_iter_key(at);
        const enum preference preference = preference_of(name);
        if (preference > best)
            json_object_clear(names);
        best = MAX(best, preference);
        if (preference == best && best != NOT_A_SHARD)
            add_name(names, name);
    }
    return best;
}

static char *series_member(const char *example, const struct series *series, int n_digits, size_t number)
{
    return xasprintf("%.*s%0*zu%s", series->prefix_length, example, n_digits, number, series->tail);
}

static bool has_member(const json_t *names, const char *example, const struct series *series, size_t number)
{
    char *padded = series_member(example, series, series->n_digits, number);
    char *bare = series_member(example, series, 1, number);
    const bool found = json_object_get(names, padded) || json_object_get(names, bare);
    free(padded);
    free(bare);
    return found;
}

static bool check_series(json_t *names, const char *model, struct error *err)
{
    const char *example = json_object_iter_key(json_object_iter(names));
    struct series series;
    if (!parse_series(example, &series))
        return true;
    /* A series that counts from 0 may end at M - 1 or at M. */
    const size_t first = !has_member(names, example, &series, 0);
    size_t next = first;
    while (next <= series.count && has_member(names, example, &series, next))
        next++;
    if (next - first < series.count) {
        char *name = series_member(example, &series, series.n_digits, next);
        error_set(err, ERR_NOT_FOUND, "%s/%s is missing; download it again", model, name);
        free(name);
        return false;
    }
    return next - first == json_object_size(names) ||
           error_set(err, ERR_CORRUPT,
                     "%s holds other shards beside the series of %s, and no index; remove the stale ones",
                     model, example);
}

static bool explain_no_shards(json_t *files, const char *model, struct error *err)
{
    static const char *const foreign[] = {".gguf", ".bin", ".pt", ".pth", ".onnx", ".h5", ".msgpack"};
    for (size_t i = 0; i < COUNT_OF(foreign); i++)
        for (void *at = json_object_iter(files); at; at = json_object_iter_next(files, at))
            if (path_has_suffix(json_object_iter_key(at), foreign[i]))
                return error_set(err, ERR_UNSUPPORTED,
                                 "%s has %s, but cairn reads only safetensors weights; use a copy of the "
                                 "model that has them",
                                 model, json_object_iter_key(at));
    return error_set(err, ERR_NOT_FOUND, "%s has no weights: it needs %s, or shards and %s", model,
                     SINGLE_SHARD_NAME, SHARD_INDEX_NAME);
}

bool shard_list_choose(struct shard_list *list, json_t *files, const char *folder, const char *model,
                       struct error *err)
{
    *list = (struct shard_list){.names = json_object()};
    if (json_object_get(files, SHARD_INDEX_NAME)) {
        if (!read_index(list, folder, err))
            return false;
        if (!index_is_stale(list, files))
            return true;
        shard_list_free(list);
        list->names = json_object();
    }
    if (add_preferred(list->names, files) == NOT_A_SHARD)
        return explain_no_shards(files, model, err);
    return check_series(list->names, model, err);
}

bool shard_list_of_folder(struct shard_list *list, const char *folder, struct error *err)
{
    *list = (struct shard_list){0};
    struct dirent **entries;
    const int n_entries = scandir(folder, &entries, NULL, alphasort);
    if (n_entries < 0)
        return error_set(err, errno == ENOENT ? ERR_NOT_FOUND : ERR_IO, "cannot read the folder %s: %s",
                         folder, strerror(errno));
    json_t *files = json_object();
    for (int i = 0; i < n_entries; i++) {
        add_name(files, entries[i]->d_name);
        free(entries[i]);
    }
    free(entries);
    const bool ok = shard_list_choose(list, files, folder, folder, err);
    json_decref(files);
    return ok;
}

void shard_list_free(struct shard_list *list)
{
    json_decref(list->names);
    json_decref(list->weight_map);
    *list = (struct shard_list){0};
}
