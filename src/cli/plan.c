/* `cairn plan`: turns flags into a question for the planner, and shows its answer. */
#include <libgen.h>
#include <stdio.h>
#include <strings.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/machine.h"
#include "base/units.h"
#include "cli/model_flags.h"
#include "cli/plan_html.h"
#include "cli/plan_table.h"
#include "plan/planner/command.h"
#include "plan/planner/report.h"
#include "plan/totals.h"
#include "request/media/media.h"
#include "server/server.h"

enum {
    USUAL_CONTEXT = 8192,
    USUAL_GENERATED = 1024,
    MAX_TOKENS = 1 << 30,
    MAX_CONCURRENCY = 1 << 20,
    MOST_READ_TENSORS = 1 << 15, /* the headers of more would take longer than the plan */
};

static const struct flag plan_flags[] = {
    {"hardware", "NAME|FILE",
     "a built-in device, a JSON file, or local (default); `list` names them; alone, prints one"},
    {"devices", "N", "how many (default: those of the layout, or the fewest that do)"},
    {"context", "N", "tokens in each sequence, such as 128k or 1M (default: 8k)"},
    {"concurrency", "N", "sequences at once (default: 1)"},
    {"prompt", "N", "tokens of a request that are not cached (default: all but the generated)"},
    {"generate", "N", "tokens of a reply (default: 1024, or half a shorter context)"},
    {"ttft", "TIME", "the longest wait for a first token, such as 2s"},
    {"tpot", "TIME", "the longest time a token, such as 50ms"},
    {"profile", "FILE", "calibrate the times by what `cairn profile --json` printed"},
    {"top", "N", "layouts in the table (default: 10)"},
    {"html", "FILE", "also write a report with charts"},
    {0},
};

static const struct flag server_flags[] = {
    {"text-only", NULL, "as for serve, like all that follow"},
    {"max-sequences", "N", "for each --dp group (default: its share of --concurrency, or 32)"},
    {"cache-tokens", "N", "tokens that the cache holds in memory"},
    {"snapshot-memory", "SIZE", "for snapshots of recurrent state"},
    {"request-memory", "SIZE", "for requests being read"},
    {0},
};

static const char *const layout_names[] = {"tp", "pp", "dp", "ep", "cp", "stage-layers"};

/* What the question borrows. */
struct setting {
    struct question q;
    struct server_options server;
    struct calibration calibration;
    struct layout layout;
    char *folder, *config_name;
    struct buffer flags;
    int n_rows;
};

/* Rewrites "128k" and "1,048,576" as numbers. Other text is left for its reader to refuse. */
static void read_counts(json_t *fields)
{
    static const char *const keys[] = {"devices",  "context",     "concurrency",  "prompt",
                                       "generate", "max_context", "cache_tokens", "chunk"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        const char *text = json_string_value(json_object_get(fields, keys[i]));
        struct buffer digits = {0};
        for (const char *at = text; at && *at; at++)
            if (!strchr(",_", *at) || strspn(at + 1, "0123456789") != 3)
                buffer_add_char(&digits, *at);
        uint64_t count;
        if (parse_bytes(buffer_text(&digits), &count))
            json_object_set_new(fields, keys[i], json_integer((json_int_t)count));
        buffer_free(&digits);
    }
}

static double read_time(const struct json_fields *f, const char *key)
{
    static const struct {
        const char *name;
        double seconds;
    } units[] = {{"", 1}, {"s", 1}, {"sec", 1}, {"ms", 1e-3}, {"us", 1e-6}, {"min", 60}, {"h", 3600}};
    const char *text = json_string_value(json_object_get(f->object, key));
    if (!text)
        return 0;
    char *unit;
    const double value = strtod(text, &unit);
    for (size_t i = 0; i < COUNT_OF(units); i++)
        if (strcasecmp(unit + strspn(unit, " "), units[i].name) == 0 && value >= 1e-9 && value <= 1e9)
            return value * units[i].seconds;
    json_field_fail(f, key,
                    "must be a time above zero, such as 50ms, 2s or 5min; a bare number is of seconds");
    return 0;
}

/* A context of 0 is left for the model to choose. */
static void read_workload(struct question *q, const struct json_fields *f)
{
    struct workload *w = &q->load;
    w->context = (int)json_field_int(f, "context", 0, 2, MAX_TOKENS);
    w->concurrency = (int)json_field_int(f, "concurrency", 1, 1, MAX_CONCURRENCY);
    w->prompt = (int)json_field_int(f, "prompt", 0, 1, MAX_TOKENS - 1);
    w->generate = (int)json_field_int(f, "generate", 0, 1, MAX_TOKENS - 1);
    w->ttft_s = read_time(f, "ttft");
    w->tpot_s = read_time(f, "tpot");
    q->has_lengths = w->prompt || w->generate;
    if (!w->context && w->prompt)
        w->context = w->prompt + (w->generate ? w->generate : USUAL_GENERATED);
    q->sets_context = w->context && !json_member(f->object, "max_context");
    q->sets_sequences = json_member(f->object, "concurrency") && !json_member(f->object, "max_sequences");
}

