#include "text/tokenizer/splitter.h"

#include <oniguruma.h>
#include <pthread.h>
#include <string.h>

#include "base/alloc.h"
#include "base/utf8.h"
#include "text/tokenizer/unicode.h"

enum { MAX_STEPS = 32 };                                    /* each is a level of recursion */
enum { SLICE_CHARACTERS = 400000, RUN_CHARACTERS = 25000 }; /* Moonshot's limits, which change the ids */

struct split_step {
    enum { STEP_PATTERN, STEP_PREFIX_SPACE, STEP_KIMI_SLICES } kind;
    OnigRegex regex;
    bool invert;
    enum split_behavior behavior;
};

static void add_step(struct splitter *s, struct split_step step)
{
    s->steps = xgrow(s->steps, &s->capacity, s->count + 1, sizeof *s->steps);
    s->steps[s->count++] = step;
}

static void start_oniguruma(void)
{
    onig_initialize((OnigEncoding[]){ONIG_ENCODING_UTF8}, 1);
}

bool splitter_add_pattern(struct splitter *s, struct split_pattern pattern, struct error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_oniguruma);
    if (s->count >= MAX_STEPS)
        return error_set(err, ERR_UNSUPPORTED, "cairn takes at most %d pre-tokenizers", MAX_STEPS);
    struct split_step step = {.kind = STEP_PATTERN, .invert = pattern.invert, .behavior = pattern.behavior};
    const OnigUChar *text = (const OnigUChar *)pattern.text;
    OnigErrorInfo where;
    const int status =
        onig_new(&step.regex, text, text + strlen(pattern.text), ONIG_OPTION_NONE, ONIG_ENCODING_UTF8,
                 pattern.literal ? ONIG_SYNTAX_ASIS : ONIG_SYNTAX_ONIGURUMA, &where);
    if (status != ONIG_NORMAL) {
        OnigUChar reason[ONIG_MAX_ERROR_MESSAGE_LEN];
        onig_error_code_to_str(reason, status, &where);
        return error_set(err, ERR_CORRUPT, "the pattern \"%.200s\" is faulty: %s", pattern.text, reason);
    }
    add_step(s, step);
    return true;
}

void splitter_add_prefix_space(struct splitter *s)
{
    add_step(s, (struct split_step){.kind = STEP_PREFIX_SPACE});
}

void splitter_add_kimi_slices(struct splitter *s)
{
    add_step(s, (struct split_step){.kind = STEP_KIMI_SLICES});
}

void splitter_free(struct splitter *s)
{
    for (size_t i = 0; i < s->count; i++)
        onig_free(s->steps[i].regex);
    free(s->steps);
}

struct run {
    const struct splitter *splitter;
    word_sink *sink;
    void *context;
    OnigRegion region;
    int failure; /* Oniguruma's code, or 0 */
};

static void split(struct run *run, size_t step, const char *text, size_t length);

/* A pattern cuts its text into spans that are matches or not. A span is held back until the next one
 * shows whether the two are one piece. */
struct spans {
    struct run *run;
    size_t step;
    const char *text;
    size_t start, end; /* of what is held back */
    bool was_match;
};

static bool spans_join(enum split_behavior behavior, bool first_is_match, bool second_is_match)
{
    if (first_is_match == second_is_match)
        return behavior == SPLIT_CONTIGUOUS;
    return behavior == (first_is_match ? SPLIT_MERGED_WITH_NEXT : SPLIT_MERGED_WITH_PREVIOUS);
}

static void spans_flush(struct spans *s)
{
    split(s->run, s->step + 1, s->text + s->start, s->end - s->start);
    s->start = s->end;
}

static void spans_add(struct spans *s, size_t end, bool matched)
{
    const struct split_step *step = &s->run->splitter->steps[s->step];
    const bool is_match = matched != step->invert;
    if (!spans_join(step->behavior, s->was_match, is_match))
        spans_flush(s);
    s->end = end;
    s->was_match = is_match;
    if (is_match && step->behavior == SPLIT_REMOVED)
        s->start = end;
}

static void split_by_pattern(struct run *run, size_t step, const char *text, size_t length)
{
    struct buffer storage = {0};
    const OnigUChar *shown = (const OnigUChar *)unicode_with_stand_ins(text, length, &storage);
    struct spans spans = {.run = run, .step = step, .text = text};
    bool any_match = false;
    for (size_t at = 0; at < length && !run->failure;) {
        const int found = onig_search(run->splitter->steps[step].regex, shown, shown + length, shown + at,
                                      shown + length, &run->region, ONIG_OPTION_NONE);
        if (found < 0) {
            run->failure = found == ONIG_MISMATCH ? 0 : found;
            break;
        }
        const size_t start = (size_t)found, end = (size_t)run->region.end[0];
        if (any_match && end == spans.end) { /* an empty match must not follow another match */
            utf8_next(text, length, &at);
            continue;
        }
        if (start > spans.end)
            spans_add(&spans, start, false);
        spans_add(&spans, end, true);
        any_match = true;
        at = end;
    }
    if (length > spans.end)
        spans_add(&spans, length, false);
    spans_flush(&spans);
    buffer_free(&storage);
}

static void split_with_prefix_space(struct run *run, size_t step, const char *text, size_t length)
{
    struct buffer spaced = {0};
    buffer_add(&spaced, " ", text[0] != ' ');
    buffer_add(&spaced, text, length);
    split(run, step + 1, spaced.data, spaced.length);
    buffer_free(&spaced);
}

static void split_into_slices(struct run *run, size_t step, const char *text, size_t length)
{
    size_t start = 0, run_characters = 0;
    bool in_space = false;
    for (size_t at = 0, index = 0; at < length; index++) {
        const size_t here = at;
        const int32_t c = utf8_next(text, length, &at);
        const bool is_space = unicode_is_space(c) || (c >= 0x1C && c <= 0x1F); /* Python's str.isspace */
        if (is_space != in_space)
            run_characters = 0;
        if (index % SLICE_CHARACTERS == 0 || run_characters == RUN_CHARACTERS) {
            split(run, step + 1, text + start, here - start);
            start = here;
            run_characters = 0;
        }
        in_space = is_space;
        run_characters++;
    }
    split(run, step + 1, text + start, length - start);
}

static void split(struct run *run, size_t step, const char *text, size_t length)
{
    if (length == 0 || run->failure)
        return;
    if (step == run->splitter->count)
        run->sink(run->context, text, length);
    else if (run->splitter->steps[step].kind == STEP_PATTERN)
        split_by_pattern(run, step, text, length);
    else if (run->splitter->steps[step].kind == STEP_PREFIX_SPACE)
        split_with_prefix_space(run, step, text, length);
    else
        split_into_slices(run, step, text, length);
}

bool splitter_run(const struct splitter *s, const char *text, size_t length, word_sink *sink, void *context,
                  struct error *err)
{
    struct run run = {.splitter = s, .sink = sink, .context = context};
    onig_region_init(&run.region);
    split(&run, 0, text, length);
    onig_region_free(&run.region, 0);
    if (!run.failure)
        return true;
    OnigUChar reason[ONIG_MAX_ERROR_MESSAGE_LEN];
    onig_error_code_to_str(reason, run.failure);
    return error_set(err, ERR_INVALID,
                     "the tokenizer's pattern gave up on this text (%s); shorten its longest run of letters "
                     "or spaces",
                     reason);
}
