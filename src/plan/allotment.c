#include "plan/allotment.h"

#include "base/alloc.h"
#include "plan/totals.h"

enum {
    DEVICE_MARGIN_BYTES = 128 << 20, /* for its small tables */
    MARGIN_BYTES = 32 << 20,         /* for stacks, requests, and the rounding of huge pages */
    FABRIC_BYTES = 32 << 20,         /* for MPI, and a rank's own copy of the tables */
    REQUEST_SHARE = 8,               /* by default, requests get one part in so many */
    LEAST_IMAGE_BYTES = 8 << 20,
    MOST_IMAGE_BYTES = 3 << 29, /* by default: a 108-megapixel photo passes, even as a progressive JPEG */
};

/* A little above what was measured on Debian 12. */
enum {
    PROGRAM_BYTES = 12 << 20, /* with its libraries, as far as they are touched */
    MPI_BYTES = 9 << 20,
    ALLOWANCE_BYTES = 6 << 20, /* for a server's further libraries */
    STORED_TENSOR_BYTES = 512, /* what reading its header and its line of the index leaves */
    TOKEN_BYTES = 160,         /* in the tokenizer, and in the index that grammars use */
};

static uint64_t checkpoint_bytes(const struct model *m, bool is_read)
{
    return is_read ? model_stored_tensors(m) * STORED_TENSOR_BYTES : 0;
}

uint64_t driver_process_bytes(const struct model *m, bool reads_checkpoint, bool reads_tokenizer)
{
    return PROGRAM_BYTES + checkpoint_bytes(m, reads_checkpoint) +
           (reads_tokenizer ? (uint64_t)m->vocab_size * TOKEN_BYTES : 0);
}

uint64_t rank_process_bytes(const struct model *m, bool reads_checkpoint)
{
    return driver_process_bytes(m, reads_checkpoint, false) + MPI_BYTES;
}

/* The estimate stands unless the process is larger, so that a plan made elsewhere comes out the same. */
static uint64_t driver_in_use(const struct model *m, const struct allotment_wishes *w)
{
    const uint64_t estimate = driver_process_bytes(m, w->reads_checkpoint, w->reads_tokenizer) +
                              (w->with_files ? ALLOWANCE_BYTES : 0);
    const uint64_t counted_bytes = w->driver_is_rank ? MIN(w->process_bytes, FABRIC_BYTES) : 0;
    return MAX(w->process_bytes - counted_bytes, estimate);
}

uint64_t request_share(struct request_wish wish, uint64_t host_bytes)
{
    if (wish.given_bytes || !wish.wanted_bytes)
        return wish.given_bytes;
    return MAX(LEAST_REQUEST_BYTES, MIN(wish.wanted_bytes, host_bytes / REQUEST_SHARE));
}

uint64_t allotment_memory(const struct model *m, const struct device *device,
                          const struct allotment_wishes *w)
{
    if (w->memory_bytes)
        return w->memory_bytes;
    const uint64_t free_bytes = device->memory_bytes ? device->memory_bytes : w->spare_bytes;
    const bool is_in_driver = layout_ranks(&m->layout) == 1 && !device->memory_bytes;
    return (is_in_driver ? driver_in_use(m, w) : 0) + free_bytes - free_bytes / 16;
}

int allotment_longest_context(const struct model *m, const struct device *device)
{
    return device->most_positions ? MIN(m->context_tokens, device->most_positions) : m->context_tokens;
}

struct attempt {
    struct allotment *out;
    struct model *model;
    const struct device *device;
    const struct allotment_wishes *wishes;
    struct error *err;
};

static bool plan_beside(const struct attempt *j, struct budget_wishes wishes, uint64_t request_bytes,
                        uint64_t image_bytes)
{
    j->out->request_bytes = request_bytes;
    j->out->image_bytes = image_bytes;
    wishes.driver_bytes += request_bytes + image_bytes;
    return budget_plan(&j->out->budget, j->model, j->device, wishes, j->err);
}

static uint64_t image_share(const struct attempt *j, struct budget_wishes wishes)
{
    if (!j->wishes->with_files || j->wishes->image_bytes)
        return j->wishes->with_files ? j->wishes->image_bytes : 0;
    const uint64_t host_bytes = j->device->memory_bytes ? j->wishes->spare_bytes : wishes.memory_bytes;
    return MIN(host_bytes / (!wishes.picture_patches  ? 64
                             : wishes.streams_weights ? 16
                                                      : 5),
               MOST_IMAGE_BYTES);
}

