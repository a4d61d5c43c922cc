/* One safetensors file:
 *
 *     | N, 8 bytes, little-endian | header, N bytes of JSON | data |
 *
 * The header maps each name to {"dtype", "shape", "data_offsets": [begin, end]}, with offsets that count
 * from the start of the data. In an open shard each tensor has the size that its shape and type imply,
 * no two overlap, and the last ends where the file does. */
#pragma once

#include "checkpoint/checkpoint.h"

struct shard {
    char *path;
    int fd;
    struct stored_tensor *tensors; /* in the order of their data */
    size_t n_tensors;
    char *strings; /* holds the tensors' names and type names */
};

struct shard *shard_open(const char *path, struct error *err);
void shard_close(struct shard *s);
