/* A vision tower and its projector: from a picture's patches to rows of the text model's input. */
#pragma once

enum vision_family { VISION_KIMI, VISION_IDEFICS3 };

struct vision {
    enum vision_family family;
    int patch_side; /* in pixels */
    int merge_side; /* in patches: a square of them makes one token */
    int pad_id;     /* stands in a prompt for each of those tokens */
};
