/* The texts and the picture of the built-in probes. */
#pragma once

#include "base/buffer.h"

extern const char material_prose[], material_scripts[], material_code[];

/* Adds at least `size_bytes` of a harbour's ledger. Every other line repeats one from anywhere before it, so
 * a trained model's odds for it rest on finding that line. */
void material_add_ledger(struct buffer *out, size_t size_bytes);

/* Adds the data URL of a PNG: three coloured shapes and a number, before a sky and a chequered floor. */
void material_add_picture_url(struct buffer *out);
