/* The shell command that starts a planned layout. */
#pragma once

#include "base/buffer.h"
#include "plan/planner/planner.h"

/* The planner must be divided as the verdict is. The caller frees the result. */
char *starting_command(const struct planner *p, const struct verdict *v);

/* Adds the word, quoted if a shell would take it apart. */
void add_shell_word(struct buffer *out, const char *word);
