#include "backend/ascend/launch.h"

#include <stdio.h>
#include <string.h>
#include <sys/queue.h>

#include "base/checksum.h"
#include "base/units.h"

enum {
    N_BUCKETS = 1 << 16,
    MANY_EXECUTORS = 1 << 15, /* a few of K3.1's decode steps */
    MOST_EXECUTORS = 1 << 17,
    MAX_KEY_WORDS = 512,
    MAX_DESCRIPTORS = 32,
    ADDRESS_ALIGNMENT = 32,
};

struct descriptor {
    enum { IS_TENSOR, IS_LIST, IS_SCALAR, IS_ARRAY } kind;
    void *handle;
};

/* An executor points at its descriptors, so they live as long as it does. */
struct prepared {
    SLIST_ENTRY(prepared) link;
    aclOpExecutor *executor;
    uint64_t workspace_bytes, used_in;
    size_t n_words, n_descriptors;
    struct descriptor *descriptors;
    int64_t key[];
};

struct executors {
    SLIST_HEAD(bucket, prepared) buckets[N_BUCKETS];
    size_t count;
    uint64_t step;

    /* Of the launch that is being made. */
    int64_t key[MAX_KEY_WORDS];
    struct descriptor descriptors[MAX_DESCRIPTORS];
    size_t n_words, n_descriptors;
};

static struct executors *executors_of(const struct launch *l)
{
    return l->call->npu->executors;
}

void executors_open(struct npu *n)
{
    n->executors = xcalloc(1, sizeof *n->executors);
}

static void destroy_descriptors(const struct cann *cann, const struct descriptor *list, size_t count)
{
    for (const struct descriptor *d = list; d < list + count; d++) {
        if (d->kind == IS_TENSOR)
            cann->aclDestroyTensor(d->handle);
        else if (d->kind == IS_LIST)
            cann->aclDestroyTensorList(d->handle);
        else if (d->kind == IS_SCALAR)
            cann->aclDestroyScalar(d->handle);
        else
            cann->aclDestroyIntArray(d->handle);
    }
}

void executors_trim(struct npu *n, bool all)
{
    struct executors *e = n->executors;
    const bool trims = e->count > (all ? 0 : MANY_EXECUTORS);
    for (struct bucket *b = e->buckets; trims && b < e->buckets + N_BUCKETS; b++) {
        for (struct prepared **at = &SLIST_FIRST(b), *p; (p = *at);) {
            if (!all && p->used_in == e->step) {
                at = &SLIST_NEXT(p, link);
                continue;
            }
            *at = SLIST_NEXT(p, link);
            n->cann->aclDestroyAclOpExecutor(p->executor);
            destroy_descriptors(n->cann, p->descriptors, p->n_descriptors);
            free(p);
            e->count--;
        }
    }
    e->step++;
}

void executors_close(struct npu *n)
{
    executors_trim(n, true);
    free(n->executors);
}

int64_t launch_integer(struct launch *l, int64_t value)
{
    struct executors *e = executors_of(l);
    assert(e->n_words < MAX_KEY_WORDS);
    if (!l->is_describing)
        e->key[e->n_words++] = value;
    return value;
}

double launch_real(struct launch *l, double value)
{
    int64_t bits;
    memcpy(&bits, &value, sizeof bits);
    launch_integer(l, bits);
    return value;
}

static void *keep(struct launch *l, struct descriptor d, const char *call)
{
    struct npu *n = l->call->npu;
    assert(n->executors->n_descriptors < MAX_DESCRIPTORS);
    if (d.handle)
        n->executors->descriptors[n->executors->n_descriptors++] = d;
    else if (!n->failure.code)
        cann_check(l->cann, call, -1, &n->failure);
    return d.handle;
}

/* A descriptor's address must be aligned, so what is left over becomes its offset. */
static aclTensor *describe(const struct cann *cann, struct view v)
{
    const size_t excess = (uintptr_t)v.address % ADDRESS_ALIGNMENT;
    const int64_t offset = (int64_t)excess * 8 / element_bits(v.type);
    struct shape storage = view_shape(v);
    if (v.format != ACL_FORMAT_ND) {
        storage.rank += 2;
        storage.dims[v.rank - 2] = v.dims[v.rank - 1] / NZ_TILE;
        storage.dims[v.rank - 1] = v.dims[v.rank - 2] / NZ_TILE;
        storage.dims[v.rank] = storage.dims[v.rank + 1] = NZ_TILE;
    } else if (view_is_dense(v) && offset == 0) {
        v = view_dense(v.address, v.type, storage); /* a dimension of one may have had any stride */
    } else if (v.rank >= 2 && view_is_dense(view_transpose(v)) && offset == 0) {
        storage = view_shape(view_transpose(v));
        v = view_transpose(view_dense(v.address, v.type, storage));
    } else {
        storage = SHAPE(offset + 1);
        for (int dim = 0; dim < v.rank; dim++)
            storage.dims[0] += (v.dims[dim] - 1) * v.strides[dim];
    }
    return cann->aclCreateTensor(v.dims, (uint64_t)v.rank, v.type, v.strides, offset, v.format, storage.dims,
                                 (uint64_t)storage.rank, v.address - excess);
}

aclTensor *launch_tensor(struct launch *l, struct view v)
{
    if (l->is_describing)
        return v.address ? keep(l, (struct descriptor){IS_TENSOR, describe(l->cann, v)}, "aclCreateTensor")
                         : NULL;
    launch_integer(l, (int64_t)(uintptr_t)v.address);
    launch_integer(l, v.rank << 16 | v.format << 8 | v.type);
    for (int dim = 0; dim < v.rank; dim++) {
        launch_integer(l, v.dims[dim]);
        launch_integer(l, v.strides[dim]);
    }
    return NULL;
}

