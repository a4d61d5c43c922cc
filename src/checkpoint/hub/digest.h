/* The hashes that name a hub's files, in lower-case hexadecimal: SHA-256 for a file kept in Git LFS, and
 * git's own blob hash, a SHA-1, for any other. A hash's length tells which it is. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { SHA1_DIGITS = 40, SHA256_DIGITS = 64 };

/* Whether `text`, which may be NULL, is exactly that many hexadecimal digits. */
bool is_hash(const char *text, size_t n_digits);

struct digest;

/* Starts to check a file of `size_bytes` against `hash`, which must outlive the digest. */
struct digest *digest_new(const char *hash, uint64_t size_bytes);
void digest_free(struct digest *d);

void digest_add(struct digest *d, const void *bytes, size_t length);

/* Ends the digest: only digest_free may follow. */
bool digest_matches(struct digest *d);
