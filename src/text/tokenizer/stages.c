/* Reads the stages that tokenizer.json puts around its model. Each is an object with a "type", or a
 * Sequence of such objects. A type that is not listed here is refused by name. */
#include "base/alloc.h"
#include "text/tokenizer/parts.h"

/* ByteLevel's own pattern, from GPT-2. */
static const char byte_level_pattern[] =
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+";

/* Digits asks Rust's standard library, which also knows the numerals of Unicode 17. */
#define DIGIT "[\\p{N}\\x{11DE0}-\\x{11DE9}\\x{16FF4}-\\x{16FF6}]"

struct reading {
    struct tokenizer *t;
    bool byte_level; /* whether that pre-tokenizer has been met */
};

static void add_pattern(struct reading *r, const struct json_fields *f, struct split_pattern pattern)
{
    if (*f->ok && !splitter_add_pattern(&r->t->splitter, pattern, f->err))
        *f->ok = false;
}

static void read_split(struct reading *r, const struct json_fields *f)
{
    static const char *const behaviors[] = {"Isolated",       "Removed",    "MergedWithPrevious",
                                            "MergedWithNext", "Contiguous", NULL};
    const struct json_fields pattern = json_field_object(f, "pattern");
    const bool literal = json_member(pattern.object, "String") != NULL;
    const char *key = literal ? "String" : "Regex";
    json_field_require(&pattern, key);
    add_pattern(r, f,
                (struct split_pattern){
                    .text = json_field_string(&pattern, key, ""),
                    .literal = literal,
                    .invert = json_field_bool(f, "invert", false),
                    .behavior = (enum split_behavior)json_field_choice(f, "behavior", 0, behaviors),
                });
}

static void read_pre_tokenizer(struct reading *r, const struct json_fields *f)
{
    enum { SPLIT, DIGITS, BYTE_LEVEL };
    const int type = json_field_choice(f, "type", -1, (const char *[]){"Split", "Digits", "ByteLevel", NULL});
    if (r->byte_level) {
        json_field_fail(f, "type", "follows ByteLevel, which cairn takes only as the last step");
    } else if (type == SPLIT) {
        read_split(r, f);
    } else if (type == DIGITS) {
        const bool each_alone = json_field_bool(f, "individual_digits", false);
        add_pattern(r, f, (struct split_pattern){.text = each_alone ? DIGIT : DIGIT "+"});
    } else if (type == BYTE_LEVEL) {
        r->byte_level = true;
        if (json_field_bool(f, "add_prefix_space", true))
            splitter_add_prefix_space(&r->t->splitter);
        if (json_field_bool(f, "use_regex", true))
            add_pattern(r, f, (struct split_pattern){.text = byte_level_pattern});
    }
}

static void read_normalizer(struct reading *r, const struct json_fields *f)
{
    r->t->nfc = json_field_choice(f, "type", -1, (const char *[]){"NFC", NULL}) == 0;
}

static void read_decoder(struct reading *r, const struct json_fields *f)
{
    (void)r;
    json_field_choice(f, "type", -1, (const char *[]){"ByteLevel", NULL});
}

static void add_frame_token(const struct json_fields *f, const json_t *item, struct id_list *side)
{
    const char *name = json_string_value(json_member(json_member(item, "SpecialToken"), "id"));
    const json_t *entry = name ? json_member(json_member(f->object, "special_tokens"), name) : NULL;
    const json_t *ids = json_member(entry, "ids");
    if (!json_is_array(ids))
        json_field_fail(f, "single", "has an item that special_tokens gives no ids for");
    for (size_t i = 0; i < json_array_size(ids); i++) {
        const json_t *id = json_array_get(ids, i);
        if (json_is_integer(id) && json_integer_value(id) >= 0 && json_integer_value(id) <= MAX_TOKEN_ID)
            id_list_add(side, (int32_t)json_integer_value(id));
        else
            json_field_fail(f, "special_tokens", "holds a faulty id for \"%.80s\"", name);
    }
}

static void read_post_processor(struct reading *r, const struct json_fields *f)
{
    /* Here ByteLevel only trims offsets, which cairn does not report. */
    if (json_field_choice(f, "type", -1, (const char *[]){"TemplateProcessing", "ByteLevel", NULL}) != 0)
        return;
    if (r->t->frame_before.count + r->t->frame_after.count > 0)
        json_field_fail(f, "type", "is a second TemplateProcessing, but cairn takes only one");
    const json_t *items = json_field_array(f, "single");
    size_t n_texts = 0;
    for (size_t i = 0; i < json_array_size(items); i++) {
        const json_t *item = json_array_get(items, i);
        if (json_member(item, "Sequence"))
            n_texts++;
        else
            add_frame_token(f, item, n_texts ? &r->t->frame_after : &r->t->frame_before);
    }
    if (n_texts != 1)
        json_field_fail(f, "single", "must hold the text exactly once");
}

struct stage {
    const char *key, *sequence_key;
    void (*read)(struct reading *r, const struct json_fields *f);
};

static void read_stage(struct reading *r, const struct stage *stage, const struct json_fields *f)
{
    if (!json_field_require(f, "type"))
        return;
    if (!json_is_text(json_member(f->object, "type"), "Sequence")) {
        stage->read(r, f);
        return;
    }
    const json_t *steps = json_field_array(f, stage->sequence_key);
    for (size_t i = 0; i < json_array_size(steps) && *f->ok; i++) {
        const struct json_fields step = json_field_item(f, stage->sequence_key, i);
        read_stage(r, stage, &step);
    }
}

void read_stages(struct tokenizer *t, const struct json_fields *file)
{
    static const struct stage stages[] = {
        {"pre_tokenizer", "pretokenizers", read_pre_tokenizer},
        {"normalizer", "normalizers", read_normalizer},
        {"post_processor", "processors", read_post_processor},
        {"decoder", "decoders", read_decoder},
    };
    struct reading reading = {.t = t};
    for (size_t i = 0; i < COUNT_OF(stages); i++) {
        const struct json_fields stage = json_field_object(file, stages[i].key);
        if (stage.object)
            read_stage(&reading, &stages[i], &stage);
    }
    if (!reading.byte_level)
        json_field_fail(file, "pre_tokenizer", "has no ByteLevel step, but cairn reads only byte-level BPE");
}