aclTensorList *launch_list(struct launch *l, struct view v)
{
    const aclTensor *member = launch_tensor(l, v);
    aclTensorList *list = member ? l->cann->aclCreateTensorList(&member, 1) : NULL;
    executors_of(l)->n_descriptors -= list != NULL; /* the list owns it */
    return member ? keep(l, (struct descriptor){IS_LIST, list}, "aclCreateTensorList") : NULL;
}

aclScalar *launch_scalar(struct launch *l, double value, aclDataType beside)
{
    launch_real(l, value);
    if (!l->is_describing)
        return NULL;
    const bool is_whole = beside == ACL_INT32 || beside == ACL_INT64;
    aclScalar *scalar = is_whole ? l->cann->aclCreateScalar(&(int32_t){(int32_t)value}, ACL_INT32)
                                 : l->cann->aclCreateScalar(&(float){(float)value}, ACL_FLOAT);
    return keep(l, (struct descriptor){IS_SCALAR, scalar}, "aclCreateScalar");
}

aclIntArray *launch_array(struct launch *l, struct shape values)
{
    for (int i = 0; i < values.rank; i++)
        launch_integer(l, values.dims[i]);
    if (!l->is_describing)
        return NULL;
    return keep(l,
                (struct descriptor){IS_ARRAY, l->cann->aclCreateIntArray(values.dims, (uint64_t)values.rank)},
                "aclCreateIntArray");
}

bool launch_begin(struct launch *l, struct npu_call *c, enum aclnn number, const void *site)
{
    if (!c->npu)
        return false;
    c->npu->n_launches++;
    *l = (struct launch){.call = c, .cann = c->npu->cann, .number = number};
    executors_of(l)->n_words = executors_of(l)->n_descriptors = 0;
    launch_integer(l, (int64_t)(uintptr_t)site);
    return npu_is_live(c->npu);
}

static bool check_phase(const struct launch *l, const char *suffix, aclnnStatus status)
{
    if (status == 0)
        return true;
    char call[96];
    snprintf(call, sizeof call, "aclnn%s%s", aclnn_name(l->number), suffix);
    struct error *failure = &l->call->npu->failure;
    return cann_check(l->cann, call, status, failure->code ? &(struct error){0} : failure);
}

static void queue_executor(const struct launch *l, aclOpExecutor *executor, uint64_t workspace_bytes)
{
    const struct npu_call *c = l->call;
    if (workspace_bytes > c->size_bytes - c->used_bytes)
        error_set(
            &c->npu->failure, ERR_DEVICE,
            "aclnn%s wants %s of workspace, but the arena has only %s left; lower --chunk, and report this",
            aclnn_name(l->number), format_bytes(workspace_bytes).text,
            format_bytes(c->size_bytes - c->used_bytes).text);
    else
        check_phase(l, "",
                    l->cann->second_phases[l->number](workspace_bytes ? c->arena + c->used_bytes : NULL,
                                                      workspace_bytes, executor, c->npu->stream));
}

static struct bucket *bucket_of(struct executors *e)
{
    return &e->buckets[checksum(e->key, e->n_words * sizeof *e->key, 0) % N_BUCKETS];
}

bool launch_again(struct launch *l, ...)
{
    struct executors *e = executors_of(l);
    for (struct prepared *p = SLIST_FIRST(bucket_of(e)); p; p = SLIST_NEXT(p, link)) {
        if (p->n_words == e->n_words && memcmp(p->key, e->key, e->n_words * sizeof *e->key) == 0) {
            p->used_in = e->step;
            queue_executor(l, p->executor, p->workspace_bytes);
            return true;
        }
    }
    l->is_describing = true;
    return false;
}

static void remember(const struct launch *l)
{
    struct executors *e = executors_of(l);
    const size_t key_bytes = e->n_words * sizeof *e->key;
    const size_t descriptor_bytes = e->n_descriptors * sizeof *e->descriptors;
    struct prepared *p = xmalloc(sizeof *p + key_bytes + descriptor_bytes);
    *p = (struct prepared){.executor = l->executor,
                           .workspace_bytes = l->workspace_bytes,
                           .used_in = e->step,
                           .n_words = e->n_words,
                           .n_descriptors = e->n_descriptors};
    memcpy(p->key, e->key, key_bytes);
    p->descriptors = memcpy(p->key + e->n_words, e->descriptors, descriptor_bytes);
    SLIST_INSERT_HEAD(bucket_of(e), p, link);
    e->count++;
}

/* Some executors cannot be made repeatable. Those are spent by their second phase, and made anew each time.
 */
void launch_first(struct launch *l, aclnnStatus status)
{
    struct npu *n = l->call->npu;
    struct executors *e = n->executors;
    const bool is_made = check_phase(l, "GetWorkspaceSize", status);
    const bool fits = !n->failure.code && l->workspace_bytes <= l->call->size_bytes - l->call->used_bytes;
    const bool is_kept = is_made && (e->count < MOST_EXECUTORS || !fits) &&
                         l->cann->aclSetAclOpExecutorRepeatable(l->executor) == 0;
    if (is_kept)
        remember(l);
    else if (is_made)
        l->cann->aclGetRecentErrMsg(); /* or it would be taken for the reason of some later failure */
    if (!n->failure.code)
        queue_executor(l, l->executor, l->workspace_bytes);
    if (!is_kept)
        destroy_descriptors(l->cann, e->descriptors, e->n_descriptors);
}
