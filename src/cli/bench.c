/* `cairn bench`: the speed of prefill and decode. */
#include <stdio.h>

#include "base/alloc.h"
#include "base/machine.h"
#include "base/units.h"
#include "cli/model_flags.h"
#include "engine/benchmark.h"

enum { MAX_COUNT = 1 << 28, MAX_BATCH = 1 << 12 };

static bool check_length(const struct benchmark *b, const struct service *s, struct error *err)
{
    const int n_tokens = b->depth + b->prompt + b->generate;
    return n_tokens <= s->budget.context_tokens ||
           error_set(
               err, ERR_NO_ROOM,
               "--depth, --prompt and --generate come to %d tokens, but the context holds %d; lower them%s",
               n_tokens, s->budget.context_tokens,
               s->budget.context_tokens < s->model->context_tokens ? ", or raise --memory or --max-context"
                                                                   : "");
}

/* Rank 0 answers for the driver too, which is another process unless mpirun started it. */
static uint64_t peak_of(const struct benchmark *b, int n_ranks, int rank)
{
    const bool is_apart = rank == 0 && n_ranks > 1 && !ranks_found();
    return b->reports[rank].peak_memory_bytes + (is_apart ? process_peak_memory() : 0);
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
        print_json(json_pack("{s:f, s:f, s:I, s:I, s:i, s:s, s:o}", "prefill_tokens_per_s",
                             b->prefill_tokens_per_s, "decode_tokens_per_s", b->decode_tokens_per_s,
                             "peak_memory_bytes", (json_int_t)most.peak_memory_bytes, "weight_bytes",
                             (json_int_t)most.weight_bytes, "threads", most.n_threads, "kernels",
                             s->device->kernels, "ranks", ranks));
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
    printf("threads  %d, with %s kernels\n", most.n_threads, s->device->kernels);
}

static bool bench(const struct arguments *args, struct error *err)
{
    struct flag_fields flags;
    flag_fields_open(&flags, &bench_command, args, err);
    const struct json_fields *f = &flags.fields;
    struct benchmark b = {0};
    b.prompt = (int)json_field_int(f, "prompt", 512, 0, MAX_COUNT);
    b.generate = (int)json_field_int(f, "generate", 64, 0, MAX_COUNT);
    b.depth = (int)json_field_int(f, "depth", 0, 0, MAX_COUNT);
    b.batch = (int)json_field_int(f, "batch", 1, 1, MAX_BATCH);
    if (b.prompt + b.generate == 0)
        json_field_fail(f, "prompt", "and --generate are both 0, which leaves nothing to measure");
    struct service_options options = service_options_read(f);
    options.ids_only = true;
    options.n_sequences = CEIL_DIV(b.batch, options.layout.dp);
    const struct team_options team = {options.engine.rank_timeout_s,
                                      .chooses_threads = options.engine.chooses_threads};

    struct service *s = flag_fields_check(&flags) ? service_open(args->operands[0], &options, err) : NULL;
    const bool ok =
        s && check_length(&b, s, err) && benchmark_run(&b, s->model, s->device, &s->budget, team, err);
    if (ok)
        print_rates(&b, s, args->json);
    service_close(s);
    flag_fields_close(&flags);
    return ok;
}

static const struct flag bench_flags[] = {
    {"prompt", "N", "tokens to prefill; 0 skips that phase (default: 512)"},
    {"generate", "N", "tokens to decode after them; 0 skips that phase (default: 64)"},
    {"depth", "N", "start from a cache of N random rows (default: 0)"},
    {"batch", "N", "sequences at once; rates are summed over them (default: 1)"},
    {0},
};

const struct command bench_command = {
    .name = "bench",
    .operands = "MODEL",
    .min_operands = 1,
    .max_operands = 1,
    .summary = "Measure the speed of prefill and decode on random ids",
    .flags = {bench_flags, model_flags},
    .run = bench,
};