/* The default shares for images, and then for requests, give way to a model that would not fit beside them.
 * Both are smaller beside streamed weights, which can use every byte. */
static bool plan_with_shares(const struct attempt *j, struct budget_wishes wishes)
{
    const struct allotment_wishes *w = j->wishes;
    const bool is_limited = w->memory_bytes && !j->device->memory_bytes;
    const uint64_t least_requests = request_share(w->requests, 0);
    const uint64_t usual_requests = request_share(w->requests, is_limited ? w->memory_bytes : w->spare_bytes);
    const uint64_t most_images = image_share(j, wishes);
    const uint64_t least_images = w->image_bytes ? most_images : MIN(most_images, LEAST_IMAGE_BYTES);
    uint64_t requests = MAX(usual_requests / (wishes.streams_weights ? 2 : 1), least_requests);
    uint64_t images = most_images;
    if (plan_beside(j, wishes, requests, images))
        return true;
    const bool can_give = !j->device->memory_bytes && (requests > least_requests || images > least_images);
    if (!can_give || !plan_beside(j, wishes, least_requests, least_images))
        return false;
    do {
        if (images == least_images)
            requests = MAX(requests / 2, least_requests);
        images = images == least_images ? most_images : MAX(images / 4, least_images);
    } while (!plan_beside(j, wishes, requests, images));
    return true;
}

/* Weights are streamed if they do not fit, or if only that leaves room for the context that was asked for. */
static bool plan_weights(const struct attempt *j, struct budget_wishes resident)
{
    const int asked_tokens = j->wishes->budget.context_tokens;
    const bool fits = plan_with_shares(j, resident);
    const bool lacks_room = !fits || j->out->budget.context_tokens < asked_tokens;
    if (!lacks_room || !j->device->piece_bytes || j->device->options.streaming == STREAMING_OFF)
        return fits;
    struct budget_wishes streamed = resident;
    streamed.streams_weights = true;
    if (!streamed.needs_step)
        streamed.step_tokens =
            (int)MIN(MAX_STEP_TOKENS, (int64_t)streamed.context_tokens * streamed.n_sequences);
    if (!fits)
        return plan_with_shares(j, streamed);
    return (plan_with_shares(j, streamed) && j->out->budget.context_tokens == asked_tokens) ||
           plan_with_shares(j, resident);
}

bool allot(struct allotment *out, struct model *m, const struct device *device,
           const struct allotment_wishes *w, struct error *err)
{
    const int longest = allotment_longest_context(m, device);
    if (w->budget.context_tokens > longest)
        return error_set(err, ERR_USAGE, "--max-context is %d, but the %s context is %d tokens",
                         w->budget.context_tokens,
                         longest == device->most_positions ? "device's longest" : "model's", longest);
    const bool has_peers = layout_ranks(&m->layout) > 1 && !device->memory_bytes;
    *out = (struct allotment){.memory_bytes = allotment_memory(m, device, w),
                              .fabric_bytes = has_peers ? FABRIC_BYTES : 0};
    /* A host's page tables grow with what is mapped, and so do the unused ends of a device's blocks. */
    out->reserved_bytes = (device->memory_bytes ? DEVICE_MARGIN_BYTES : MARGIN_BYTES) +
                          out->memory_bytes / MARGIN_SHARE + out->fabric_bytes +
                          checkpoint_bytes(m, w->reads_checkpoint && has_peers);
    struct budget_wishes wishes = w->budget;
    wishes.memory_bytes = out->memory_bytes;
    wishes.reserved_bytes = out->reserved_bytes;
    wishes.driver_bytes =
        driver_in_use(m, w) + w->caller_bytes + w->seat_bytes * wishes.n_sequences * m->layout.dp;
    wishes.streams_weights = false;
    wishes.needs_context = wishes.context_tokens > 0;
    wishes.needs_step = wishes.step_tokens > 0;
    wishes.context_tokens = wishes.needs_context ? wishes.context_tokens : longest;
    wishes.step_tokens = wishes.needs_step ? wishes.step_tokens : DEFAULT_STEP_TOKENS;
    struct error refusal;
    const bool fits = plan_weights(&(struct attempt){out, m, device, w, &refusal}, wishes);
    if (!fits)
        *err = refusal;
    return fits;
}
