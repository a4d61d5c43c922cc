/* Reading a text that goes to the model. The path "-" is standard input. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* Every character counts, so CRLF is kept, with a warning. */
bool input_read_exact(const char *path, struct buffer *text, struct error *err);

/* As if it had been typed: CRLF becomes LF, and the last line ends are dropped. */
bool input_read_message(const char *path, struct buffer *text, struct error *err);
