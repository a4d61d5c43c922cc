/* Running one rank's experts, each on all of its tokens at once. */
#pragma once

#include "backend/cpu/products.h"

/* Streamed experts run a few at a time: as many as have fewer pairs than this, and one more. */
enum { STREAMED_BATCH_PAIRS = 8 };

/* Up to these, packing a streamed weight costs more than multiplying by it. */
enum { FEW_STREAMED_ROWS = 4 };

/* A pair is a token with one of its experts that this rank has. Pairs are sorted by expert. */
struct pairs {
    const struct experts_op *op;
    struct share held;
    int capacity;
    int32_t *ends;         /* for each expert, of its pairs */
    int32_t *tokens;       /* for each pair */
    int32_t *places;       /* the pairs, by token and then by choice */
    int32_t *starts;       /* for each token, of its places */
    int32_t *batch_tokens; /* for each pair that is running: all of them, unless the experts are streamed */
    struct tensor inner, results;
    struct tensor ups; /* of one streamed expert with few rows */
    struct inputs outer_inputs, inner_inputs;
    struct factor gate, up, down;
    struct product *products;
    struct worker_areas areas;
};

/* Takes the memory for `most_rows` tokens at a time. The record must then stay where it is. */
void pairs_take(struct pairs *pairs, struct call *call, const struct experts_op *op, struct share held,
                int most_rows);

/* Prepares the inputs of so many pairs. */
void pairs_prepare(const struct call *call, struct inputs *inputs, struct tensor x, int n_pairs);

/* Any number of tokens. Their y may be their x. */
struct routed_tokens {
    struct tensor y, x, experts, weights;
};

/* Sums each token's experts that this rank has, which may be none. */
void pairs_run(struct pairs *pairs, const struct call *call, struct routed_tokens tokens);
