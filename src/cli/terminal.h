/* The person at the other end of `cairn run`: their typed lines, their Ctrl-C, and the reply on their screen.
 */
#pragma once

#include "request/generation.h"

/* Reads one message, with editing and history. A line that ends in a backslash goes on to the next, and
 * Ctrl-C drops what was typed. Returns false at the end of input. */
bool terminal_read_message(struct buffer *message);

/* Content goes to standard output, and reasoning to standard error. */
struct reply_printer {
    bool silent;
    bool shows_ids;       /* for a model without a tokenizer */
    bool interruptible;   /* Ctrl-C ends the reply, and not the program */
    bool line_is_open[2]; /* for each channel */
};

void reply_printer_begin(struct reply_printer *printer);

/* An event_observer whose context is a printer. */
bool reply_printer_observe(void *context, const struct event *event);
void reply_printer_end(struct reply_printer *printer);
