/* Messages and progress, on standard error, from any thread. Control characters in a message are made
 * visible, so a file name or a server's reply cannot drive the terminal or forge a line. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

/* A library is quiet unless asked: notes and progress are off until this turns them on. */
void log_set_verbose(bool verbose);

/* Turns them off for the calling thread alone, for good. */
void log_quieten_thread(void);

void log_note(const char *format, ...) PRINTF_LIKE(1, 2);
void log_warning(const char *format, ...) PRINTF_LIKE(1, 2);
void log_error(const char *format, ...) PRINTF_LIKE(1, 2);

enum progress_unit { PROGRESS_BYTES, PROGRESS_TOKENS };

/* One long job, owned by one thread. On a terminal its line is redrawn; elsewhere a line is added every
 * few seconds. A job that ends at once shows nothing. */
struct progress {
    const char *what;
    enum progress_unit unit;
    uint64_t total, done_at_start;
    double started_s, shown_s;
    bool visible;
};

struct progress progress_start(const char *what, enum progress_unit unit, uint64_t done, uint64_t total);
void progress_update(struct progress *p, uint64_t done);
void progress_end(struct progress *p); /* after success and failure alike */
