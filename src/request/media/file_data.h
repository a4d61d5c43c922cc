/* The bytes of a file, as a client gives them: a data URL, bare base64, or a web address. */
#pragma once

#include "request/service.h"

struct file_data {
    struct buffer bytes; /* the caller frees them */
    char type[64];       /* the MIME type that is claimed, or empty; a data URL replaces it */
};

/* `out` starts without bytes. An empty file is an error. */
bool file_data_read(struct file_data *out, const struct service *s, const json_t *string,
                    struct fetch_tally *tally, struct error *err);
