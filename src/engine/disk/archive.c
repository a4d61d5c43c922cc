#include "engine/disk/archive.h"

#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/units.h"
#include "engine/disk/folder.h"
#include "engine/disk/porter.h"

enum {
    LEAST_RECORDS = 1 << 16,
    BYTES_PER_RECORD = 512 << 10, /* a quarter of one of K3.1's pages */
    WARNING_INTERVAL_S = 60,
};

struct client {
    struct archive *archive;
    struct cache_port *port;
};

struct archive {
    struct catalog catalog;
    int folder;
    struct porter *writer, *reader;
    const struct lease *reading_for;
    struct client *clients;
    int n_clients;
    struct receipt exports; /* into the writer's next batch */
    size_t row_bytes, slot_bytes;
    uint64_t limit_bytes, n_errors;
    double warned_s;
};

static size_t most_records(uint64_t limit_bytes)
{
    return MAX(LEAST_RECORDS, limit_bytes / BYTES_PER_RECORD);
}

uint64_t archive_catalog_bytes(uint64_t limit_bytes)
{
    return catalog_bytes(most_records(limit_bytes));
}

static size_t payload_bytes(const struct archive *a, int n_tokens, bool has_state)
{
    return n_tokens * a->row_bytes + (has_state ? a->slot_bytes : 0);
}

static uint64_t file_bytes(const struct archive *a, int n_tokens, bool has_state)
{
    return folder_file_bytes(ENTRY_HEADER_BYTES + payload_bytes(a, n_tokens, has_state));
}

static void note_failure(struct archive *a, const struct error *failure)
{
    if (a->n_errors++ && clock_seconds() < a->warned_s + WARNING_INTERVAL_S)
        return;
    a->warned_s = clock_seconds();
    log_warning("the disk cache: %s; replies are not affected, but some prompts will be computed again",
                failure->message);
}

/* Writing. */

static void delete_record(struct archive *a, struct record *r)
{
    porter_add(a->writer, DISK_DELETE, &r->id, 0);
    catalog_remove(&a->catalog, r);
}

static bool shrink_to(struct archive *a, uint64_t size_bytes, const struct record *spared)
{
    while (a->catalog.size_bytes > size_bytes || a->catalog.count > most_records(a->limit_bytes)) {
        struct record *victim = catalog_victim(&a->catalog, spared);
        if (!victim)
            return false;
        delete_record(a, victim);
    }
    return true;
}

static void collect_writes(struct archive *a, bool wait)
{
    struct porter *p = a->writer;
    if (!porter_is_back(p, wait))
        return;
    uint64_t refused_bytes = 0;
    for (const struct disk_task *t = p->tasks; t < p->tasks + p->n_tasks; t++) {
        struct record *r =
            t->action == DISK_WRITE ? catalog_find(&a->catalog, &t->id.key, t->id.has_state) : NULL;
        if (r && t->failed) {
            refused_bytes += r->size_bytes;
            catalog_remove(&a->catalog, r);
        } else if (r) {
            r->is_written = true;
        }
    }
    if (p->failure.code)
        note_failure(a, &p->failure);
    const bool disk_is_full = p->failure.code == ERR_NO_ROOM;
    porter_clear(p);
    if (disk_is_full) /* so that new prefixes replace old ones, as they do at the limit */
        shrink_to(a, a->catalog.size_bytes - MIN(a->catalog.size_bytes, refused_bytes), NULL);
}

/* Once the ranks have filled the batch. */
static void send_writes(struct archive *a, bool wait)
{
    struct porter *p = a->writer;
    struct team *team = a->n_clients ? a->clients->port->team : NULL;
    if (p->is_sent || (team && !wait && !team_is_done(team, &a->exports)))
        return;
    if (team && !team_wait(team, &a->exports, &p->failure))
        for (struct disk_task *t = p->tasks; t < p->tasks + p->n_tasks; t++)
            t->failed = t->action == DISK_WRITE;
    porter_send(p);
}

static void flush_writes(struct archive *a)
{
    send_writes(a, true);
    collect_writes(a, true);
}

