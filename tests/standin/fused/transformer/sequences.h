/* How the indexer and sparse attention find each sequence's queries and keys. */
#ifndef STANDIN_FUSED_SEQUENCES_H
#define STANDIN_FUSED_SEQUENCES_H

#include "common.h"

enum layout { BSND, TND, PA_BSND };

struct sequences {
    const struct tensor *query, *key, *table, *query_lengths, *key_lengths;
    enum layout query_layout, key_layout;
    int64_t n, n_rows, heads; /* n_rows: of queries, in all */
    bool causal;
};

/* Phase one, once the tensors are declared. Queries and keys are `width` wide. */
void sequences_check(struct op *op, struct sequences *s, const char *query_layout, const char *key_layout,
                     int64_t width, int64_t sparse_mode, int64_t pre_tokens, int64_t next_tokens);
/* For a tensor with a row [heads, width] for each query; a `width` of 0 is for [heads]. */
void sequences_check_rows(struct op *op, const struct sequences *s, const struct tensor *t, int64_t heads,
                          int64_t width);
/* For a tensor that is laid out like the keys. */
void sequences_check_keys(struct op *op, const struct sequences *s, const struct tensor *t, int64_t width);

struct sequence {
    int64_t index, first_row, n_queries, first_key, n_keys;
    const int64_t *pages;
};

/* In a kernel: all of them, or NULL after a fault. */
const struct sequence *sequences_read(struct op *op, const struct sequences *s, int64_t *most_keys);
/* How many keys a sequence's query number i may see. */
int64_t sequence_visible(const struct sequences *s, const struct sequence *sequence, int64_t i);
/* Reads a position of a tensor that is laid out like the keys, or faults on its page. */
bool sequence_read_key(struct op *op, const struct sequences *s, const struct sequence *sequence,
                       const struct tensor *t, int64_t position, float *out);

#endif
