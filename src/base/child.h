/* Runs another program within limits, for work on bytes that nobody vouches for. Any thread may do so.
 *
 * The program is found on PATH, and no shell is involved. It gets three descriptors, and of the environment
 * only what finds its libraries and fonts. It cannot write to a file or dump core, and it dies with us.
 * This bounds what a program can use up. It is not a sandbox: the program runs as our user. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

/* The name under which a child finds its input as a file, in which it can seek. */
#define CHILD_INPUT_PATH "/proc/self/fd/0"

struct child {
    const char *const *arguments; /* the program's name first, and NULL last */
    const void *input;            /* copied to a file in memory while the child runs */
    size_t input_bytes;
    uint64_t memory_bytes; /* that it may allocate */
    double timeout_s;
    const atomic_bool *is_abandoned; /* may be NULL; any thread sets it to have the child killed */
    /* Gets the standard output piece by piece. Returning false, with an error, kills the child. */
    bool (*on_output)(void *context, const char *bytes, size_t length, struct error *err);
    void *context;
};

struct child_end {
    int status;           /* what it exited with, or 0 after a signal */
    int signal;           /* that ended it, or 0 */
    char complaints[512]; /* the end of its standard error; all but line feeds is printable ASCII */
};

/* True if the child ended by itself, however badly. Otherwise the error is on_output's, or ERR_NOT_FOUND if
 * there is no such program, ERR_TOO_LONG if the time ran out, or ERR_IO. Nothing of the child is left. */
bool child_run(const struct child *child, struct child_end *end, struct error *err);

/* For any child, before its exec; they make only system calls. The first gives it three standard streams and
 * closes all else. The second takes our handlers and our mask away. */
bool child_keep_streams(const int *streams);
bool child_reset_signals(void);

/* Closes every descriptor but the standard streams. */
void child_close_others(void);
