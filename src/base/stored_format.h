/* The versions of what cairn stores. docs/compatibility.md lists them. */
#pragma once

#include "base/json.h"

/* Fails with ERR_UNSUPPORTED if a later release wrote `what`. Call it before reading anything else, so that
 * such a file is not taken for a damaged one. */
bool stored_format_check(const char *what, int64_t version, int newest, struct error *err);

/* The same, for the version in a member. One that is absent or no number is left to the caller. */
bool stored_format_check_json(const char *what, const json_t *object, const char *key, int newest,
                              struct error *err);

/* json_read_object, and then that check, which alone fails with ERR_UNSUPPORTED. */
json_t *stored_format_read(const char *path, const char *key, int newest, struct error *err);

/* stored_format_check for a folder with the version in its file `format`. Without that file the version is 1.
 */
bool stored_format_check_folder(const char *folder, int newest, struct error *err);
