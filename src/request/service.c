#include "request/service.h"

#include "base/alloc.h"
#include "base/file.h"
#include "base/log.h"
#include "base/machine.h"
#include "base/units.h"
#include "engine/device.h"
#include "engine/streaming_notes.h"
#include "request/media/media.h"
#include "request/request.h"

static bool read_generation_config(struct service *s, const char *folder, struct error *err)
{
    s->sampling_is_advised = s->model->advised_temperature > 0;
    s->sampling = (struct sampling){.temperature = 1, .top_p = 1, .repetition_penalty = 1};
    if (s->sampling_is_advised) {
        s->sampling.temperature = (float)s->model->advised_temperature;
        s->sampling.top_p = (float)s->model->advised_top_p;
    }
    char *path = xasprintf("%s/generation_config.json", folder);
    json_t *json = file_is_listed(path) ? json_read_object(path, err) : json_object();
    bool ok = json != NULL;
    const struct json_fields f = {.object = json, .code = ERR_CORRUPT, .ok = &ok, .err = err};
    model_read_stop_ids(s->model, &f);
    if (json_field_bool(&f, "do_sample", json_member(json, "temperature") != NULL)) {
        sampling_read(&s->sampling, &f);
        s->sampling_is_advised = true;
    }
    if (json && !ok)
        error_prefix(err, "%s", path);
    json_decref(json);
    free(path);
    return ok;
}

static struct token_index *index_tokens(const struct service *s)
{
    struct id_list end_ids = {0};
    id_list_extend(&end_ids, s->model->stop_ids.ids, s->model->stop_ids.count);
    if (chat_end_id(s->chat) >= 0)
        id_list_add(&end_ids, chat_end_id(s->chat));
    struct token_index *index = token_index_new(s->tokenizer, &end_ids, s->model->vocab_size);
    id_list_free(&end_ids);
    return index;
}

static void open_text(struct service *s, const char *folder)
{
    s->tokenizer = tokenizer_open(folder, &s->tokenizer_error);
    s->chat_error = s->tokenizer_error;
    if (s->tokenizer)
        s->chat = chat_format_open(folder, s->tokenizer, &s->chat_error);
    if (s->chat)
        s->token_index = index_tokens(s);
}

struct allotment_wishes service_wishes(const struct service_options *o, const struct media *media)
{
    return (struct allotment_wishes){.memory_bytes = o->memory_bytes,
                                     .caller_bytes = o->caller_bytes + engine_own_bytes(o->engine),
                                     .seat_bytes = o->seat_bytes,
                                     .reads_checkpoint = !o->random_weights,
                                     .reads_tokenizer = !o->random_weights && !o->ids_only,
                                     .with_files = o->with_files,
                                     .image_bytes = o->image_bytes,
                                     .requests = o->requests,
                                     .budget = {.context_tokens = o->context_tokens,
                                                .step_tokens = o->step_tokens,
                                                .n_sequences = o->n_sequences,
                                                .keeps_prefixes = o->keeps_prefixes,
                                                .uses_disk = o->engine.cache_dir != NULL,
                                                .hands_over = o->engine.hands_over,
                                                .picture_patches = o->with_files && media->takes_images
                                                                       ? image_most_patches(&media->settings)
                                                                       : 0,
                                                .cache_tokens = o->cache_tokens,
                                                .snapshot_bytes = o->snapshot_bytes,
                                                .drafts = o->drafts}};
}

static bool plan_memory(struct service *s, const struct service_options *o, uint64_t spare, struct error *err)
{
    struct allotment_wishes wishes = service_wishes(o, s->media);
    struct allotment a;
    wishes.spare_bytes = spare;
    wishes.process_bytes = process_memory();
    wishes.driver_is_rank = device_ranks_given() > 1;
    if (!allot(&a, s->model, s->device, &wishes, err))
        return false;
    s->budget = a.budget;
    s->memory_bytes = a.memory_bytes;
    s->request_bytes = a.request_bytes;
    if (o->with_files)
        media_set_memory(s->media, a.image_bytes);
    return true;
}

