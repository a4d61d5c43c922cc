/* Supplies running sequences with their pictures' features, just ahead of their prefill. A sequence holds
 * only the next few, so any number of pictures takes bounded memory, and those in a cached prefix are never
 * touched. */
#pragma once

#include "engine/scheduler.h"

/* Lets go of the pictures that are behind, and holds those ahead. Fails sequences whose picture has failed.
 */
void supply_pictures(struct scheduler *s);

/* The rows that can be computed before one needs a picture that is not ready. */
int supply_ready_rows(const struct sequence *q);

/* Whether a picture that it holds is not ready. That ends without any step of its own. */
bool supply_is_encoding(const struct sequence *q);

/* Points the sequence's rows of a step, which are its last, at their features. */
void supply_features(const struct sequence *q, int n_rows, struct step *step);

void supply_release(struct scheduler *s, struct sequence *q);
