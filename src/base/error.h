/* Errors that reach a user. A function that can fail takes a `struct error *` last, and fills it
 * when it returns false or NULL. The message names the file or field at fault and what to do. */
#pragma once

#include <stdbool.h>

#define PRINTF_LIKE(format_at, first_at) __attribute__((format(printf, format_at, first_at)))

enum error_code {
    ERR_NONE,
    ERR_USAGE,       /* a flag or an option is wrong */
    ERR_INVALID,     /* a request or a prompt is wrong */
    ERR_NOT_FOUND,   /* a file or a model does not exist */
    ERR_CORRUPT,     /* a file is not what it should be */
    ERR_UNSUPPORTED, /* the input is sound, but cairn does not implement it */
    ERR_NO_ROOM,     /* memory or disk is too small */
    ERR_TOO_LONG,    /* a prompt does not fit the context */
    ERR_BUSY,        /* there is no room now, but there may be later */
    ERR_IO,          /* the system or the network failed */
    ERR_DEVICE,      /* an accelerator or its toolkit is missing, or has failed */
    ERR_NUMERIC,     /* the model computed NaN or infinity */
};

struct error {
    enum error_code code;
    char message[1024]; /* one line, without a final full stop */
};

/* Both return false, so that `return error_set(...)` ends a function that returns bool. */
bool error_set(struct error *err, enum error_code code, const char *format, ...) PRINTF_LIKE(3, 4);

/* Puts the formatted text and ": " before the message, to say where the failure happened. */
bool error_prefix(struct error *err, const char *format, ...) PRINTF_LIKE(2, 3);