/* Ranks may differ in their threads, so the plan is for the most. */
static struct device *open_device(const struct service_options *o, uint64_t *spare_bytes, struct error *err)
{
    struct device_options options = o->device;
    int n_threads;
    if (!device_survey(layout_ranks(&o->layout), &n_threads, spare_bytes, err))
        return NULL;
    options.n_threads = o->engine.chooses_threads ? n_threads : options.n_threads;
    return device_new(options, err);
}

static struct service *open_folder(const char *folder, const struct service_options *options,
                                   struct error *err)
{
    const struct model_options model_options = {.random_weights = options->random_weights,
                                                .with_images = options->with_images,
                                                .quantized = options->device.quantization != QUANTIZE_NONE};
    struct service *s = xcalloc(1, sizeof *s);
    s->engine_options = options->engine;
    s->engine_options.cache_dir = options->engine.cache_dir ? xstrdup(options->engine.cache_dir) : NULL;
    uint64_t spare_bytes = 0;
    const bool ok = (s->model = model_open(folder, model_options, err)) &&
                    model_divide(s->model, &options->layout, device_ranks_given(), err) &&
                    (s->device = open_device(options, &spare_bytes, err)) &&
                    read_generation_config(s, folder, err);
    if (ok)
        s->media = media_new(folder, s->model->vision, s->model->no_vision);
    if (ok && !options->ids_only) {
        open_text(s, folder);
        s->reads_bytes = options->random_weights && !s->tokenizer && s->tokenizer_error.code == ERR_NOT_FOUND;
    }
    if (ok && plan_memory(s, options, spare_bytes, err))
        return s;
    service_close(s);
    return NULL;
}

/* Judges by config.json alone. */
static bool could_run(const char *folder, struct service_options options, struct budget *budget,
                      struct error *err)
{
    options.random_weights = options.ids_only = true;
    struct service *s = open_folder(folder, &options, err);
    const bool opened = s != NULL;
    if (opened && budget)
        *budget = s->budget;
    service_close(s);
    return opened;
}

/* NULL if no quantisation keeps all the weights in memory. */
static const char *remedy_by_quantizing(const char *folder, struct service_options options)
{
    options.device.streaming = STREAMING_OFF;
    while (options.device.quantization < QUANTIZE_Q4) {
        options.device.quantization++;
        if (could_run(folder, options, NULL, &(struct error){0}))
            return options.device.quantization == QUANTIZE_Q8 ? "it would fit with --quantize q8"
                                                              : "it would fit with --quantize q4";
    }
    return NULL;
}

/* Each remedy is planned before it is offered. */
static const char *remedy_for_memory(const char *folder, struct service_options options)
{
    struct error ignored;
    struct service_options unlimited = options;
    struct service_options streaming = options;
    unlimited.memory_bytes = 0;
    streaming.device.streaming = STREAMING_DIRECT;
    const char *by_quantizing = remedy_by_quantizing(folder, options);
    if (by_quantizing)
        return by_quantizing;
    if (options.memory_bytes && could_run(folder, unlimited, NULL, &ignored))
        return "raise --memory, or leave it out";
    if (options.device.streaming == STREAMING_OFF && could_run(folder, streaming, NULL, &ignored))
        return "it would run from the disk without --streaming off";
    return options.device.kind == DEVICE_CPU
               ? "choose a smaller model, or more machines, or one with more memory"
               : "choose a smaller model, or more devices; only --device cpu can stream weights from the "
                 "disk";
}

static void add_remedy(const char *folder, const struct service_options *options, struct error *err)
{
    const struct error cause = *err;
    if (cause.code == ERR_NO_ROOM)
        error_set(err, ERR_NO_ROOM, "%s; %s", cause.message, remedy_for_memory(folder, *options));
}

/* Whether the model could run, and how fast, is known from its config, so that comes before a download of its
 * weights. */
