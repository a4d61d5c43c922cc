/* Unicode as the reference tokenizers see it, whichever version the system's libraries know.
 *
 * The patterns of `tiktoken` and `tokenizers` follow Unicode 16, while the NFC of `tokenizers` stopped
 * at Unicode 9. One generated table of the *recent* characters, those added from 10 to 16, bridges both
 * gaps: the regex engine is shown an old character of the same class in place of each, and NFC passes
 * them by. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/buffer.h"

/* Text in which some bytes may be marked as written by someone who is not trusted. */
struct marked_text {
    const char *text;    /* valid UTF-8 */
    const char *foreign; /* 0 or 1 for each byte; NULL if none is foreign */
    size_t length;
};

struct marked_text marked_slice(struct marked_text whole, size_t start, size_t end);

bool unicode_is_space(int32_t c); /* the White_Space property */
bool unicode_is_word(int32_t c);  /* \w of Unicode's regular expressions */

/* Returns `text` with stand-ins for its recent characters, at the same offsets. That is `text` itself
 * if it has none, and otherwise a copy in `storage`, which starts empty. */
const char *unicode_with_stand_ins(const char *text, size_t length, struct buffer *storage);

/* Returns the NFC form, which lives in `text` and `foreign`. Both start empty. */
struct marked_text unicode_nfc(struct marked_text source, struct buffer *text, struct buffer *foreign);
