/* Usage: count_launches FOLDER TP PP DP EP CP A2|A3|950 CONTEXT NO_FUSE lossless|int4 [RANKS]
 * Prints, as JSON, the kernels and collectives that each rank launches to decode one token after CONTEXT
 * others, with CANN 9.2; and the memory of the fullest rank. It needs no NPU, no CANN and no weights.
 * RANKS counts only the first so many. */
#include <stdio.h>
#include <string.h>

#include "backend/ascend/ascend.h"
#include "base/alloc.h"
#include "divided_model.h"
#include "engine/runner.h"

enum { CHIP = 1 + MODEL_ARGUMENTS, CONTEXT, NO_FUSE, EXPERTS, RANKS };
enum { CANN_VERSION = 90200, CHUNK = 512 };

/* Enough for any layout, so that one which does not fit a chip is counted too. */
static const uint64_t MEMORY_BYTES = (uint64_t)1 << 43;

/* A runner keeps its back end to itself, so the device is made to tell. */
static struct device as_described;
static const struct backend *opened;

static struct backend *open_and_tell(const struct device *d, struct fabric *fabric, const struct place *place,
                                     struct error *err)
{
    struct backend *b = as_described.open(d, fabric, place, err);
    opened = b;
    return b;
}

static struct device *describe_device(char **argv, struct error *err)
{
    const struct ascend_facts facts = {.chip = strcmp(argv[CHIP], "A2") == 0    ? CHIP_A2
                                               : strcmp(argv[CHIP], "A3") == 0  ? CHIP_A3
                                               : strcmp(argv[CHIP], "950") == 0 ? CHIP_950DT
                                                                                : 0,
                                       .version = CANN_VERSION,
                                       .free_bytes = MEMORY_BYTES,
                                       .present = ~0U};
    struct device_options options = {
        .n_threads = 1, .kind = DEVICE_ASCEND, .int4_experts = strcmp(argv[EXPERTS], "int4") == 0};
    if (!facts.chip || (!options.int4_experts && strcmp(argv[EXPERTS], "lossless") != 0)) {
        error_set(err, ERR_USAGE, "the chip is A2, A3 or 950, and the experts are lossless or int4");
        return NULL;
    }
    if (!fusions_parse(argv[NO_FUSE], &options.unfused, err))
        return NULL;
    struct device *device = ascend_device_describe(options, facts);
    as_described = *device;
    device->open = open_and_tell;
    return device;
}

static struct step *decode_step(const struct budget *budget, int context, struct rank_group ranks)
{
    int32_t *pages = xcalloc((size_t)budget->n_pages, sizeof *pages);
    for (int i = 0; i < budget->n_pages; i++)
        pages[i] = i;
    struct step *whole = step_new(budget->step);
    struct step *own = step_new(budget->step);
    step_add(whole, (struct step_part){&(int32_t){0}, 1, context, 1, pages, 0, 0, false});
    whole->most_rows = 1;
    step_extract(own, whole, ranks);
    free(whole);
    free(pages);
    return own;
}

/* The step runs twice, since the first also rearranges some weights. */
static bool print_launches(struct model *m, const struct device *device, const struct budget *budget,
                           int context, struct error *err)
{
    struct runner *r = runner_open(m, device, budget, NULL, err);
    struct step *step = decode_step(budget, context, m->place.context);
    float *logits = xcalloc((size_t)m->vocab_size, sizeof *logits);
    bool ok = r && runner_run(r, step, logits, err);
    const uint64_t before = ok ? ascend_launches(opened) : 0;
    ok = ok && runner_run(r, step, logits, err);
    if (ok)
        printf("%s%llu", m->place.rank ? ", " : "", (unsigned long long)(ascend_launches(opened) - before));
    free(logits);
    free(step);
    runner_close(r);
    return ok;
}

static bool print_counts(struct model *m, const struct device *device, int context, int most_ranks,
                         struct error *err)
{
    const struct budget_wishes wishes = {
        .memory_bytes = MEMORY_BYTES, .context_tokens = context + 1, .step_tokens = CHUNK, .n_sequences = 1};
    struct budget budget;
    if (!budget_plan(&budget, m, device, wishes, err))
        return false;
    printf("{\"weight_bytes\": %llu, \"working_bytes\": %llu, \"launches\": [",
           (unsigned long long)budget.fullest.weight_bytes, (unsigned long long)budget.fullest.working_bytes);
    for (int rank = 0; rank < MIN(layout_ranks(&m->layout), most_ranks); rank++) {
        model_take_place(m, rank);
        if (!print_launches(m, device, &budget, context, err))
            return false;
    }
    puts("]}");
    return true;
}

int main(int argc, char **argv)
{
    if (argc != RANKS && argc != RANKS + 1)
        return 2;
    const int most_ranks = argv[RANKS] ? (int)strtol(argv[RANKS], NULL, 10) : MAX_RANKS;
    struct error err;
    struct model *m = divided_model_open(argv + 1, &err);
    struct device *device = m ? describe_device(argv, &err) : NULL;
    const bool ok = device && print_counts(m, device, (int)strtol(argv[CONTEXT], NULL, 10), most_ranks, &err);
    if (!ok)
        fprintf(stderr, "%s\n", err.message);
    model_close(m);
    device_free(device);
    return ok ? 0 : 1;
}
