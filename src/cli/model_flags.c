#include "cli/model_flags.h"

#include "base/alloc.h"

const struct flag model_flags[] = {
    {"precision", "fast|exact", "exact keeps activations and the cache in f32 (default: fast)"},
    {"quantize", "none|q8|q4", "narrow the weights while loading (default: none)"},
    {"cache-type", "auto|bf16|int8", "how the context is kept; int8 takes about half (default: auto)"},
    {"threads", "N", "for each rank (default: its share of the cores)"},
    {"memory", "SIZE", "the most for each rank, such as 6G (default: its share of what is spare)"},
    {"streaming", "direct|buffered|off",
     "how weights that do not fit are read from the disk (default: direct)"},
    {"image-memory", "SIZE", "of --memory, for decoding images (default: a fifth, up to 1.5G)"},
    {"max-context", "N", "the longest sequence, in tokens (default: the model's)"},
    {"chunk", "N", "the most tokens in one step (default: 512; more with streaming)"},
    {"device", "cpu|ascend", "where the model runs (default: cpu)"},
    {"experts", "lossless|int4", "on Ascend, int4 requantises them to save memory (default: lossless)"},
    {"no-fuse", "LIST", "on Ascend, fused operators to do without, or all"},
    {"random-weights", NULL, "draw the weights at random; no shard is needed"},
    {"revision", "NAME", "a branch, tag or commit of a hub model"},
    {"tp", "N", "ranks that share each layer's heads and widths (default: 1)"},
    {"pp", "N", "stages that share the layers (default: 1)"},
    {"dp", "N", "groups of --tp ranks, each with its own requests (default: 1)"},
    {"ep", "N", "sets of whole experts among a stage's ranks (default: 1)"},
    {"cp", "N", "ranks, among the --tp, that share a sequence's cache (default: 1)"},
    {"stage-layers", "LIST", "each stage's number of layers (default: balanced by bytes)"},
    {"rank-timeout", "X", "seconds after which a rank has hung (default: 20)"},
    {0},
};

const struct flag draft_flags[] = {
    {"draft", "N", "guess up to N tokens a step from the context, where that pays (default: 0)"},
    {"draft-always", NULL, "try every guess, even where it will not pay"},
    {0},
};

/* A value called N or X is a number. One that is not stays text, and its reader says what it should be. */
static json_t *typed_value(const struct flag *flag, const char *text)
{
    if (!flag->value)
        return json_true();
    json_t *number = NULL;
    if (strcmp(flag->value, "N") == 0 || strcmp(flag->value, "X") == 0) {
        char *end;
        const double real = strtod(text, &end);
        number = json_loads(text, JSON_DECODE_ANY, NULL); /* keeps all the digits of an integer */
        if (!json_is_integer(number)) {
            json_decref(number);
            number = *text && !*end ? json_real(real) : NULL;
        }
    }
    return number ? number : json_string_nocheck(text);
}

static void replace_in_first_word(char *text, char from, char to)
{
    for (; *text && *text != ' '; text++)
        if (*text == from)
            *text = to;
}

void flag_fields_open(struct flag_fields *f, const struct command *command, const struct arguments *args,
                      struct error *err)
{
    *f = (struct flag_fields){.object = json_object(), .ok = true};
    f->fields =
        (struct json_fields){.object = f->object, .path = "--", .code = ERR_USAGE, .ok = &f->ok, .err = err};
    for (int table = 0; table < MAX_FLAG_TABLES && command->flags[table]; table++) {
        for (const struct flag *flag = command->flags[table]; flag->name; flag++) {
            const char *text = flag_text(args, flag->name);
            char *key = xstrdup(flag->name);
            replace_in_first_word(key, '-', '_');
            if (text)
                json_object_set_new(f->object, key, typed_value(flag, text));
            free(key);
        }
    }
}

bool flag_fields_check(struct flag_fields *f)
{
    if (!f->ok)
        replace_in_first_word(f->fields.err->message, '_', '-');
    return f->ok;
}

void flag_fields_close(struct flag_fields *f)
{
    json_decref(f->object);
}
