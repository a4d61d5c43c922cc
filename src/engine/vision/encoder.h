/* Spends a step's allowance of time on the gallery's pictures, in passes of the tower.
 *
 * A pass takes tiles from all the pictures that are at one stage. The oldest picture and the one nearest its
 * end take turns to choose that stage, so a small picture does not wait for a large one, nor a large one for
 * ever. */
#pragma once

#include "engine/team/team.h"
#include "engine/vision/gallery.h"

struct encoder {
    const struct vision *vision;
    struct team *team;
    int group; /* whose tower it uses */
    struct pass *pass;
    double flops_per_s[STAGE_PROJECT + 1]; /* of recent passes, for each kind of stage */
    uint64_t total_passes, total_pictures;
};

void encoder_init(struct encoder *e, const struct vision *v, const struct budget *budget, struct team *team,
                  int group);
void encoder_free(struct encoder *e);

/* Returns whether anything happened. */
bool encoder_work(struct encoder *e, struct gallery *g, double allowance_s);
