/* The folder that holds the disk cache's files. */
#pragma once

#include "engine/disk/catalog.h"

/* Makes PATH/prefixes if need be, for this user alone, and locks it against other processes. Returns its
 * descriptor, or -1. */
int folder_open(const char *path, struct error *err);

/* Adds its entries, the oldest first. Files of any other kind are left alone. */
void folder_list(int folder, struct catalog *catalog);

/* The room that a file takes. */
uint64_t folder_file_bytes(uint64_t size_bytes);
