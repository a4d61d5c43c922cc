/* Files that a user shows to the model. They wait as an array of parts, until there is a message to join. */
#pragma once

#include "cli/command.h"

/* Each --image and --file, in the order given. */
bool attach_by_flags(json_t *parts, const struct arguments *args, struct error *err);

/* A chat's line "/image PATH" or "/file PATH". */
bool attach_is_command(const char *line);
bool attach_by_command(json_t *parts, const char *line, struct error *err);

/* Moves the parts to the start of a message whose content is a string. */
void attach_to_message(json_t *parts, json_t *message);

/* Takes the path of a part, which the user never saw, from before its file's name. Returns false. */
bool attach_blame(struct error *err);
