/* What a user is told of a model that does not fit in memory. */
#pragma once

#include "plan/budget.h"

/* What stays in memory, and what is read. */
void note_residency(const struct budget *b);

/* The speed that this disk allows. */
void note_disk(const struct budget *b, struct disk_facts disk);

/* The same for a common disk, before there are any weights to read. */
void note_outlook(const struct budget *b);
