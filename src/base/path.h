/* Questions about paths, and changes to folders that a crash or a second process cannot leave half made. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

bool path_has_suffix(const char *path, const char *suffix);

/* Whether `path`, put after a folder's name, stays inside that folder: it is relative, and has no "..". */
bool path_stays_inside(const char *path);

/* Whether `path` is a plain file, or a link to one. */
bool path_file_size(const char *path, uint64_t *size_bytes);

/* Fails with the reason that errno gives. A full disk is ERR_NO_ROOM. */
bool path_cannot_write(const char *path, struct error *err);

/* Makes every missing folder that lies before the last slash. */
bool path_make_parents(const char *path, struct error *err);

/* Both make the folders above `path`, and replace what is there in one step. */
bool path_write_text(const char *path, const char *text, struct error *err);
bool path_write_link(const char *path, const char *target, struct error *err);
