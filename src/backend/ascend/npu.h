/* An open device: its stream, its memory, and the way between it and the host.
 *
 * The first failure sticks, and all later work is skipped: after a device's exception nothing can be trusted.
 * Without CANN every call here succeeds and does nothing, which is how launches are counted. */
#pragma once

#include "backend/ascend/ascend.h"
#include "backend/ascend/view.h"
#include "base/pool.h"

enum {
    SLAB_BYTES = 32 << 20, /* small allocations share one, since the runtime rounds each block up to 2 MB */
    MOST_SLAB_PIECE_BYTES = SLAB_BYTES / 8,
    BLOCK_ALIGNMENT = 512,
};

struct ascend_device {
    struct device device;
    struct ascend_facts facts;
    const struct cann *cann; /* NULL for a description */
    unsigned fusions;        /* that the chip, the toolkit and the options allow */
    unsigned given_way;      /* those that only the cache's type rules out */
    char arithmetic[40], maker[48];
};

struct device_memory {
    char *address;
    char *mirror;    /* for MEMORY_PLAN, which lives only on the host */
    int64_t n_rows;  /* these two only for MEMORY_PAGES */
    int first_width; /* of the first of two planes, if its rows are kept in two; see pages.h */
};

struct npu {
    struct backend backend;
    const struct cann *cann;
    struct fabric *fabric; /* NULL for a rank on its own */
    struct error failure;
    int index; /* among the host's devices; -1 until it is set */
    aclrtContext context;
    aclrtStream stream;

    struct holding {
        void *device, *host; /* either may be NULL */
    } * holdings;
    size_t n_holdings, holdings_capacity;
    char *slab; /* what is left of the block that small allocations are cut from */
    size_t slab_bytes;

    /* Pinned memory, which is used from its start again after each wait. */
    char *staging;
    size_t staged_bytes;
    struct download {
        void *host;
        const void *staged;
        size_t size_bytes;
    } * arrivals;
    size_t n_arrivals, arrivals_capacity;

    unsigned fusions;
    char *drop_reasons[FUSIONS];
    uint64_t n_launches;
    struct pool *pool; /* packs weights */
    char *constants;
    struct executors *executors;
    struct plans *plans;
    struct communicators *communicators;
};

static inline const struct ascend_device *npu_device(const struct npu *n)
{
    return (const struct ascend_device *)n->backend.device;
}

static inline bool npu_is_live(const struct npu *n)
{
    return n->cann && !n->failure.code;
}

/* Does nothing unless the device is live. */
#define NPU_CALL(n, name, ...) (npu_is_live(n) && CANN_CALL((n)->cann, &(n)->failure, name, __VA_ARGS__))

/* For a call that may block, but has a time limit of its own. */
#define NPU_WAIT(n, name, ...) (npu_begin_wait(n), npu_end_wait(n, NPU_CALL(n, name, __VA_ARGS__)))
void npu_begin_wait(struct npu *n);
bool npu_end_wait(struct npu *n, bool ok); /* returns `ok` */

void npu_start(struct npu *n, int index);
void npu_stop(struct npu *n);

/* Each thread needs this before its other calls. */
void npu_enter(struct npu *n);

/* Gives up whatever is queued, and forgets the failure. */
void npu_recover(struct npu *n);

/* Both last until npu_release. The first returns NULL on failure, and the second gives zeros. */
char *npu_allocate(struct npu *n, size_t size_bytes);
void *npu_allocate_host(struct npu *n, size_t size_bytes);

/* Frees all that was allocated after a mark. Nothing may be queued. */
size_t npu_mark(struct npu *n);
void npu_release(struct npu *n, size_t mark);

/* These are queued. The first needs its bytes only until it returns; the second's are there after a wait. */
void npu_upload(struct npu *n, char *address, const void *host, size_t size_bytes);
void npu_download(struct npu *n, void *host, const char *address, size_t size_bytes);

void npu_wait(struct npu *n);
