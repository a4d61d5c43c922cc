/* A body's length does not tell the memory that its files take: some are fetched, and a PDF's text is
 * compressed. So whoever bounds that memory is asked as it grows. */
#pragma once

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
    void *context;
};

static inline bool meter_allows(struct meter meter, const struct file_usage *usage, struct error *err)
{
    return !meter.allows || meter.allows(meter.context, usage, err);
}
