/* `cairn bench`: the speed of prefill and decode. */
#include <stdio.h>

#include "base/alloc.h"
#include "base/machine.h"
#include "base/units.h"
#include "cli/workload.h"

/* Rank 0 answers for the driver too, which is another process unless mpirun started it. */
static uint64_t peak_of(const struct benchmark *b, int n_ranks, int rank)
{
    const bool is_apart = rank == 0 && n_ranks > 1 && !ranks_found();
    return b->reports[rank].peak_memory_bytes + (is_apart ? process_peak_memory() : 0);
}

static json_t *phase_streamed(const struct streaming_counts *c)
{
    return json_pack("{s:I, s:I, s:I, s:f}", "read_bytes", (json_int_t)c->read_bytes, "expert_hits",
                     (json_int_t)c->expert_hits, "expert_misses", (json_int_t)c->expert_misses, "waited_s",
                     c->waited_s);
}

/* NULL if all weights are in memory. */
static json_t *streaming_report(const struct benchmark *b, const struct budget *budget)
{
    if (!budget->streams_weights)
        return NULL;
    const struct residency *r = &budget->fullest.residency;
    const struct disk_facts disk = b->reports->disk;
    return json_pack("{s:I, s:i, s:i, s:f, s:b, s:s, s:o, s:o}", "resident_bytes",
                     (json_int_t)r->resident_bytes, "cached_experts", r->sizes.n_cached + r->sizes.n_borrowed,
                     "step_tokens", budget->step.n_rows, "disk_bytes_per_s", disk.bytes_per_s, "direct",
                     disk.is_direct, "reader", disk.has_ring ? "io_uring" : "threads", "prefill",
                     phase_streamed(&b->streamed[PHASE_PREFILL]), "decode",
                     phase_streamed(&b->streamed[PHASE_DECODE]));
}

static void print_rates(const struct benchmark *b, const struct service *s, bool as_json)
{
    const struct layout *layout = &s->budget.layout;
    const int n_ranks = layout_ranks(layout);
    struct rank_report most = {0};
    for (int rank = 0; rank < n_ranks; rank++) {
        most.peak_memory_bytes = MAX(most.peak_memory_bytes, peak_of(b, n_ranks, rank));
        most.weight_bytes = MAX(most.weight_bytes, b->reports[rank].weight_bytes);
        most.n_threads = MAX(most.n_threads, b->reports[rank].n_threads);
    }
    if (as_json) {
        json_t *ranks = json_array();
        for (int rank = 0; rank < n_ranks; rank++)
            json_array_append_new(ranks, json_pack("{s:I, s:I, s:i}", "peak_memory_bytes",
                                                   (json_int_t)peak_of(b, n_ranks, rank), "weight_bytes",
                                                   (json_int_t)b->reports[rank].weight_bytes, "threads",
                                                   b->reports[rank].n_threads));
        print_json(json_pack(
            "{s:f, s:f, s:I, s:I, s:I, s:i, s:s, s:o, s:o*}", "prefill_tokens_per_s", b->prefill_tokens_per_s,
            "decode_tokens_per_s", b->decode_tokens_per_s, "peak_memory_bytes",
            (json_int_t)most.peak_memory_bytes, "weight_bytes", (json_int_t)most.weight_bytes, "token_bytes",
            (json_int_t)(s->budget.page_bytes / PAGE_TOKENS), "threads", most.n_threads, "kernels",
            s->device->kernels, "ranks", ranks, "streaming", streaming_report(b, &s->budget)));
        return;
    }
    if (b->prompt)
        printf("prefill  %.2f tokens/s\n", b->prefill_tokens_per_s);
    if (b->generate)
        printf("decode   %.2f tokens/s\n", b->decode_tokens_per_s);
    if (n_ranks > 1)
        printf("ranks    %d, as %s; the rest is of the largest\n", n_ranks, layout_flags(layout).text);
    printf("memory   %s at the peak, of which %s are weights\n", format_bytes(most.peak_memory_bytes).text,
           format_bytes(most.weight_bytes).text);
    const struct streaming_counts *decode = &b->streamed[PHASE_DECODE];
    if (s->budget.streams_weights && b->generate)
        printf("disk     %s read for each decoded token, and %.3f s of waiting\n",
               format_bytes(decode->read_bytes / b->generate / b->batch).text,
               decode->waited_s / b->generate / b->batch);
    printf("threads  %d, with %s kernels\n", most.n_threads, s->device->kernels);
}

static bool bench(const struct arguments *args, struct error *err)
{
    struct benchmark b = {0};
    struct service *s = workload_run(&bench_command, args, &b, err);
    if (s)
        print_rates(&b, s, args->json);
    service_close(s);
    return s != NULL;
}

const struct command bench_command = {
    .name = "bench",
    .operands = "MODEL",
    .min_operands = 1,
    .max_operands = 1,
    .summary = "Measure the speed of prefill and decode on random ids",
    .flags = {workload_flags, model_flags},
    .run = bench,
};
