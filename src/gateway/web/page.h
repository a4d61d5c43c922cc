/* The status page: the files of this folder and a few of the chat page's, built into the program.
 *
 * They hold no secret, and need no token. All that the page shows comes from /admin/status, which does. */
#pragma once

#include "gateway/part.h"

extern const struct gateway_part page_part;
