#include "protocol/responses/store.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "text/json_reader.h"

static const char id_prefix[] = "resp_";

/* Finding a record is a walk, so their number has a limit too. */
enum { MAX_RECORDS = 4096 };

struct record {
    struct record *older;
    struct wire_id id;
    size_t size_bytes;
    const char *history;
    char response[]; /* and then the history; each ends in a NUL */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct record *newest;

/* These two need the lock. */
static struct record *unlink_record(const char *id)
{
    struct record **link = &newest;
    while (*link && strcmp((*link)->id.text, id) != 0)
        link = &(*link)->older;
    struct record *found = *link;
    if (found)
        *link = found->older;
    return found;
}

static void forget_oldest(void)
{
    size_t n_records = 0, size_bytes = 0;
    for (struct record **link = &newest; *link;) {
        struct record *record = *link;
        size_bytes += record->size_bytes;
        if (++n_records <= MAX_RECORDS && size_bytes <= STORE_BYTES) {
            link = &record->older;
        } else {
            *link = record->older;
            free(record);
        }
    }
}

void store_add(const char *response_id, const struct buffer *response, const struct buffer *history)
{
    const size_t size_bytes = sizeof(struct record) + response->length + history->length + 2;
    if (size_bytes > STORE_BYTES)
        return;
    struct record *record = xmalloc(size_bytes);
    snprintf(record->id.text, sizeof record->id.text, "%s", response_id);
    record->size_bytes = size_bytes;
    memcpy(record->response, buffer_text(response), response->length + 1);
    record->history =
        memcpy(record->response + response->length + 1, buffer_text(history), history->length + 1);

    pthread_mutex_lock(&lock);
    record->older = newest;
    newest = record;
    forget_oldest();
    pthread_mutex_unlock(&lock);
}

bool store_remove(const char *response_id)
{
    pthread_mutex_lock(&lock);
    struct record *record = unlink_record(response_id);
    pthread_mutex_unlock(&lock);
    const bool found = record != NULL;
    free(record);
    return found;
}

/* One of a record's two texts, parsed. That is slow, so it is done on a copy, outside the lock. */
static json_t *find(const char *response_id, bool history, struct meter meter)
{
    char *text = NULL;
    pthread_mutex_lock(&lock);
    struct record *record = unlink_record(response_id);
    if (record) {
        text = xstrdup(history ? record->history : record->response);
        record->older = newest;
        newest = record;
    }
    pthread_mutex_unlock(&lock);
    struct error ignored;
    const bool is_allowed = text && meter_allows_json(meter, text, strlen(text), &ignored);
    json_t *value = is_allowed ? json_parse_wide(text, strlen(text), "", &ignored) : NULL;
    free(text);
    return value;
}

json_t *store_find_response(const char *response_id, struct meter meter)
{
    return find(response_id, false, meter);
}

json_t *store_find_conversation(const char *response_id, struct meter meter)
{
    json_t *history = find(response_id, true, meter), *response = find(response_id, false, meter);
    json_t *items = response ? json_incref(json_object_get(history, "input")) : NULL;
    json_array_extend(items, json_object_get(response, "output"));
    json_decref(history);
    json_decref(response);
    return items;
}

json_t *store_find_output(const char *item_id, struct meter meter)
{
    const char *start = strchr(item_id, '_');
    if (!start)
        return NULL;
    char *response_id = xasprintf("%s%.*s", id_prefix, (int)strcspn(start + 1, "_"), start + 1);
    json_t *response = find(response_id, false, meter),
           *output = json_incref(json_object_get(response, "output"));
    json_decref(response);
    free(response_id);
    return output;
}

struct wire_id store_new_response_id(void)
{
    return wire_id_new(id_prefix);
}

json_t *store_item_id(const char *prefix, const struct wire_id *response_id, int index)
{
    return json_sprintf("%s%s_%d", prefix, response_id->text + strlen(id_prefix), index);
}
