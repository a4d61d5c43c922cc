/* libacl_rt.so: allocations, copies and fills. */
#include "core/core.h"

#include <string.h>

enum direction { HOST_TO_HOST, HOST_TO_DEVICE, DEVICE_TO_HOST, DEVICE_TO_DEVICE, BY_ADDRESS };
enum { WIDEST_2D = 5000000, TALLEST_2D = 5 << 20 };

static int allocate(void **address, size_t bytes, int owner)
{
    if (!address || !bytes)
        return REFUSE(ACL_INVALID_PARAM, "the pointer is NULL, or the size is 0");
    int refused = streams_forbid_blocking();
    if (refused || (*address = memory_allocate(bytes, owner)))
        return refused;
    if (owner == PINNED)
        return REFUSE(RT_OUT_OF_MEMORY, "the host cannot pin %zu bytes", bytes);
    return REFUSE(RT_OUT_OF_MEMORY, "out of memory: %zu bytes were asked of device %d, which has %zu free",
                  bytes, owner, settings()->device_bytes - memory_used(owner));
}

static int release(void *address, int owner)
{
    int refused = streams_forbid_blocking();
    if (refused || memory_free(address, owner))
        return refused;
    return REFUSE(address ? RT_PARAM_INVALID : ACL_INVALID_PARAM,
                  "%p is not the start of a live allocation of %s", address,
                  owner == PINNED ? "aclrtMallocHost" : "the current device");
}

EXPORT int aclrtMalloc(void **address, size_t bytes, int policy)
{
    ENTER(NEEDS_CONTEXT);
    if (policy < 0 || policy > 2)
        return REFUSE(ACL_INVALID_PARAM, "there is no policy %d", policy);
    return allocate(address, bytes, context_current()->device);
}

EXPORT int aclrtMallocHost(void **address, size_t bytes)
{
    ENTER(NEEDS_CONTEXT);
    return allocate(address, bytes, PINNED);
}

EXPORT int aclrtFree(void *address)
{
    ENTER(NEEDS_CONTEXT);
    return release(address, context_current()->device);
}

EXPORT int aclrtFreeHost(void *address)
{
    ENTER(NEEDS_CONTEXT);
    return release(address, PINNED);
}

EXPORT int aclrtGetMemInfo(int attribute, size_t *free_bytes, size_t *total_bytes)
{
    ENTER(NEEDS_CONTEXT);
    if (!free_bytes || !total_bytes || attribute < 0 || attribute > 1)
        return REFUSE(ACL_INVALID_PARAM, "a pointer is NULL, or the kind of memory is unknown");
    bool is_hbm = attribute == 1; /* these chips have no DDR */
    *total_bytes = is_hbm ? settings()->device_bytes : 0;
    *free_bytes = is_hbm ? *total_bytes - memory_used(context_current()->device) : 0;
    return 0;
}

struct side {
    const void *address;
    size_t pitch;
    int owner;
};

/* Without a source it is a fill. */
struct copy {
    struct job job;
    struct side to, from;
    size_t width, height;
    int value;
};

static unsigned char *reach(const struct copy *copy, const struct side *side)
{
    if (side->owner == PAGEABLE)
        return (unsigned char *)side->address;
    return memory_reach(side->address, side->pitch * (copy->height - 1) + copy->width, side->owner);
}

static bool perform(const struct copy *copy)
{
    unsigned char *to = reach(copy, &copy->to);
    const unsigned char *from = copy->from.address ? reach(copy, &copy->from) : NULL;
    if (!to || (copy->from.address && !from))
        return false;
    if (from && (copy->to.owner >= 0 || copy->from.owner >= 0)) {
        enum counter copies = copy->to.owner < 0     ? COPIES_TO_HOST
                              : copy->from.owner < 0 ? COPIES_TO_DEVICE
                                                     : COPIES_ON_DEVICE;
        count_add(copies, 1);
        count_add(copies + 1, copy->width * copy->height);
    }
    memory_work_begin();
    for (size_t row = 0; row < copy->height; row++)
        if (from)
            memmove(to + row * copy->to.pitch, from + row * copy->from.pitch, copy->width);
        else
            memset(to + row * copy->to.pitch, copy->value, copy->width);
    memory_work_end();
    return true;
}

static void run_copy(struct job *job)
{
    if (!perform((struct copy *)job))
        job_fail(RT_AICORE_EXCEPTION, "the memory was freed before the work ran");
}

static int check_side(const struct copy *copy, struct side *side, const char *name, bool on_device,
                      bool queued)
{
    if (!side->address)
        return REFUSE(ACL_INVALID_PARAM, "%s is NULL", name);
    side->owner = memory_owner(side->address);
    if (on_device ? side->owner != context_current()->device : side->owner >= 0)
        return REFUSE(RT_PARAM_INVALID, "%s is not %s", name,
                      on_device ? "live memory of the current device" : "host memory");
    if (queued && side->owner == PAGEABLE)
        return REFUSE(RT_PARAM_INVALID, "%s must come from aclrtMallocHost, or the copy would block", name);
    if (!reach(copy, side))
        return REFUSE(RT_PARAM_INVALID, "%s runs past the end of its allocation", name);
    return 0;
}

