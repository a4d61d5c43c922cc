/* What a back end implements, and what the engine needs of it besides the operators.
 *
 * A `device` is a description: it answers questions about sizes without touching any hardware. A `backend`
 * is a device that has been opened. Each implementation embeds these structs at the start of its own. */
#pragma once

#include "backend/ops.h"
#include "backend/streaming.h"

enum precision { PRECISION_FAST, PRECISION_EXACT };
enum quantization { QUANTIZE_NONE, QUANTIZE_Q8, QUANTIZE_Q4 };

enum cache_choice { CACHE_AUTO, CACHE_BF16, CACHE_INT8 };

struct device_options {
    enum precision precision;
    enum quantization quantization;
    int n_threads;
    enum device_kind { DEVICE_CPU, DEVICE_ASCEND } kind;
    enum cache_choice cache;
    enum streaming_mode streaming;

    /* Only for Ascend. */
    bool int4_experts;
    unsigned unfused; /* a set of enum fusion */
    double timeout_s; /* for one wait; 0 for none */
};

/* The types in which a device multiplies. */
enum arithmetic { IN_F32, IN_BF16, IN_I16, IN_I8, ARITHMETICS };

/* The most that one rank's share of the hardware can do, as measured. A multiply-add is two operations. */
struct ceilings {
    double bytes_per_s, operations_per_s[ARITHMETICS];
};

/* How a device goes about an operator, as far as that changes its time. */
struct op_manner {
    int n_launches;         /* kernels, about */
    bool runs_every_expert; /* on every row, and not just on those that chose it */
    enum expert_exchange {
        EXCHANGE_VISITS,     /* a row goes once to each other data group that has an expert for it */
        EXCHANGE_GATHERED,   /* all rows go to all data groups */
        EXCHANGE_DISPATCHED, /* each rank sends its share of the rows to their experts, in 16 bits */
    } exchange;
};

struct fabric;
struct tracer;

struct device {
    const char *name;
    const char *kernels; /* names the arithmetic: devices that agree on it give the same bits */
    const char *maker;   /* names it in the disk cache's keys, so no release may change it */
    struct device_options options;
    enum dtype cache_type, index_type; /* of latents, keys and values; of the indexer's keys */
    enum dtype tower_cache_type;       /* never a scaled one */
    enum arithmetic index_arithmetic;
    uint64_t memory_bytes; /* of its own, that is free; 0 if it uses the host's */
    int most_positions;    /* in a sequence; 0 for any number */
    size_t (*weight_bytes)(const struct device *d, const struct weight *shape);
    /* Of products with a weight; or, for NULL, with cached keys and values. */
    enum arithmetic (*arithmetic)(const struct device *d, const struct weight *shape);
    /* Depends on shapes alone, and never shrinks as rows or sequences are added. */
    size_t (*workspace_bytes)(const struct device *d, enum op_kind kind, const void *op);
    /* A rank on its own needs no fabric, and no place. Several must all open theirs together. */
    struct backend *(*open)(const struct device *d, struct fabric *fabric, const struct place *place,
                            struct error *err);
    void (*release)(struct device *d); /* optional */
    /* Only if it can stream weights: the least memory in which it can take a part of this one. */
    size_t (*piece_bytes)(const struct device *d, const struct weight_source *source);
    /* Optional: what its library of collectives takes of its own memory, on a rank. */
    uint64_t (*collective_bytes)(const struct device *d, const struct place *place);
    /* Optional: without it an operator is one launch, and rows visit their experts. */
    struct op_manner (*manner)(const struct device *d, enum op_kind kind, const void *op);
};

/* The type that the options choose for a cache, or else `automatic`. */
static inline enum dtype chosen_cache_type(struct device_options options, enum dtype automatic)
{
    return options.cache == CACHE_BF16 ? DTYPE_BF16 : options.cache == CACHE_INT8 ? DTYPE_I8 : automatic;
}

void device_free(struct device *d); /* after its back ends; takes NULL */

/* A point in a stream. It receives the first error since the fence before it. */
struct fence {
    struct error failure;
};

enum memory_use {
    MEMORY_DENSE,  /* all of it will be used, and often */
    MEMORY_SPARSE, /* what is never written should cost nothing */
    MEMORY_PAGES,  /* likewise, for a paged cache */
    MEMORY_PLAN,   /* a batch's sequences, pages or lengths: only ever uploaded, and the host may read it */
};

struct memory_wish {
    size_t size_bytes;
    enum memory_use use;
    enum dtype type; /* these two if it is one tensor */
    size_t width;
};

struct loss {
    double squared_error, squared_weights;
};

struct backend {
    const struct device *device;
    struct device_memory *(*allocate)(struct backend *b, struct memory_wish wish, struct error *err);
    struct weight *(*add_weight)(struct backend *b, const struct weight_source *source, struct error *err);
    void (*queue)(struct stream *s, enum op_kind kind, const void *op);
    /* Optional. Queues an operator that would otherwise be composed, or returns false. */
    bool (*fuse)(struct stream *s, enum op_kind kind, const void *op);
    void (*fence)(struct stream *s, struct fence *fence);
    /* Returns once everything before the fence has run. */
    bool (*wait)(struct stream *s, const struct fence *fence, struct error *err);
    void (*close)(struct backend *b);
    struct loss experts_loss; /* if they were requantised while loading */
    /* Takes about a second, and some memory beyond any budget. Nothing may be queued. */
    bool (*measure)(struct stream *s, struct ceilings *out, struct error *err);

    /* Only if the device can stream: before the first streamed weight is added, and after the last. A failed
     * read spoils all results up to the next fence, and nothing beyond. */
    bool (*begin_streaming)(struct stream *s, struct streaming_sizes sizes, struct error *err);
    bool (*measure_disk)(struct backend *b, struct disk_facts *out, struct error *err);
    struct streaming_counts streamed;
};

struct stream_sizes {
    size_t scratch_bytes;   /* for the tensors between operators */
    size_t workspace_bytes; /* for one operator's own use */
};

struct stream {
    struct backend *backend;
    struct device_memory *scratch, *workspace;
    struct stream_sizes sizes;
    size_t scratch_used_bytes;
    struct stream_sizes peak;
    struct error failure;  /* the first since the last fence */
    struct tracer *tracer; /* optional */
    int layer;
    bool
        runs_small_step; /* of at most SMALL_STEP_ROWS in every data group; its owner says so between steps */
};

/* Nothing is allocated after this. The memory is the back end's, so a stream needs no closing. */
bool stream_open(struct stream *s, struct backend *b, struct stream_sizes sizes, struct error *err);

bool backend_new_tensor(struct backend *b, struct tensor *t, enum dtype type, int n_rows, int width,
                        enum memory_use use, struct error *err);

void backend_close(struct backend *b);