static void save_item(void *context, struct cache_item item)
{
    const struct client *client = context;
    struct archive *a = client->archive;
    const struct block *b = item.block;
    const struct cache_key key =
        item.n_tokens == PAGE_TOKENS ? b->key : key_of_tokens(&b->origin, b->tokens, item.n_tokens);
    const struct entry_id id = {b->origin, key, item.n_tokens, item.slot != NO_SLOT};
    const uint64_t chain_bytes = (uint64_t)(b->position / PAGE_TOKENS) * file_bytes(a, PAGE_TOKENS, false) +
                                 file_bytes(a, id.n_tokens, a->slot_bytes > 0);
    if (chain_bytes > a->limit_bytes || catalog_find(&a->catalog, &id.key, id.has_state))
        return;
    const size_t size_bytes = payload_bytes(a, id.n_tokens, id.has_state);
    if (!porter_has_room(a->writer, size_bytes))
        flush_writes(a);
    struct record *r = catalog_add(&a->catalog, &id, file_bytes(a, id.n_tokens, id.has_state));
    if (!shrink_to(a, a->limit_bytes, r)) {
        catalog_remove(&a->catalog, r);
        return;
    }
    port_export(client->port, item, porter_add(a->writer, DISK_WRITE, &id, size_bytes), &a->exports);
}

static bool save_next(struct archive *a, struct prefix_cache *cache)
{
    return porter_has_room(a->writer, payload_bytes(a, PAGE_TOKENS, false)) &&
           cache_save_next(cache, porter_has_room(a->writer, payload_bytes(a, PAGE_TOKENS, true)));
}

void archive_save(struct archive *a)
{
    collect_writes(a, false);
    for (bool any = true; any;) {
        any = false;
        for (int i = 0; i < a->n_clients; i++)
            any |= save_next(a, a->clients[i].port->cache);
    }
    send_writes(a, false);
}

/* Reading. */

int archive_find(struct archive *a, const struct cache_key *root, const int32_t *ids, int n)
{
    int length = 0;
    struct cache_key origin = *root;
    for (int position = 0; position < n; position += PAGE_TOKENS) {
        const struct record *whole = NULL;
        for (const struct record *r = NULL; (r = catalog_next(&a->catalog, &origin, r));) {
            if (r->id.n_tokens > n - position)
                continue;
            const struct cache_key key = key_of_tokens(&origin, ids + position, r->id.n_tokens);
            if (!key_equals(&key, &r->id.key))
                continue;
            if (r->id.n_tokens == PAGE_TOKENS && !r->id.has_state)
                whole = r;
            if (r->id.has_state == (a->slot_bytes > 0))
                length = MAX(length, position + r->id.n_tokens);
        }
        if (!whole)
            break;
        origin = whole->id.key;
    }
    return length;
}

/* Moves `id` on to the entry at `position`, in the chain that ends at `length`. */
static struct record *next_in_chain(const struct archive *a, struct entry_id *id, const int32_t *ids,
                                    int position, int length)
{
    id->origin = id->key;
    id->n_tokens = MIN(PAGE_TOKENS, length - position);
    id->key = key_of_tokens(&id->origin, ids + position, id->n_tokens);
    id->has_state = position + id->n_tokens == length && a->slot_bytes > 0;
    return catalog_find(&a->catalog, &id->key, id->has_state);
}

/* Fails if the next entry has been evicted since it was found. */
static bool request_entries(struct archive *a, const struct prefix_cache *cache, const struct lease *lease,
                            const int32_t *ids, int length)
{
    struct entry_id id = {.key = *cache_next_origin(cache, lease)};
    for (int position = lease->n_tokens; position < length; position += PAGE_TOKENS) {
        struct record *r = next_in_chain(a, &id, ids, position, length);
        const size_t size_bytes = payload_bytes(a, id.n_tokens, id.has_state);
        if (!r && a->reader->n_tasks == 0)
            return false;
        if (!r || !r->is_written || !porter_has_room(a->reader, size_bytes))
            break;
        porter_add(a->reader, DISK_READ, &id, size_bytes);
        if (position + id.n_tokens == length) {
            catalog_touch(&a->catalog, r);
            porter_add(a->reader, DISK_TOUCH, &id, 0);
        }
    }
    a->reading_for = lease;
    porter_send(a->reader);
    return true;
}

