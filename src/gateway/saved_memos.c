#include "gateway/saved_memos.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/json.h"
#include "base/log.h"
#include "base/path.h"
#include "base/stored_format.h"

#define FILE_NAME "conversations.txt"
#define TITLE "cairn conversations " /* and the format */

enum { FORMAT = 1 };

/* 0 if the text is no such file's. */
static int64_t format_of(const char *text)
{
    return strncmp(text, TITLE, strlen(TITLE)) == 0 ? strtoll(text + strlen(TITLE), NULL, 10) : 0;
}

static bool may_replace(const char *path, struct error *err)
{
    struct buffer old = {0};
    const bool ok = !file_read_text(path, &old, err) ||
                    stored_format_check(path, format_of(buffer_text(&old)), FORMAT, err);
    buffer_free(&old);
    return ok;
}

void memos_save(const struct affinity *a, const struct fleet *f, const char *folder)
{
    if (!a->clock)
        return;
    struct buffer text = {0};
    buffer_printf(&text, TITLE "%d\n", FORMAT);
    for (size_t i = 0; i < f->n_replicas; i++)
        buffer_printf(&text, "r %" PRIx64 " %s\n", f->replicas[i]->id, f->replicas[i]->url);
    for (const struct memo *m = a->memos; m < a->memos + a->n_memos; m++)
        if (m->key)
            buffer_printf(&text, "m %" PRIx64 " %" PRIx64 " %x %x %x %x %x\n", m->key, m->version_key,
                          m->replica, m->prefill, m->n_tokens, m->n_uses, m->is_ongoing);
    buffer_add_text(&text, "end\n");
    char *path = xasprintf("%s/" FILE_NAME, folder);
    struct error err;
    if (!may_replace(path, &err) || !path_write_text(path, text.data, &err))
        log_warning("conversations will be placed anew after a restart: %s", err.message);
    free(path);
    buffer_free(&text);
}

/* `ids` has each replica's present id under its old one. */
static uint32_t present_id(const json_t *ids, const char *old)
{
    return (uint32_t)json_integer_value(json_object_get(ids, old));
}

static bool read_line(struct affinity *a, const struct fleet *f, json_t *ids, char *line)
{
    char *words[8];
    size_t n = 0;
    while (line && n < COUNT_OF(words))
        words[n++] = strsep(&line, " ");
    if (n == 3 && strcmp(words[0], "r") == 0) {
        const struct replica *r = fleet_find(f, words[2]);
        json_object_set_new(ids, words[1], json_integer(r ? (json_int_t)r->id : 0));
        return true;
    }
    if (n != COUNT_OF(words) || strcmp(words[0], "m") != 0)
        return false;
    affinity_note(a, (struct memo){.key = strtoull(words[1], NULL, 16),
                                   .version_key = strtoull(words[2], NULL, 16),
                                   .replica = present_id(ids, words[3]),
                                   .prefill = present_id(ids, words[4]),
                                   .n_tokens = (uint32_t)strtoul(words[5], NULL, 16),
                                   .n_uses = (uint8_t)strtoul(words[6], NULL, 16),
                                   .is_ongoing = *words[7] == '1'});
    return true;
}

static char *next_line(char **rest)
{
    char *line = strsep(rest, "\n");
    if (line)
        line[strcspn(line, "\r")] = 0;
    return line;
}

static bool read_lines(struct affinity *a, const struct fleet *f, const char *path, char *rest,
                       struct error *err)
{
    char *line = next_line(&rest);
    const int64_t format = line ? format_of(line) : 0;
    if (!stored_format_check(path, format, FORMAT, err))
        return false;
    json_t *ids = json_object();
    while (format > 0 && (line = next_line(&rest)) && strcmp(line, "end") != 0 && read_line(a, f, ids, line))
        continue;
    json_decref(ids);
    return (format > 0 && line && strcmp(line, "end") == 0) ||
           error_set(err, ERR_CORRUPT, "%s is damaged", path);
}

void memos_restore(struct affinity *a, const struct fleet *f, const char *folder)
{
    char *path = xasprintf("%s/" FILE_NAME, folder);
    struct buffer text = {0};
    struct error err;
    if (file_exists(path) && !(file_read_text(path, &text, &err) && read_lines(a, f, path, text.data, &err)))
        log_warning("conversations may be placed anew: %s", err.message);
    buffer_free(&text);
    free(path);
}
