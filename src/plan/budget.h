/* The memory budget: what a model needs on a device, and how much cache the rest will hold.
 *
 * No size here is a formula of the model's. They come from running its real forward pass, at the largest
 * step, on the back end that only counts. Each rank is counted in its own place, and all must agree on the
 * numbers of pages and slots, so the tightest decides. Counts are for each data group.
 *
 * For a device with memory of its own, the budget is of that, and the host's is left out. */
#pragma once

#include "backend/backend.h"
#include "model/model.h"
#include "plan/likeness.h"
#include "plan/residency.h"

/* The most that one step may hold. */
struct step_limits {
    int32_t n_rows, n_sequences, n_outputs;
    int32_t n_pages; /* page numbers, over all its sequences */
};

/* The same for a pass of the vision tower. */
struct pass_limits {
    int32_t n_rows, n_tiles, n_pages;
};

enum { MAX_PASS_TILES = 32 };

/* Of the lists that describe a pass. */
size_t pass_input_bytes(struct pass_limits limits, const struct vision *v);

enum { MAX_DRAFT_TOKENS = 32, DRAFTER_BYTES = 260 << 10 /* for each sequence */ };

struct draft_options {
    int n_tokens; /* the most in one draft; 0 for no drafts */
    bool always;  /* even where they are not expected to pay */
};

struct rank_ledger;

struct budget_wishes {
    uint64_t memory_bytes;   /* for everything, on each rank */
    uint64_t reserved_bytes; /* of that, on each, for what is not the model's */
    uint64_t driver_bytes;   /* likewise, and only on rank 0 */
    int context_tokens;      /* at most */
    int step_tokens;         /* at most */
    int n_sequences;         /* at most, running at once */
    bool keeps_prefixes;     /* of many conversations, and not only of those that run */
    bool uses_disk;          /* for prefixes */
    bool hands_over;         /* prompts' caches, to or from another engine */
    int picture_patches;     /* at most, in one picture */
    int cache_tokens;        /* at most, in all pages; 0 for no wish */
    uint64_t snapshot_bytes; /* likewise, in the slots beyond one for each sequence */
    struct draft_options drafts;

    /* Weights stay on the disk, even if all would fit. The device must be able to stream them. */
    bool streams_weights;
    bool needs_context; /* then, before memory goes to weights: `context_tokens` is no mere default */
    bool needs_step;    /* likewise for `step_tokens` */

    struct rank_ledger *ledger; /* optional: receives the ranks' needs, even if they do not fit */
};

/* The most that the engine's own records take, for each page. */
enum { PAGE_RECORD_BYTES = 1024 };

/* What one rank needs besides its cache. */
struct rank_needs {
    struct stream_sizes stream;
    struct residency residency; /* only if weights are streamed, */
    uint64_t token_read_bytes;  /* and so is what a token can be expected to read */
    uint64_t weight_bytes;      /* in memory, with all that streaming takes */
    uint64_t working_bytes;     /* the stream's, the steps' inputs and logits, and transfers */
    uint64_t collective_bytes;  /* that the device's library takes */
};

struct budget {
    struct layout layout;
    struct step_limits step;
    struct draft_options drafts;
    struct rank_needs fullest;
    bool streams_weights; /* some are read from the disk in each step, so steps should be few and large */
    uint64_t weight_room_bytes[2];   /* then: the memory for weights on rank 0, and on each other */
    uint64_t transfer_bytes;         /* of one batch on its way to or from the disk, or another engine */
    uint64_t disk_batch_bytes;       /* that, or 0 without a disk */
    uint64_t handover_bytes;         /* for all parcels at one time: at least twice the largest */
    uint64_t page_bytes, slot_bytes; /* of a whole one, however ranks share it */
    int n_pages, n_slots;            /* each rank of a context group has an equal share of the pages */
    int context_tokens;              /* the longest sequence, which leaves one page to copy from */

    /* These are zero without a tower. */
    struct pass_limits pass;
    int n_patch_pages, n_feature_pages; /* for pictures being encoded; for their results */
    uint64_t picture_bytes;             /* of all those pages */
    int picture_patches;                /* in the largest picture */
};

/* A step ends where a snapshot is wanted, unless weights stream. Then a sequence may go on in further parts,
 * each directly after the last: it has that one's list of pages, and that one's target slot as its source.
 * The CPU runs such parts in order. These limits count parts, where `step` counts sequences. */
enum { MAX_FURTHER_PARTS = 64 };

static inline struct step_limits budget_step_room(const struct budget *b)
{
    struct step_limits room = b->step;
    room.n_sequences += b->streams_weights ? MAX_FURTHER_PARTS : 0;
    return room;
}

/* The rows of prompts that one step of a pipeline takes, when so many tokens are due. */
int micro_batch_rows(int n_stages, int n_prompt_tokens);

/* Lowers the wishes as far as it must. Fails if not even one short sequence fits. This loads the model's
 * handles, so it must come before the real loading. */
bool budget_plan(struct budget *out, struct model *m, const struct device *device,
                 struct budget_wishes wishes, struct error *err);

/* A rank's part of a page or of a slot; or the whole, without a place. */
uint64_t budget_page_bytes(const struct model *m, const struct device *device, const struct place *place);
uint64_t budget_slot_bytes(const struct model *m, const struct device *device, const struct place *place);

/* For the model's present place. This marks the weights that are streamed, and loads its handles too. */
struct rank_needs budget_measure(const struct budget *b, struct model *m, const struct device *device);

enum cache_thing { COST_PAGE, COST_SNAPSHOT, COST_SEQUENCE /* with its slot */, CACHE_THINGS };

/* A rank's memory for the cache, and the bytes that one more of each thing takes there. */
struct cache_room {
    uint64_t spare_bytes, costs[CACHE_THINGS];
};

/* Ranks that have the same shapes have the same needs, and one row. The first is rank 0's alone. It starts as
 * `{0}`, and serves one layout. */
struct rank_ledger {
    struct rank_kinds kinds;
    struct ledger_row {
        struct rank_needs needs;
        uint64_t costs[CACHE_THINGS];
        uint64_t fixed_bytes; /* all but the cache and the pictures' pages */
    } * rows;
};

void ledger_free(struct rank_ledger *l);

/* The last part of planning, for a budget that has its step and its sizes, and a room for each rank. Of what
 * one short sequence leaves, further sequences get at most a quarter, snapshots a quarter of the remainder,
 * and pages the rest. */
void budget_divide(struct budget *b, struct cache_room *rooms, struct budget_wishes wishes);

/* The tensors through which steps reach the device. */
struct step_tensors {
    struct tensor ids;
    struct batch batch;
    struct vision_batch pictures;
};

/* Whether a rank of the model's layout has a vision tower. */
bool budget_has_tower(const struct model *m, int rank);

/* Allocates all that a budget covers in the model's present place, besides the weights and the stream. */
bool budget_allocate(const struct budget *b, struct model *m, struct backend *backend,
                     struct step_tensors *step, struct error *err);
