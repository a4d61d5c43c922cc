/* The flags of the commands that listen: where, for whom, and within what limits. */
#pragma once

#include "cli/model_flags.h"
#include "net/access.h"

enum { DAY_S = 86400 }; /* the longest time that such a command's flags take */

extern const struct flag listen_flags[];

/* Fails too if an earlier read of `f` has. The texts last as long as `f`. */
bool listen_flags_read(struct flag_fields *f, struct http_server_options *http, struct access *access,
                       double *drain_s);
