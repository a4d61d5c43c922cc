/* The memory that a request may take, judged before it is taken. The figures follow the costliest bodies that
 * were measured, with Kimi's chat format and with SmolLM2's template. */
#pragma once

#include "protocol/protocol.h"

/* While the body is parsed, rendered and tokenised. Strings that look like files are presumed to be so. */
struct body_footprint {
    uint64_t size_bytes;
    uint64_t presumed_length; /* of those strings */
    bool counts_words;
};

/* The tokenizer may be NULL. */
struct body_footprint footprint_of_body(const char *json, size_t length, const struct tokenizer *t);
void footprint_add_json(struct body_footprint *f, const char *json, size_t length);

/* The same with what its files have come to, and with any wrong presumption put right. */
uint64_t footprint_with_files(const struct body_footprint *body, const struct file_usage *files);

/* The same for a body of this length that is all ordinary text. */
uint64_t footprint_of_text(uint64_t length);

/* While a decode server's order of this length is read; and its request from then on. */
struct body_footprint footprint_of_order(uint64_t length);
uint64_t footprint_of_request(const struct request *r);

/* While so many bytes of a reply are written and handed to the socket. */
uint64_t footprint_of_reply(uint64_t length);

/* Once the body is gone; and what each event adds. */
uint64_t footprint_of_exchange(const struct exchange *x);
uint64_t footprint_of_event(const struct exchange *x, const struct event *event);
