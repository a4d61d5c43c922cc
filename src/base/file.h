/* Reading files whole or in ranges. For the whole-file readers, the path "-" is standard input. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"

enum { FILE_MAX_BYTES = 1 << 30 }; /* of a file that is read whole */

bool file_exists(const char *path); /* follows links; a folder counts */
/* A link without a target counts too, so that an optional file that is lost is an error. */
bool file_is_listed(const char *path);
bool folder_exists(const char *path);

/* What a message calls it: the path, or "standard input". */
const char *file_display_name(const char *path);

/* Adds the file's bytes to `out`. */
bool file_read(const char *path, struct buffer *out, struct error *err);

/* Adds the file's text to `out` as UTF-8. The file may be UTF-8 or UTF-16, with or without a
 * byte-order mark. Line ends are kept as they are. */
bool file_read_text(const char *path, struct buffer *out, struct error *err);

/* The same for a file that has been read. `path` is for the message. */
bool file_decode_text(const char *path, const struct buffer *raw, struct buffer *out, struct error *err);

/* Reads exactly `size_bytes` at `offset`, from any thread. `path` is for the message. */
bool file_read_at(int fd, const char *path, uint64_t offset, void *to, size_t size_bytes, struct error *err);

/* Fails if `start`, the first bytes of `path`, is the stub that git leaves when LFS is not installed. */
bool file_refuse_lfs_pointer(const char *path, const void *start, size_t length, struct error *err);
