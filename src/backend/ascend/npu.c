#include "backend/ascend/npu.h"

#include <string.h>

#include "base/alloc.h"
#include "base/units.h"
#include "comm/fabric.h"

enum {
    STAGING_BYTES = 128 << 20, /* K3.1's logits for 190 sequences; a step with more waits more than once */
};

void npu_begin_wait(struct npu *n)
{
    if (n->fabric)
        n->fabric->device_waits++;
}

bool npu_end_wait(struct npu *n, bool ok)
{
    npu_begin_wait(n);
    return ok;
}

void npu_start(struct npu *n, int index)
{
    if (NPU_CALL(n, aclrtSetDevice, index))
        n->index = index;
    if (NPU_CALL(n, aclrtCreateContext, &n->context, index))
        npu_enter(n);
    (void)NPU_CALL(n, aclrtCreateStream, &n->stream);
    (void)NPU_CALL(n, aclrtMallocHost, (void **)&n->staging, STAGING_BYTES);
}

void npu_enter(struct npu *n)
{
    if (n->context)
        cann_check(n->cann, "aclrtSetCurrentContext", n->cann->aclrtSetCurrentContext(n->context),
                   n->failure.code ? &(struct error){0} : &n->failure);
}

/* By force, since the plain call waits for work that may have hung. */
static void drop_stream(struct npu *n)
{
    if (n->stream)
        n->cann->aclrtDestroyStreamForce(n->stream);
    n->stream = NULL;
    n->staged_bytes = n->n_arrivals = 0;
}

void npu_recover(struct npu *n)
{
    drop_stream(n);
    n->failure.code = ERR_NONE;
    (void)NPU_CALL(n, aclrtCreateStream, &n->stream);
}

void npu_stop(struct npu *n)
{
    drop_stream(n);
    npu_release(n, 0);
    if (n->staging)
        n->cann->aclrtFreeHost(n->staging);
    if (n->context)
        n->cann->aclrtDestroyContext(n->context);
    if (n->index >= 0)
        n->cann->aclrtResetDevice(n->index);
    free(n->holdings);
    free(n->arrivals);
}

static void hold(struct npu *n, struct holding h)
{
    n->holdings = xgrow(n->holdings, &n->holdings_capacity, n->n_holdings + 1, sizeof *n->holdings);
    n->holdings[n->n_holdings++] = h;
}

static char *allocate_block(struct npu *n, size_t size_bytes)
{
    void *address = NULL;
    const aclError code = n->cann->aclrtMalloc(&address, size_bytes, ACL_MEM_MALLOC_HUGE_FIRST);
    if (cann_check(n->cann, "aclrtMalloc", code, &n->failure)) {
        hold(n, (struct holding){.device = address});
        return address;
    }
    if (code == ACL_ERROR_RT_MEMORY_ALLOCATION || code == ACL_ERROR_BAD_ALLOC)
        error_prefix(&n->failure,
                     "device %d has no room for %s more; lower --memory, or stop what else uses it", n->index,
                     format_bytes(size_bytes).text);
    return NULL;
}

char *npu_allocate(struct npu *n, size_t size_bytes)
{
    size_bytes = ROUND_UP(MAX(size_bytes, 1), BLOCK_ALIGNMENT);
    if (!npu_is_live(n))
        return n->cann ? NULL : (char *)n; /* nothing follows it */
    if (size_bytes > MOST_SLAB_PIECE_BYTES)
        return allocate_block(n, size_bytes);
    if (size_bytes > n->slab_bytes) {
        n->slab = allocate_block(n, SLAB_BYTES);
        n->slab_bytes = n->slab ? SLAB_BYTES : 0;
    }
    if (!n->slab)
        return NULL;
    n->slab += size_bytes;
    n->slab_bytes -= size_bytes;
    return n->slab - size_bytes;
}

void *npu_allocate_host(struct npu *n, size_t size_bytes)
{
    void *bytes = xcalloc(1, size_bytes);
    hold(n, (struct holding){.host = bytes});
    return bytes;
}

size_t npu_mark(struct npu *n)
{
    n->slab_bytes = 0;
    return n->n_holdings;
}

void npu_release(struct npu *n, size_t mark)
{
    while (n->n_holdings > mark) {
        const struct holding h = n->holdings[--n->n_holdings];
        if (h.device)
            n->cann->aclrtFree(h.device);
        free(h.host);
    }
    n->slab_bytes = 0;
}

/* Returns room for as much as it can of `*size_bytes`, or NULL. */
static char *stage(struct npu *n, size_t *size_bytes)
{
    *size_bytes = MIN(*size_bytes, STAGING_BYTES);
    if (*size_bytes > STAGING_BYTES - n->staged_bytes)
        npu_wait(n);
    if (!npu_is_live(n))
        return NULL;
    char *room = n->staging + n->staged_bytes;
    n->staged_bytes += ROUND_UP(*size_bytes, CACHE_LINE_BYTES);
    return room;
}

void npu_upload(struct npu *n, char *address, const void *host, size_t size_bytes)
{
    for (size_t done = 0, length; (length = size_bytes - done); done += length) {
        char *staged = stage(n, &length);
        if (!staged)
            return;
        memcpy(staged, (const char *)host + done, length);
        (void)NPU_CALL(n, aclrtMemcpyAsync, address + done, length, staged, length, ACL_MEMCPY_HOST_TO_DEVICE,
                       n->stream);
    }
}

void npu_download(struct npu *n, void *host, const char *address, size_t size_bytes)
{
    for (size_t done = 0, length; (length = size_bytes - done); done += length) {
        char *staged = stage(n, &length);
        if (!NPU_CALL(n, aclrtMemcpyAsync, staged, length, address + done, length, ACL_MEMCPY_DEVICE_TO_HOST,
                      n->stream))
            return;
        n->arrivals = xgrow(n->arrivals, &n->arrivals_capacity, n->n_arrivals + 1, sizeof *n->arrivals);
        n->arrivals[n->n_arrivals++] = (struct download){(char *)host + done, staged, length};
    }
}

void npu_wait(struct npu *n)
{
    const double timeout_ms = 1000 * n->backend.device->options.timeout_s;
    if (NPU_WAIT(n, aclrtSynchronizeStreamWithTimeout, n->stream,
                 timeout_ms > 0 ? (int32_t)MIN(timeout_ms, INT32_MAX) : -1))
        for (const struct download *a = n->arrivals; a < n->arrivals + n->n_arrivals; a++)
            memcpy(a->host, a->staged, a->size_bytes);
    n->staged_bytes = n->n_arrivals = 0;
}
