/* path_write_text on a thread of its own, for an event loop that must not wait for the disk. To keep the
 * writes of one file in order, finish each before the next. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

struct background_write;

/* Copies both texts. If no thread can be had, it writes before it returns. */
struct background_write *background_write_start(const char *path, const char *text);

bool background_write_has_ended(const struct background_write *w);

/* Waits for the end, frees `w`, and returns what path_write_text did. */
bool background_write_finish(struct background_write *w, struct error *err);
