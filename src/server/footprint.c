#include "server/footprint.h"

#include <ctype.h>

#include "base/alloc.h"

enum {
    FIXED_BYTES = 128 << 10, /* a thread's stack, as far as it is touched, and small things */
    PER_BYTE = 2,            /* the body as it came, and in one piece */
    PER_TEXT_BYTE = 14,      /* copies of a string in the tree and the prompt, and its ids */
    PER_WORD_BYTE = 36,      /* BPE's lists, for the longest word */
    /* In the tree, in a protocol's translation of it, and as a template's values. */
    PER_ITEM = 96,
    PER_KEY = 448,
    PER_ARRAY = 320,
    PER_OBJECT = 2304,
    /* In a reply. */
    PER_REPLY_BYTE = 4,
    PER_LOGPROB = 256,
};

enum byte_class { LETTER, DIGIT, SPACE, OTHER };

static enum byte_class class_of(unsigned char c)
{
    return c >= 0x80 || isalpha(c) ? LETTER : isdigit(c) ? DIGIT : c == ' ' ? SPACE : OTHER;
}

/* Returns where the string ends. A word is a run of one class; an escape may stand for any. */
static size_t scan_string(const char *json, size_t length, size_t at, size_t *longest_word)
{
    enum byte_class class = OTHER;
    for (size_t word = 0; at < length && json[at] != '"'; at++) {
        if (json[at] == '\\') {
            at += at + 1 < length && json[at + 1] == 'u' ? 5 : 1;
            word += 3;
        } else {
            const enum byte_class next = class_of((unsigned char)json[at]);
            word = next == class ? word + 1 : 1;
            class = next;
        }
        *longest_word = MAX(*longest_word, word);
    }
    return MIN(at, length);
}

uint64_t footprint_of_body(const char *json, size_t length, const struct tokenizer *t)
{
    uint64_t total = FIXED_BYTES + PER_BYTE * (uint64_t)length;
    size_t longest_word = 0;
    for (size_t at = 0; at < length; at++) {
        const char c = json[at];
        total += c == ',' ? PER_ITEM : c == ':' ? PER_KEY : c == '[' ? PER_ARRAY : c == '{' ? PER_OBJECT : 0;
        if (c == '"') {
            const size_t start = at + 1;
            at = scan_string(json, length, start, &longest_word);
            total += PER_TEXT_BYTE * (uint64_t)(at - start);
        }
    }
    return total + (t && !tokenizer_cuts_long_words(t) ? PER_WORD_BYTE * (uint64_t)longest_word : 0);
}

uint64_t footprint_of_text(uint64_t length)
{
    return FIXED_BYTES + (PER_BYTE + PER_TEXT_BYTE) * length;
}

uint64_t footprint_of_exchange(const struct exchange *x)
{
    uint64_t total = FIXED_BYTES;
    for (size_t i = 0; i < x->n_requests; i++)
        total += x->requests[i].prompt.capacity * sizeof(int32_t);
    return total;
}

uint64_t footprint_of_event(const struct exchange *x, const struct event *event)
{
    if (event->kind != EVENT_TOKEN)
        return PER_REPLY_BYTE * event->length;
    /* Even a stream sends the prompt's in one piece. */
    const bool keeps_logprobs = event->token.in_prompt || (!x->streamed && x->requests[0].wants_logprobs);
    return sizeof(int32_t) + (keeps_logprobs ? PER_LOGPROB * (uint64_t)(1 + event->token.n_top) : 0);
}
