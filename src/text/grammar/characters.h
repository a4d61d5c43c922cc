/* Sets of code points, for patterns. A set is a rising list of edges, which begin and end its ranges by
 * turns.
 *
 * JSON Schema's patterns are ECMAScript's, but many validators run Python's, where \d, \w and \s take more.
 * So a class has two readings: the narrow one is what both take, and the wide one holds what either does. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/buffer.h"

void characters_add(struct id_list *set, int32_t first, int32_t last);
void characters_add_set(struct id_list *set, const struct id_list *other);
void characters_invert(struct id_list *set);

/* Adds the class of \d, \D, \w, \W, \s or \S, given its letter, or that of '.'. */
void characters_add_class(struct id_list *set, char letter, bool wide);

/* Adds a general category of Unicode, such as "L" or "Nd". False if there is none of that name. */
bool characters_add_category(struct id_list *set, const char *name, size_t length);
