/* Reads a request's tools, tool choice and response format. */
#pragma once

#include "text/chat/conversation.h"
#include "text/reply_rules.h"

/* Leaves the syntax and the channels to the format. The caller frees `out->tools` after any outcome. */
bool rules_read(const struct conversation *c, struct reply_rules *out, struct error *err);
