/* Reading a service's options, from flags or from the library's JSON. */
#include <stdlib.h>
#include <string.h>

#include "base/machine.h"
#include "engine/device.h"
#include "request/service.h"

enum {
    DEFAULT_SEQUENCES = 32,
    DEFAULT_QUEUE = 256,
    MAX_QUEUE = 1 << 14,
    WAIT_TIMEOUTS = 10, /* a device shows no progress within a step, so it gets longer than a rank */
    MAX_THREADS = 1 << 10,
};

static const uint64_t DEFAULT_CACHE_DIR_BYTES = (uint64_t)64 << 30;

const char *const service_option_names[] = {
    "device", "precision",    "quantize", "threads", "revision",   "random_weights", "memory", "max_context",
    "chunk",  "image_memory", "experts",  "no_fuse", "cache_type", "streaming",      NULL};

/* Returns their number, or 0 if the text is no such list. */
static int parse_counts(const char *text, int counts[MAX_STAGES])
{
    static const char separators[] = ", /";
    int n = 0;
    for (const char *at = text + strspn(text, separators); *at; at += strspn(at, separators)) {
        const size_t length = strcspn(at, separators);
        if (n == MAX_STAGES || length > 4 || strspn(at, "0123456789") < length)
            return 0;
        if ((counts[n++] = (int)strtol(at, NULL, 10)) == 0)
            return 0;
        at += length;
    }
    return n;
}

/* Whether a model allows it is for model_divide to say. */
static struct layout read_layout(const struct json_fields *f)
{
    struct layout l = ONE_RANK;
    const char *list = json_field_string(f, "stage_layers", NULL);
    const int n_listed = list ? parse_counts(list, l.stage_layers) : 1;
    if (n_listed == 0)
        json_field_fail(f, "stage_layers", "must give each stage's number of layers, such as 25,25,24,19");
    l.tp = (int)json_field_int(f, "tp", 1, 1, MAX_RANKS);
    l.pp = (int)json_field_int(f, "pp", n_listed ? n_listed : 1, 1, MAX_STAGES);
    l.dp = (int)json_field_int(f, "dp", 1, 1, MAX_RANKS);
    l.ep = (int)json_field_int(f, "ep", 1, 1, MAX_RANKS);
    l.cp = (int)json_field_int(f, "cp", 1, 1, MAX_RANKS);
    if (list && n_listed != l.pp)
        json_field_fail(f, "stage_layers", "lists %d stages, but --pp is %d", n_listed, l.pp);
    return l;
}

struct service_options service_options_read(const struct json_fields *f)
{
    struct service_options o = {.n_sequences = 1, .engine.max_waiting = INT32_MAX};
    o.device = device_options_read(f);
    o.device.n_threads = (int)json_field_int(f, "threads", machine_cores(""), 1, MAX_THREADS);
    o.layout = read_layout(f);
    o.engine.chooses_threads = !json_member(f->object, "threads");
    o.engine.rank_timeout_s = json_field_number(f, "rank_timeout", 20, 0.5, 86400);
    o.device.timeout_s = WAIT_TIMEOUTS * o.engine.rank_timeout_s;
    o.revision = json_field_string(f, "revision", NULL);
    o.random_weights = json_field_bool(f, "random_weights", false);
    o.memory_bytes = json_field_size(f, "memory", 0);
    o.image_bytes = json_field_size(f, "image_memory", 0);
    o.context_tokens = (int)json_field_int(f, "max_context", 0, 1, INT32_MAX);
    o.step_tokens = (int)json_field_int(f, "chunk", 0, 1, MAX_STEP_TOKENS);
    o.drafts.n_tokens = (int)json_field_int(f, "draft", 0, 0, MAX_DRAFT_TOKENS);
    o.drafts.always = json_field_bool(f, "draft_always", false);
    if (o.drafts.always && !o.drafts.n_tokens)
        json_field_fail(f, "draft_always", "needs --draft");
    return o;
}

struct service_options service_options_read_serving(const struct json_fields *f)
{
    struct service_options o = service_options_read(f);
    o.n_sequences = (int)json_field_int(f, "max_sequences", DEFAULT_SEQUENCES, 1, MAX_SEQUENCES);
    o.keeps_prefixes = o.with_files = true;
    o.with_images = !json_field_bool(f, "text_only", false);
    o.cache_tokens = (int)json_field_int(f, "cache_tokens", 0, 1, INT32_MAX);
    o.snapshot_bytes = json_field_size(f, "snapshot_memory", 0);
    o.engine.max_waiting = (int)json_field_int(f, "max_queue", DEFAULT_QUEUE, 0, MAX_QUEUE);
    o.engine.cache_dir = json_field_string(f, "cache_dir", NULL);
    o.engine.cache_dir_bytes = json_field_size(f, "cache_dir_size", DEFAULT_CACHE_DIR_BYTES);
    if (o.engine.cache_dir && !*o.engine.cache_dir)
        json_field_fail(f, "cache_dir", "is empty; give the name of a folder");
    if (!o.engine.cache_dir && json_member(f->object, "cache_dir_size"))
        json_field_fail(f, "cache_dir_size", "needs --cache-dir");
    return o;
}
