/* A model's weights, described once. A family lists each one's name, shape and transform, and where its
 * handle goes. Checking a checkpoint, loading it, drawing random weights and counting memory all read that
 * list. */
#pragma once

#include "backend/ops.h"
#include "checkpoint/checkpoint.h"

enum transform {
    AS_STORED,
    TRANSPOSED,
    PAIRS_PARTED, /* in each run of `pair_run` rows, the even ones come first: as op_rope wants its pairs */
    TIMES_OTHER,  /* element by element, by the tensor `other` */
    EXPONENTIAL,  /* of the first values; the stored tensor may be padded */
    GIVEN,        /* computed from the config, and in no checkpoint */
};

/* Names are relative to the table's scope. Fields that do not apply are left zero. */
struct weight_spec {
    const struct weight **handle;
    const char *name;
    int n_outputs, n_inputs;
    enum weight_use use;
    enum transform transform;
    const char *other;
    const float *given;
    int pair_run;
    bool is_gain; /* random values lie around one */

    /* One matrix for each expert, in tensors called NAME.EXPERT.OTHER. */
    int n_experts;

    /* One matrix for each head, cut from one tensor. A head owns `head_rows` rows, and this matrix begins
     * at `first_row` among them. */
    int n_heads, head_rows, first_row;
};

struct weight_entry {
    struct weight_spec spec; /* its names are whole, and owned */
    struct weight shape;
    uint64_t seed;
    _Atomic uint64_t *checksum; /* the table's, if it wants one */
    struct stored_parts {
        const struct stored_tensor *values, *extra; /* the extra is MXFP4's scales, or `other` */
    } * stored;                                     /* one for each expert, or just one; NULL if random */
};

struct weight_table {
    struct weight_entry *entries;
    size_t count, capacity;
    char scope[96];                      /* goes before the names that are added next */
    const struct checkpoint *checkpoint; /* NULL for random weights */
    enum dtype random_type;
    bool random_experts_are_mxfp4;
    bool wants_checksum;       /* of the next load */
    _Atomic uint64_t checksum; /* of all the values that the back end has read, in whatever order */
};

void weights_scope(struct weight_table *t, const char *format, ...) PRINTF_LIKE(2, 3);
void weights_add(struct weight_table *t, struct weight_spec spec);

/* The common cases. Each adds ".weight" or ".bias" to the name. */
void weights_add_matrix(struct weight_table *t, const struct weight **handle, const char *name, int n_outputs,
                        int n_inputs, enum weight_use use);
void weights_add_gain(struct weight_table *t, const struct weight **handle, const char *name, int width);
void weights_add_bias(struct weight_table *t, const struct weight **handle, const char *name, int width);
void weights_add_projection(struct weight_table *t, struct projection *p, const char *name, int n_outputs,
                            int n_inputs, bool with_bias);

/* Finds every tensor, and checks its shape and type, without reading any. */
bool weights_check(struct weight_table *t, struct error *err);

/* Gives every weight to a back end, and stores its handle. The table must outlive the back end. */
bool weights_load(struct weight_table *t, struct backend *backend, struct error *err);

void weights_free(struct weight_table *t);

/* The `read` of a weight_source whose context is an entry. */
bool weight_entry_read(const void *entry, const struct weight_rows *rows, struct error *err);

enum { MXFP4_RUN = 32 }; /* inputs that share a scale */
