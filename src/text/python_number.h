/* Numbers as Python writes them. Models were trained on prompts that Python made, digit for digit. */
#pragma once

#include "base/buffer.h"

/* Adds repr(value): the fewest digits that read back as `value`, as in 0.1, 100.0, 1e-05, 1e+16 and inf. */
void python_add_float(struct buffer *out, double value);
