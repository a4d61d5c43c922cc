#include "server/footprint.h"

#include <ctype.h>
#include <string.h>

#include "base/alloc.h"

enum {
    FIXED_BYTES = 128 << 10, /* a thread's stack, as far as it is touched, and small things */
    PER_BYTE = 2,            /* the body as it came, and in one piece */
    PER_TEXT_BYTE = 14,      /* copies of a string in the tree and the prompt, and its ids */
    PER_FILE_BYTE = 3,       /* copies of base64 in the tree and in a stored response */
    PER_ORDER_BYTE = 3,      /* an order in one piece, and its lists, which grow by doubling */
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

/* Where it ends, and its length without escapes, if those are all of ASCII. */
struct scanned {
    size_t end, n_characters, longest_word;
};

/* A word is a run of one class; an escape may stand for any. */
static struct scanned scan_string(const char *json, size_t length, size_t at)
{
    struct scanned s = {0};
    enum byte_class class = OTHER;
    for (size_t word = 0; at < length && json[at] != '"'; at++, s.n_characters++) {
        if (json[at] == '\\') {
            at += at + 1 < length && json[at + 1] == 'u' ? 5 : 1;
            word += 3;
        } else {
            const enum byte_class next = class_of((unsigned char)json[at]);
            word = next == class ? word + 1 : 1;
            class = next;
        }
        s.longest_word = MAX(s.longest_word, word);
    }
    s.end = MIN(at, length);
    return s;
}

static bool is_key_of_file(const char *key, size_t length)
{
    static const char *const keys[] = {"url", "image_url", "image", "data", "file_data"};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (strlen(keys[i]) == length && memcmp(keys[i], key, length) == 0)
            return true;
    return false;
}

void footprint_add_json(struct body_footprint *f, const char *json, size_t length)
{
    f->size_bytes += PER_BYTE * (uint64_t)length;
    size_t longest_word = 0;
    bool file_follows = false;
    for (size_t at = 0; at < length; at++) {
        const char c = json[at];
        f->size_bytes += c == ','   ? PER_ITEM
                         : c == ':' ? PER_KEY
                         : c == '[' ? PER_ARRAY
                         : c == '{' ? PER_OBJECT
                                    : 0;
        file_follows &= c != ',' && c != '{' && c != '[';
        if (c != '"')
            continue;
        const size_t start = at + 1;
        const struct scanned s = scan_string(json, length, start);
        at = s.end;
        f->size_bytes += (file_follows ? PER_FILE_BYTE : PER_TEXT_BYTE) * (uint64_t)(at - start);
        if (file_follows)
            f->presumed_length += s.n_characters;
        else
            longest_word = MAX(longest_word, s.longest_word);
        file_follows = is_key_of_file(json + start, at - start);
    }
    f->size_bytes += f->counts_words ? PER_WORD_BYTE * (uint64_t)longest_word : 0;
}

struct body_footprint footprint_of_body(const char *json, size_t length, const struct tokenizer *t)
{
    struct body_footprint f = {.size_bytes = FIXED_BYTES, .counts_words = t && !tokenizer_cuts_long_words(t)};
    footprint_add_json(&f, json, length);
    return f;
}

uint64_t footprint_with_files(const struct body_footprint *body, const struct file_usage *files)
{
    const uint64_t mistaken = files->is_complete && body->presumed_length > files->encoded_bytes
                                  ? body->presumed_length - files->encoded_bytes
                                  : 0;
    const uint64_t longest_word = MAX(mistaken, files->longest_text);
    return body->size_bytes + files->kept_bytes + PER_TEXT_BYTE * (files->text_bytes + mistaken) +
           (body->counts_words ? PER_WORD_BYTE * longest_word : 0);
}

uint64_t footprint_of_text(uint64_t length)
{
    return FIXED_BYTES + (PER_BYTE + PER_TEXT_BYTE) * length;
}

struct body_footprint footprint_of_order(uint64_t length)
{
    return (struct body_footprint){.size_bytes = FIXED_BYTES + PER_ORDER_BYTE * length};
}

uint64_t footprint_of_request(const struct request *r)
{
    return FIXED_BYTES + request_bytes(r);
}

uint64_t footprint_of_reply(uint64_t length)
{
    return PER_REPLY_BYTE * length;
}

uint64_t footprint_of_exchange(const struct exchange *x)
{
    uint64_t total = FIXED_BYTES + x->kept_bytes + footprint_of_reply(x->echo_length);
    const int n_seats = x->service->budget.step.n_sequences * x->service->budget.layout.dp;
    /* Each running choice has a copy of the ids. The pages' records cover only one, as the pages are shared.
     */
    for (const struct request *r = x->requests; r < x->requests + x->n_requests; r++)
        total += request_bytes(r) + MIN(r->n_choices, n_seats) * r->prompt.count * sizeof(int32_t);
    return total;
}

uint64_t footprint_of_event(const struct exchange *x, const struct event *event)
{
    if (event->kind != EVENT_TOKEN)
        return footprint_of_reply(event->length);
    /* Even a stream sends the prompt's in one piece. */
    const bool keeps_logprobs = event->token.in_prompt || (!x->streamed && x->requests[0].wants_logprobs);
    return sizeof(int32_t) + (keeps_logprobs ? PER_LOGPROB * (uint64_t)(1 + event->token.n_top) : 0);
}
