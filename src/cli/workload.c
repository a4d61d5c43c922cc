#include "cli/workload.h"

#include "base/alloc.h"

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

struct service *workload_run(const struct command *command, const struct arguments *args, struct benchmark *b,
                             struct error *err)
{
    struct flag_fields flags;
    flag_fields_open(&flags, command, args, err);
    const struct json_fields *f = &flags.fields;
    b->prompt = (int)json_field_int(f, "prompt", 512, 0, MAX_COUNT);
    b->generate = (int)json_field_int(f, "generate", 64, 0, MAX_COUNT);
    b->depth = (int)json_field_int(f, "depth", 0, 0, MAX_COUNT);
    b->batch = (int)json_field_int(f, "batch", 1, 1, MAX_BATCH);
    if (b->prompt + b->generate == 0)
        json_field_fail(f, "prompt", "and --generate are both 0, which leaves nothing to measure");
    struct service_options options = service_options_read(f);
    options.ids_only = true;
    options.n_sequences = CEIL_DIV(b->batch, options.layout.dp);
    const struct team_options team = {options.engine.rank_timeout_s,
                                      .chooses_threads = options.engine.chooses_threads};

    struct service *s = flag_fields_check(&flags) ? service_open(args->operands[0], &options, err) : NULL;
    const bool ok =
        s && check_length(b, s, err) && benchmark_run(b, s->model, s->device, &s->budget, team, err);
    flag_fields_close(&flags);
    if (!ok)
        service_close(s);
    return ok ? s : NULL;
}

const struct flag workload_flags[] = {
    {"prompt", "N", "tokens to prefill; 0 skips that phase (default: 512)"},
    {"generate", "N", "tokens to decode after them; 0 skips that phase (default: 64)"},
    {"depth", "N", "start from a cache of N random rows (default: 0)"},
    {"batch", "N", "sequences at once; rates are summed over them (default: 1)"},
    {0},
};
