/* The sizes that a picture passes through on its way to views. */
#pragma once

#include "image/layout.h"
#include "image/pixels.h"

struct sizes {
    struct size scaled; /* in the picture's own proportions */
    struct size final;  /* Idefics3 then stretches it to whole tiles */
    struct size view;   /* with Kimi's padding */
    int tile_rows, tile_columns;
};

struct sizes sizes_for(const struct image_settings *s, struct size picture);