static bool complete_workload(struct question *q, int longest, struct error *err)
{
    struct workload *w = &q->load;
    const int asked = q->wishes.budget.context_tokens;
    if (!w->context)
        w->context = MAX(2, asked ? asked : MIN(longest, MAX(USUAL_CONTEXT, 2 * w->generate)));
    if (!w->generate)
        w->generate = MAX(1, MIN(USUAL_GENERATED, w->prompt ? w->context - w->prompt : w->context / 2));
    if (!w->prompt)
        w->prompt = MAX(1, w->context - w->generate);
    if (asked && w->context > asked)
        return error_set(err, ERR_USAGE, "--context is %d, but --max-context is only %d", w->context, asked);
    return w->prompt + w->generate <= w->context ||
           error_set(err, ERR_USAGE, "--prompt and --generate come to %d tokens, but --context is only %d",
                     w->prompt + w->generate, w->context);
}

static bool is_among(const char *name, const char *const *names, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (strcmp(name, names[i]) == 0)
            return true;
    return false;
}

/* Those that the command repeats; counts as `serve` takes them. */
static void copy_flags(struct setting *s, const struct arguments *args, const json_t *fields)
{
    buffer_add_text(&s->flags, "");
    for (int table = 1; table < MAX_FLAG_TABLES && plan_command.flags[table]; table++) {
        for (const struct flag *flag = plan_command.flags[table]; flag->name; flag++) {
            const char *text = flag_text(args, flag->name);
            if (text && is_among(flag->name, layout_names, COUNT_OF(layout_names)))
                s->q.layout = &s->layout;
            if (!text || is_among(flag->name, layout_names, COUNT_OF(layout_names)) ||
                strcmp(flag->name, "device") == 0)
                continue;
            char *key = xstrdup(flag->name);
            for (char *dash; (dash = strchr(key, '-'));)
                *dash = '_';
            const json_t *value = json_object_get(fields, key);
            buffer_printf(&s->flags, " --%s%s", flag->name, flag->value ? " " : "");
            if (json_is_integer(value))
                buffer_printf(&s->flags, "%lld", (long long)json_integer_value(value));
            else if (flag->value)
                add_shell_word(&s->flags, text);
            free(key);
        }
    }
    s->q.flags = s->flags.data;
}

/* Ascend's flags are read as if for Ascend, and checked once the hardware is known. */
static bool read_flags(struct setting *s, const struct arguments *args, struct error *err)
{
    struct flag_fields flags;
    flag_fields_open(&flags, &plan_command, args, err);
    const struct json_fields *f = &flags.fields;
    read_counts(flags.object);
    if (!json_member(flags.object, "device"))
        json_object_set_new(flags.object, "device", json_string("ascend"));
    s->server.service = service_options_read_serving(f);
    s->server.service.revision = flag_text(args, "revision");
    s->server.request_bytes = json_field_size(f, "request_memory", 0);
    s->server.http.max_body_bytes = DEFAULT_BODY_BYTES;
    s->layout = s->server.service.layout;
    s->n_rows = (int)json_field_int(f, "top", 10, 1, INT32_MAX);
    s->q.n_devices = (int)json_field_int(f, "devices", 0, 1, MAX_RANKS);
    s->q.device = s->server.service.device;
    s->q.device.n_threads = flag_text(args, "threads") ? s->q.device.n_threads : 0;
    read_workload(&s->q, f);
    copy_flags(s, args, flags.object);
    const bool ok = flag_fields_check(&flags);
    flag_fields_close(&flags);
    return ok;
}

/* MODEL may also be a config itself. */
static bool locate_model(struct setting *s, const char *model, struct error *err)
{
    s->q.name = model;
    if (!file_exists(model) || folder_exists(model))
        return (s->q.folder = s->folder =
                    model_locate(model, s->server.service.revision, FILES_CONFIG, err)) != NULL;
    char *path = xstrdup(model);
    if (strcmp(basename(path), "config.json") != 0)
        s->q.model.config_name = s->config_name = xstrdup(basename(path));
    s->q.folder = s->folder = xstrdup(dirname(path));
    s->q.name = s->config_name ? model : s->folder;
    free(path);
    return true;
}