static struct tensor view_of(const struct copy *copy, const struct side *side)
{
    struct tensor t = tensor_of(NULL, U8, DIMS((int64_t)copy->height, (int64_t)copy->width));
    t.address = (void *)side->address;
    t.strides[0] = (int64_t)side->pitch;
    t.storage_rank = 1;
    t.storage_dims[0] = tensor_span(&t);
    return t;
}

static int check_copy(struct copy *copy, int direction, bool queued)
{
    if (direction < 0 || direction > BY_ADDRESS)
        return REFUSE(ACL_INVALID_PARAM, "there is no kind of copy %d", direction);
    if (direction == BY_ADDRESS)
        direction = (memory_owner(copy->to.address) >= 0) + 2 * (memory_owner(copy->from.address) >= 0);
    if (queued && direction == HOST_TO_HOST)
        return REFUSE(RT_NOT_SUPPORTED, "a stream cannot copy from host to host");
    int refused = check_side(copy, &copy->to, "dst", direction & HOST_TO_DEVICE, queued);
    if (refused || (refused = check_side(copy, &copy->from, "src", direction & DEVICE_TO_HOST, queued)))
        return refused;
    struct tensor to = view_of(copy, &copy->to), from = view_of(copy, &copy->from);
    return tensors_overlap(&to, &from) ? REFUSE(RT_PARAM_INVALID, "dst overlaps src") : 0;
}

enum { FILL = INT32_MIN }; /* in place of a direction */

/* `stream` points to the caller's handle, or is NULL for a call that blocks. */
static int submit(struct copy copy, int direction, void *const *stream)
{
    struct stream *found = NULL;
    int refused = stream ? stream_find(*stream, &found) : streams_forbid_blocking();
    if (refused || !copy.width || !copy.height)
        return refused;
    refused = direction == FILL
                  ? check_side(&copy, &copy.to, "devPtr", memory_owner(copy.to.address) != PINNED, false)
                  : check_copy(&copy, direction, stream);
    if (refused)
        return refused;
    if (stream) {
        struct copy *queued = stream_queue(found, sizeof copy, run_copy, NULL);
        copy.job = queued->job;
        *queued = copy;
    } else {
        count_add(BLOCKING_COPIES, 1);
        perform(&copy);
    }
    return 0;
}

static int submit_flat(struct copy copy, size_t room, int direction, void *const *stream)
{
    if (copy.width > room)
        return REFUSE(RT_PARAM_INVALID, "count is %zu, and the destination holds %zu", copy.width, room);
    copy.height = 1;
    return submit(copy, direction, stream);
}

static int submit_2d(struct copy copy, int direction, void *const *stream)
{
    if (copy.width > copy.to.pitch || copy.width > copy.from.pitch || copy.width > WIDEST_2D ||
        copy.height > TALLEST_2D)
        return REFUSE(ACL_INVALID_PARAM, "width may not exceed a pitch or %d, nor height %d", WIDEST_2D,
                      TALLEST_2D);
    if (direction != HOST_TO_DEVICE && direction != DEVICE_TO_HOST &&
        !(stream && direction == DEVICE_TO_DEVICE))
        return REFUSE(ACL_INVALID_PARAM, "it cannot make a copy of kind %d", direction);
    return submit(copy, direction, stream);
}

EXPORT int aclrtMemcpy(void *to, size_t room, const void *from, size_t bytes, int kind)
{
    ENTER(NEEDS_CONTEXT);
    return submit_flat((struct copy){.to.address = to, .from.address = from, .width = bytes}, room, kind,
                       NULL);
}

EXPORT int aclrtMemcpyAsync(void *to, size_t room, const void *from, size_t bytes, int kind, void *stream)
{
    ENTER(NEEDS_CONTEXT);
    return submit_flat((struct copy){.to.address = to, .from.address = from, .width = bytes}, room, kind,
                       &stream);
}

EXPORT int aclrtMemcpy2d(void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width,
                         size_t height, int kind)
{
    ENTER(NEEDS_CONTEXT);
    return submit_2d((struct copy){.to = {to, to_pitch, 0}, .from = {from, from_pitch, 0}, width, height, 0},
                     kind, NULL);
}

EXPORT int aclrtMemcpy2dAsync(void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width,
                              size_t height, int kind, void *stream)
{
    ENTER(NEEDS_CONTEXT);
    return submit_2d((struct copy){.to = {to, to_pitch, 0}, .from = {from, from_pitch, 0}, width, height, 0},
                     kind, &stream);
}

EXPORT int aclrtMemset(void *address, size_t room, int32_t value, size_t bytes)
{
    ENTER(NEEDS_CONTEXT);
    return submit_flat((struct copy){.to.address = address, .width = bytes, .value = value}, room, FILL,
                       NULL);
}

EXPORT int aclrtMemsetAsync(void *address, size_t room, int32_t value, size_t bytes, void *stream)
{
    ENTER(NEEDS_CONTEXT);
    return submit_flat((struct copy){.to.address = address, .width = bytes, .value = value}, room, FILL,
                       &stream);
}
