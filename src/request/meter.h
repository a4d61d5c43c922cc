/* A body's length does not tell the memory that its files take: some are fetched, and a PDF's text is
 * compressed. Nor does it tell the stored history that it names, or the size of its reply. So whoever
 * bounds that memory is asked as it grows. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

/* Of one request, so far. */
struct file_usage {
    uint64_t encoded_bytes; /* of the body, which have proved to be files */
    uint64_t kept_bytes;    /* for as long as the request lives */
    uint64_t text_bytes;    /* to be tokenised, besides the body's own; a picture's token counts as one */
    uint64_t longest_text;  /* among those of the files */
    bool is_complete;       /* so the rest of the body is text */
};

/* `{0}` allows anything. */
struct meter {
    bool (*allows)(void *context, const struct file_usage *usage, struct error *err);
    /* JSON that is about to be read as if it were a part of the body. */
    bool (*allows_json)(void *context, const char *json, size_t length, struct error *err);
    /* A reply that is about to be written at once. */
    bool (*allows_reply)(void *context, uint64_t length, struct error *err);
    void *context;
};

static inline bool meter_allows(struct meter meter, const struct file_usage *usage, struct error *err)
{
    return !meter.allows || meter.allows(meter.context, usage, err);
}

static inline bool meter_allows_json(struct meter meter, const char *json, size_t length, struct error *err)
{
    return !meter.allows_json || meter.allows_json(meter.context, json, length, err);
}

static inline bool meter_allows_reply(struct meter meter, uint64_t length, struct error *err)
{
    return !meter.allows_reply || meter.allows_reply(meter.context, length, err);
}
