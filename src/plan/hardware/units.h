/* The quantities of a hardware description, as people type and read them. */
#pragma once

#include "base/json.h"

enum quantity {
    QUANTITY_SIZE,      /* bytes: "64GiB", "141 GB" */
    QUANTITY_BANDWIDTH, /* bytes a second: "1.6 TB/s", "400 Gb/s" */
    QUANTITY_COMPUTE,   /* operations a second: "353.9 TFLOPS", "752 TOPS" */
    QUANTITY_TIME,      /* seconds: "0.5 us" */
};

/* The field is a text with a unit, or a number in the units above. One that no hardware could have fails, as
 * that is most often a unit left out. */
double quantity_field(const struct json_fields *f, const char *key, enum quantity kind, double fallback);

/* A size reads back exactly, and the others to six digits. The text lives until the end of the caller's
 * expression. */
struct quantity_text {
    char text[32];
};

struct quantity_text quantity_format(enum quantity kind, double value);
