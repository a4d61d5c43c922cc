/* The disk cache: a second, larger level under the prefix caches of all data groups.
 *
 * What finished sequences leave is written in the background, and so is a long one's progress. The engine
 * waits only when it must evict something that is still unwritten. Reading back does not hold up other
 * sequences. A failure of the disk costs only recomputation. The engine's thread alone may use an archive. */
#pragma once

#include "engine/engine.h"
#include "engine/port.h"

struct archive;

/* The memory that its catalog may take. */
uint64_t archive_catalog_bytes(uint64_t limit_bytes);

/* Claims the folder, which is quick, so that it can come before the weights are loaded. `wake` is called, on
 * another thread, whenever there is reason to call archive_save or archive_restore again. */
struct archive *archive_open(const struct engine_options *options, const struct budget *budget,
                             void (*wake)(void *context), void *context, struct error *err);

/* Once for each group. The port must outlive the archive. */
void archive_attach(struct archive *a, struct cache_port *port);

/* Writes all that awaits saving first. */
void archive_close(struct archive *a);

/* Does a bounded share of the saving, and never waits. */
void archive_save(struct archive *a);

/* The length of the longest prefix of `ids` that the disk can give. */
int archive_find(struct archive *a, const struct cache_key *root, const int32_t *ids, int n);

/* Brings a lease nearer to a length that archive_find gave; call it until that is reached. The lease began
 * with cache_find_pages, and has its pages and its slot. After a failure, archive_find offers that prefix no
 * more. */
bool archive_restore(struct archive *a, struct cache_port *port, struct lease *lease, const int32_t *ids,
                     int length);

/* For a lease that is released before that. */
void archive_abandon(struct archive *a, const struct lease *lease);

void archive_report(const struct archive *a, struct engine_stats *stats);