static bool check_config(const char *model, const struct service_options *options, struct error *err)
{
    char *folder = model_locate(model, options->revision, FILES_CONFIG, err);
    struct budget budget;
    const bool ok = folder && could_run(folder, *options, &budget, err);
    if (folder && !ok)
        add_remedy(folder, options, err);
    if (ok && budget.streams_weights)
        note_outlook(&budget);
    free(folder);
    return ok;
}

uint64_t service_spare_memory(const struct service_options *options)
{
    int n_threads;
    uint64_t size_bytes;
    return device_survey(layout_ranks(&options->layout), &n_threads, &size_bytes, &(struct error){0})
               ? size_bytes
               : machine_spare_memory("");
}

struct service *service_open(const char *model, const struct service_options *options, struct error *err)
{
    const uint64_t within_reach = process_memory() + service_spare_memory(options);
    if (options->device.kind == DEVICE_CPU && options->memory_bytes > within_reach)
        log_warning("--memory is %s, but this machine can spare only %s%s",
                    format_bytes(options->memory_bytes).text, format_bytes(within_reach).text,
                    layout_ranks(&options->layout) > 1 ? " for each rank" : "");
    if (!options->random_weights && !file_exists(model) && !check_config(model, options, err))
        return NULL;
    const enum model_files files = !options->random_weights ? FILES_WEIGHTS
                                   : options->ids_only      ? FILES_CONFIG
                                                            : FILES_TEXT;
    char *folder = model_locate(model, options->revision, files, err);
    struct service *s = folder ? open_folder(folder, options, err) : NULL;
    if (folder && !s)
        add_remedy(folder, options, err);
    const char *remedy = s && s->budget.streams_weights ? remedy_by_quantizing(folder, *options) : NULL;
    if (remedy)
        log_note("the model is larger than its memory; %s", remedy);
    free(folder);
    return s;
}

/* Kimi's tokenizer is often kept without its model, and then has the sizes that were published with it. */
static struct media *media_for_prompts(struct service *s, const char *folder)
{
    static const struct vision published = {.family = VISION_KIMI, .patch_side = 14, .merge_side = 2};
    struct error why;
    s->model = model_open(folder, (struct model_options){.random_weights = true, .with_images = true}, &why);
    if (s->model)
        return media_new(folder, s->model->vision, s->model->no_vision);
    const bool is_kimi =
        why.code == ERR_NOT_FOUND && tokenizer_find_control(s->tokenizer, "<|media_pad|>") >= 0;
    return media_new(folder, is_kimi ? &published : NULL, why.message);
}

struct service *service_open_for_prompts(const char *folder, bool with_images, struct error *err)
{
    struct service *s = xcalloc(1, sizeof *s);
    s->tokenizer = tokenizer_open(folder, err);
    s->chat = s->tokenizer ? chat_format_open(folder, s->tokenizer, err) : NULL;
    if (!s->chat) {
        service_close(s);
        return NULL;
    }
    s->media =
        with_images ? media_for_prompts(s, folder) : media_new(folder, NULL, "images were not asked for");
    return s;
}

bool service_start(struct service *s, struct error *err)
{
    s->engine = engine_open(s->model, s->device, &s->budget, s->engine_options, err);
    return s->engine != NULL;
}

void service_close(struct service *s)
{
    if (!s)
        return;
    engine_close(s->engine);
    media_free(s->media);
    token_index_free(s->token_index);
    chat_format_close(s->chat);
    tokenizer_close(s->tokenizer);
    model_close(s->model);
    free((char *)s->engine_options.cache_dir);
    device_free(s->device);
    free(s);
}

bool service_has_tokenizer(const struct service *s, struct error *err)
{
    if (!s->tokenizer)
        *err = s->tokenizer_error;
    return s->tokenizer != NULL;
}

bool service_has_chat(const struct service *s, struct error *err)
{
    if (!s->chat)
        *err = s->chat_error;
    return s->chat != NULL;
}

bool service_is_token_id(const struct service *s, const json_t *id)
{
    return json_is_integer(id) && json_integer_value(id) >= 0 &&
           json_integer_value(id) < s->model->vocab_size;
}
