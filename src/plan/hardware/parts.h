/* What the files behind hardware.h share. */
#pragma once

#include "plan/hardware/hardware.h"

/* Reads a description, whose fields replace those of `base`, which is optional. The caller has dealt with the
 * field "base" itself. `name` stands in for a missing "name". */
bool hardware_read(const json_t *object, const struct hardware *base, const char *name, struct hardware *out,
                   struct error *err);

/* Case does not matter, "_" is "-", and "ascend-" may be left out. */
bool hardware_find_builtin(const char *name, struct hardware *out);

/* For a name that is no built-in's: the nearest and all that there are, as the end of a sentence. */
void hardware_suggest(struct buffer *out, const char *name);

/* A host with a CPU's efficiencies and the assumed network, and no figures yet. */
struct hardware hardware_blank_cpu(void);

/* Copies as much as fits, as one line of valid UTF-8. */
void hardware_copy_text(char *to, size_t size_bytes, const char *text);

/* Fills `disk_bytes_per_s` and `disk_note`. The folder need not exist yet. */
void hardware_measure_disk(const char *folder, struct hardware *h);