static bool find_hardware(struct setting *s, const struct arguments *args, struct error *err)
{
    struct question *q = &s->q;
    const char *name = flag_text(args, "hardware"), *profile = flag_text(args, "profile");
    const int n_ranks = q->layout ? layout_ranks(q->layout) : MAX(1, q->n_devices);
    const int n_threads = (int)MIN((int64_t)q->device.n_threads * n_ranks, machine_cores(""));
    if ((profile && !calibration_read(profile, &s->calibration, err)) ||
        !hardware_find(name ? name : "local", (struct local_options){NULL, s->folder, n_threads},
                       &q->hardware, err))
        return false;
    const bool is_npu = q->hardware.kind == HARDWARE_ASCEND;
    const char *misfit = flag_text(args, "device") && (q->device.kind == DEVICE_ASCEND) != is_npu ? "device"
                         : !is_npu && q->device.int4_experts                                      ? "experts"
                         : !is_npu && q->device.unfused                                           ? "no-fuse"
                                                                                                  : NULL;
    if (misfit)
        return error_set(
            err, ERR_USAGE, "--%s %s does not go with --hardware %s, which is of the kind %s; leave it out",
            misfit, flag_text(args, misfit), q->hardware.name, hardware_kind_name(q->hardware.kind));
    if (profile && (s->calibration.is_of_npu ? !is_npu : q->hardware.kind != HARDWARE_CPU))
        return error_set(err, ERR_USAGE, "--profile %s was taken on %s, but --hardware %s is of the kind %s",
                         profile, s->calibration.is_of_npu ? "an NPU" : "a CPU", q->hardware.name,
                         hardware_kind_name(q->hardware.kind));
    q->device.kind = is_npu ? DEVICE_ASCEND : DEVICE_CPU;
    q->calibration = profile ? &s->calibration : NULL;
    return true;
}

/* A checkpoint that is there, and is small, may know its types and its tower better than the config does. */
static struct model *open_model(struct question *q, const struct service_options *o, struct error *err)
{
    q->model.with_images = o->with_images;
    q->model.random_weights = true;
    struct model *m = model_open(q->folder, q->model, err);
    if (!m || o->random_weights || q->model.config_name || model_stored_tensors(m) > MOST_READ_TENSORS)
        return m;
    q->model.random_weights = false;
    struct model *real = model_open(q->folder, q->model, &(struct error){0});
    q->model.random_weights = real == NULL;
    model_close(real ? m : NULL);
    return real ? real : m;
}

static bool read_model(struct setting *s, struct error *err)
{
    struct question *q = &s->q;
    const struct service_options options = server_service_options(&s->server);
    struct model *m = open_model(q, &options, err);
    if (!m)
        return false;
    struct media *media = media_new(q->folder, m->vision, m->no_vision);
    q->wishes = service_wishes(&options, media);
    s->server.handover.role = HANDOVER_DECODE;
    q->decoder_seat_bytes = server_service_options(&s->server).seat_bytes;
    const bool ok = complete_workload(q, m->context_tokens, err);
    media_free(media);
    model_close(m);
    return ok;
}

static bool write_page(const char *path, const json_t *report, struct error *err)
{
    struct buffer page = {0};
    plan_html(report, &page);
    const bool ok = write_result(path, &page, "report", err);
    buffer_free(&page);
    return ok;
}

static bool answer(const struct setting *s, const struct arguments *args, struct error *err)
{
    const char *path = flag_text(args, "html");
    struct planner *p = planner_open(&s->q, err);
    json_t *report = p ? plan_report(p, err) : NULL;
    const bool ok = report && (!path || write_page(path, report, err));
    if (ok && args->json)
        print_json(json_incref(report));
    else if (ok)
        plan_print(report, s->n_rows);
    json_decref(report);
    planner_close(p);
    return ok;
}

static void list_hardware(bool as_json)
{
    json_t *list = json_array();
    struct buffer table = {0};
    for (size_t i = 0; i < hardware_builtin_count(); i++) {
        const struct hardware h = hardware_builtin(i);
        json_array_append_new(list, hardware_json(&h));
    }
    hardware_list(&table);
    if (as_json)
        print_json(json_pack("{s:O}", "hardware", list));
    else
        fputs(table.data, stdout);
    buffer_free(&table);
    json_decref(list);
}

static bool print_hardware(const char *name, struct error *err)
{
    struct hardware h;
    if (!hardware_find(name, (struct local_options){0}, &h, err))
        return false;
    json_t *description = hardware_json(&h);
    json_dumpf(description, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(9));
    putchar('\n');
    json_decref(description);
    return true;
}

static bool plan(const struct arguments *args, struct error *err)
{
    const char *hardware = flag_text(args, "hardware");
    if (hardware && strcmp(hardware, "list") == 0) {
        list_hardware(args->json);
        return true;
    }
    if (!args->operands[0] && hardware && json_object_size(args->flags) == 1)
        return print_hardware(hardware, err);
    if (!args->operands[0])
        return error_set(err, ERR_USAGE, "an argument is missing: cairn plan MODEL");
    struct setting *s = xcalloc(1, sizeof *s);
    const bool ok = read_flags(s, args, err) && locate_model(s, args->operands[0], err) &&
                    read_model(s, err) && find_hardware(s, args, err) && answer(s, args, err);
    buffer_free(&s->flags);
    free(s->config_name);
    free(s->folder);
    free(s);
    return ok;
}

const struct command plan_command = {
    .name = "plan",
    .operands = "MODEL",
    .max_operands = 1,
    .summary = "Find what fits on some hardware, and the best layout, from config.json alone",
    .flags = {plan_flags, server_flags, draft_flags, model_flags},
    .run = plan,
};
