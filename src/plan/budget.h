/* The memory budget: what a model needs on a device, and how much cache the rest will hold.
 *
 * No size here is a formula of the model's. They come from running its real forward pass, at the largest
 * step, on the back end that only counts. */
#pragma once

#include "backend/backend.h"
#include "model/model.h"

/* The most that one step may hold. */
struct step_limits {
    int32_t n_rows, n_sequences, n_outputs;
    int32_t n_pages; /* page numbers, over all its sequences */
};

struct budget_wishes {
    uint64_t memory_bytes;   /* for everything */
    uint64_t reserved_bytes; /* of that, for what is not the model's */
    int context_tokens;      /* at most */
    int step_tokens;         /* at most */
    int n_sequences;         /* at most, running at once */
};

struct budget {
    struct step_limits step;
    struct stream_sizes stream;
    uint64_t weight_bytes;
    uint64_t working_bytes; /* the stream's, and the step's inputs and logits */
    uint64_t page_bytes, slot_bytes;
    int n_pages, n_slots;
    int context_tokens; /* the longest sequence */
};

/* Lowers the wishes as far as it must. Fails if not even one short sequence fits. This loads the model's
 * handles, so it must come before the real loading. */
bool budget_plan(struct budget *out, struct model *m, const struct device *device,
                 struct budget_wishes wishes, struct error *err);

/* The tensors through which steps reach the device. */
struct step_tensors {
    struct tensor ids;
    struct batch batch;
};

/* Allocates all that a budget covers, besides the weights and the stream. */
bool budget_allocate(const struct budget *b, struct model *m, struct backend *backend,
                     struct step_tensors *step, struct error *err);
