#include "text/constraint.h"

#include <math.h>

#include "base/alloc.h"
#include "text/chat/xtml.h"
#include "text/grammar/replies.h"
#include "text/grammar/token_index.h"

enum { N_MASKS = 64 }; /* 1.3 MB for Kimi's vocabulary */

/* A model is lost once its first choice has been forbidden so many times without a run of allowed ones. A
 * model that can write the format has such runs all the time. A lost one would wander in a string until its
 * tokens run out, so the tokens that close something get a bonus on their logits. Nothing becomes impossible.
 */
enum { MISSES_WHEN_LOST = 12, HITS_WHEN_FOUND = 5 };
static const float first_bonus = 4, bonus_per_miss = 0.05F, most_bonus = 10;

struct constraint {
    const struct token_index *index;
    struct grammar grammar;
    int root;
    int32_t close_mark; /* Kimi's, or -1 */
    struct cached_mask {
        uint64_t digest, last_use;
        uint64_t *bits;
    } masks[N_MASKS];
    uint64_t n_uses;
};

struct constraint_cursor {
    struct constraint *constraint;
    struct matcher matcher;
    int n_misses, n_hits;
};

static bool forbids_nothing(const struct reply_rules *rules)
{
    const bool could_call =
        rules->n_tools > 0 || (rules->choice == TOOLS_NONE && rules->syntax == CALLS_KIMI);
    return !rules->json_content && !could_call && rules->choice != TOOLS_REQUIRED;
}

bool constraint_new(struct constraint **out, const struct token_index *index, const struct reply_rules *rules,
                    struct error *err)
{
    *out = NULL;
    if (forbids_nothing(rules))
        return true;
    struct constraint *c = xcalloc(1, sizeof *c);
    struct xtml_marks marks;
    c->index = index;
    c->close_mark =
        rules->syntax == CALLS_KIMI && xtml_find_marks(index->tokenizer, &marks) ? marks.close : -1;
    grammar_init(&c->grammar);
    c->root = reply_grammar(&c->grammar, index->tokenizer, rules, err);
    if (c->root == RULE_NEVER) {
        constraint_free(c);
        return false;
    }
    *out = c;
    return true;
}

void constraint_free(struct constraint *c)
{
    if (!c)
        return;
    grammar_free(&c->grammar);
    for (int i = 0; i < N_MASKS; i++)
        free(c->masks[i].bits);
    free(c);
}

uint64_t constraint_bytes(const struct constraint *c)
{
    return c ? sizeof *c + grammar_bytes(&c->grammar) + N_MASKS * sizeof(uint64_t) * c->index->n_words : 0;
}

struct constraint_cursor *constraint_cursor_new(struct constraint *c)
{
    struct constraint_cursor *cursor = xcalloc(1, sizeof *cursor);
    cursor->constraint = c;
    matcher_init(&cursor->matcher, &c->grammar, c->root);
    return cursor;
}

void constraint_cursor_free(struct constraint_cursor *cursor)
{
    if (!cursor)
        return;
    matcher_free(&cursor->matcher);
    free(cursor);
}

/* From the cache, or else in place of the mask that was used longest ago. */
static const uint64_t *find_mask(struct constraint *c, struct matcher *m)
{
    const uint64_t digest = matcher_digest(m, c->index->max_token_bytes);
    struct cached_mask *found = NULL, *oldest = c->masks;
    for (struct cached_mask *mask = c->masks; mask < c->masks + N_MASKS; mask++) {
        found = mask->bits && mask->digest == digest ? mask : found;
        oldest = mask->last_use < oldest->last_use ? mask : oldest;
    }
    if (!found) {
        found = oldest;
        found->digest = digest;
        found->bits = found->bits ? found->bits : xcalloc(c->index->n_words, sizeof *found->bits);
        token_index_find(c->index, m, found->bits);
    }
    found->last_use = ++c->n_uses;
    return found->bits;
}

/* Outside strings most words of a mask are all zeros. This loop has no branch, so that compilers vectorise
 * it. */
static void forbid_word(float *restrict logits, float *restrict highest)
{
    for (int i = 0; i < 64; i++) {
        highest[i] = MAX(logits[i], highest[i]);
        logits[i] = -INFINITY;
    }
}

/* Returns the highest logit that it forbade. */
static float apply_mask(const uint64_t *mask, float *logits, int n)
{
    float highest = -INFINITY, lanes[64];
    for (int i = 0; i < 64; i++)
        lanes[i] = -INFINITY;
    for (int first = 0; first < n; first += 64) {
        uint64_t rest = ~mask[first / 64] & (n - first < 64 ? ((uint64_t)1 << (n - first)) - 1 : UINT64_MAX);
        if (rest == UINT64_MAX) {
            forbid_word(logits + first, lanes);
            continue;
        }
        for (; rest; rest &= rest - 1) {
            float *logit = &logits[first + __builtin_ctzll(rest)];
            highest = MAX(*logit, highest);
            *logit = -INFINITY;
        }
    }
    for (int i = 0; i < 64; i++)
        highest = MAX(lanes[i], highest);
    return highest;
}

static bool any_reaches(const uint64_t *mask, const float *logits, int n, float level)
{
    for (int first = 0; first < n; first += 64)
        for (uint64_t rest = mask[first / 64]; rest; rest &= rest - 1)
            if (logits[first + __builtin_ctzll(rest)] >= level)
                return true;
    return false;
}

static void favour_closing(const struct constraint_cursor *cursor, float *logits)
{
    const struct constraint *c = cursor->constraint;
    const float bonus =
        MIN(first_bonus + bonus_per_miss * (float)(cursor->n_misses - MISSES_WHEN_LOST), most_bonus);
    uint8_t bytes[2];
    const int n_bytes = matcher_ways_out(&cursor->matcher, bytes);
    for (int i = 0; i < n_bytes; i++)
        if (c->index->byte_ids[bytes[i]] >= 0)
            logits[c->index->byte_ids[bytes[i]]] += bonus;
    if (c->close_mark >= 0 && c->close_mark < c->index->vocab_size)
        logits[c->close_mark] += bonus;
}

void constraint_forbid(struct constraint_cursor *cursor, float *logits)
{
    const int n = cursor->constraint->index->vocab_size;
    const uint64_t *mask = find_mask(cursor->constraint, &cursor->matcher);
    const bool is_hit = any_reaches(mask, logits, n, apply_mask(mask, logits, n));
    cursor->n_hits = is_hit ? cursor->n_hits + 1 : 0;
    cursor->n_misses = cursor->n_hits >= HITS_WHEN_FOUND ? 0 : cursor->n_misses + !is_hit;
    if (cursor->n_misses >= MISSES_WHEN_LOST)
        favour_closing(cursor, logits);
}

void constraint_accept(struct constraint_cursor *cursor, int32_t id)
{
    const struct token_index *index = cursor->constraint->index;
    if (token_index_is_end(index, id)) /* a caller that ignores it goes on from the same place */
        return;
    if (tokenizer_is_control(index->tokenizer, id)) {
        matcher_accept(&cursor->matcher, CONTROL_SYMBOLS + id);
        return;
    }
    size_t length;
    const char *bytes = tokenizer_bytes(index->tokenizer, id, &length);
    for (size_t i = 0; i < length; i++)
        matcher_accept(&cursor->matcher, (uint8_t)bytes[i]);
}
