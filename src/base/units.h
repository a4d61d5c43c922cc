/* Sizes as people read and type them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct size_text {
    char text[24];
};

/* "269 MB", "1.56 TB". The text lives until the end of the caller's expression. */
struct size_text format_bytes(uint64_t size_bytes);

/* "4096", "6G", "1.5 GiB", "64 GB". A bare letter or "iB" counts in 1024s, "B" in 1000s. */
bool parse_bytes(const char *text, uint64_t *size_bytes);
