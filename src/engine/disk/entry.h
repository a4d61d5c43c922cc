/* One file of the disk cache: the first rows of a page, and perhaps the state after them. docs/cache.md
 * gives the format. Its name alone places it in the tree of prefixes, so starting reads no file. */
#pragma once

#include "base/error.h"
#include "engine/cache/key.h"

enum { ENTRY_VERSION = 1, ENTRY_HEADER_BYTES = 96 };

struct entry_id {
    struct cache_key origin; /* of the tokens before its page */
    struct cache_key key;    /* of those and its own */
    int n_tokens;
    bool has_state;
};

struct entry_name {
    char text[160];
};

struct entry_name entry_name(const struct entry_id *id);
bool entry_parse_name(const char *name, struct entry_id *id);

/* What a write that was cut off leaves behind. */
bool entry_name_is_unfinished(const char *name);

/* `folder` is a descriptor. The file appears whole or not at all. A full disk is ERR_NO_ROOM. */
bool entry_write(int folder, const struct entry_id *id, const void *payload, size_t size_bytes,
                 struct error *err);

/* Fails unless the file is exactly that entry, of that size, and undamaged. */
bool entry_read(int folder, const struct entry_id *id, void *payload, size_t size_bytes, struct error *err);