/* What follows a bad entry must be computed again, and may be as bad, so it is all written afresh. */
static void delete_rest_of_chain(struct archive *a, const struct prefix_cache *cache,
                                 const struct lease *lease, const int32_t *ids, int length)
{
    collect_writes(a, true);
    struct entry_id id = {.key = *cache_next_origin(cache, lease)};
    for (int position = lease->n_tokens; position < length; position += PAGE_TOKENS) {
        struct record *r = next_in_chain(a, &id, ids, position, length);
        if (r)
            delete_record(a, r);
    }
}

static bool import_entries(struct archive *a, struct cache_port *port, struct lease *lease,
                           const int32_t *ids)
{
    struct porter *p = a->reader;
    for (const struct disk_task *t = p->tasks; t < p->tasks + p->n_tasks; t++) {
        const struct arrival arrival = {ids, t->id.n_tokens, t->id.has_state, SNAPSHOT_TIP, t->payload};
        if (t->failed || (t->action == DISK_READ && !port_import(port, lease, arrival, &p->failure))) {
            note_failure(a, &p->failure);
            return false;
        }
    }
    return true;
}

bool archive_restore(struct archive *a, struct cache_port *port, struct lease *lease, const int32_t *ids,
                     int length)
{
    collect_writes(a, false);
    if (porter_is_back(a->reader, false) && (a->reading_for == lease || !a->reading_for) &&
        port_is_clear(port)) {
        const bool ok = !a->reading_for || import_entries(a, port, lease, ids);
        porter_clear(a->reader);
        a->reader->wake(a->reader->context); /* another lease may have been waiting for the reader */
        if (!ok) {
            delete_rest_of_chain(a, port->cache, lease, ids, length);
            return false;
        }
    }
    return a->reader->is_sent || lease->n_tokens == length ||
           request_entries(a, port->cache, lease, ids, length);
}

void archive_abandon(struct archive *a, const struct lease *lease)
{
    if (a->reading_for == lease)
        a->reading_for = NULL;
}

/* Opening and closing. */

static void release(struct archive *a)
{
    porter_free(a->reader);
    porter_free(a->writer);
    catalog_free(&a->catalog);
    free(a->clients);
    if (a->folder >= 0)
        close(a->folder);
    free(a);
}

struct archive *archive_open(const struct engine_options *options, const struct budget *budget,
                             void (*wake)(void *context), void *context, struct error *err)
{
    struct archive *a = xmalloc(sizeof *a);
    *a = (struct archive){.folder = folder_open(options->cache_dir, err),
                          .clients = xcalloc((size_t)budget->layout.dp, sizeof *a->clients),
                          .row_bytes = budget->page_bytes / PAGE_TOKENS,
                          .slot_bytes = budget->slot_bytes,
                          .limit_bytes = options->cache_dir_bytes};
    catalog_init(&a->catalog, most_records(a->limit_bytes));
    if (a->folder < 0 || !(a->writer = porter_new(a->folder, budget->transfer_bytes, wake, context, err)) ||
        !(a->reader = porter_new(a->folder, budget->transfer_bytes, wake, context, err))) {
        release(a);
        return NULL;
    }
    if (file_bytes(a, PAGE_TOKENS, true) > a->limit_bytes)
        log_warning("--cache-dir-size is too small to hold any prefix; the shortest takes %s",
                    format_bytes(file_bytes(a, PAGE_TOKENS, true)).text);
    folder_list(a->folder, &a->catalog);
    shrink_to(a, a->limit_bytes, NULL);
    flush_writes(a);
    return a;
}

void archive_attach(struct archive *a, struct cache_port *port)
{
    a->clients[a->n_clients] = (struct client){a, port};
    port->cache->save = save_item;
    port->cache->save_context = &a->clients[a->n_clients++];
}

void archive_close(struct archive *a)
{
    if (!a)
        return;
    for (int i = 0; i < a->n_clients; i++)
        while (cache_save_next(a->clients[i].port->cache, true)) {
        }
    flush_writes(a);
    release(a);
}

void archive_report(const struct archive *a, struct engine_stats *stats)
{
    stats->disk_bytes = a->catalog.size_bytes;
    stats->total_disk_errors = a->n_errors;
}
