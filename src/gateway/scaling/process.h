/* A command that runs in a session of its own, and outlives the gateway. Its output goes to files, since a
 * pipe would break at a restart. Nothing here waits for it. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"

/* `{0}` is one that has ended. The first group can be stored, and is good until the machine boots again. */
struct process {
    pid_t session;       /* which is the first process's id; 0 once nothing of it is left */
    int64_t start_ticks; /* of that process: with this, an id that is used again is not taken for it */
    char mark[33];       /* unless empty, descendants are also known by this in their environment */

    bool has_exited;       /* the first process */
    int status;            /* as a shell gives it; 0 if it was not our child */
    bool has_lost_session; /* its number may be a stranger's by now */
    pid_t eldest, asked;
    int64_t eldest_ticks;
};

struct process_options {
    char *const *arguments;             /* the program, which is looked for on PATH, first; NULL last */
    const char *output_path, *log_path; /* the first is emptied, and the second added to */
    bool follows_daemons;               /* those that leave the session still count as part of it */
    /* Unless NULL, is called once `p` is filled in. The program runs only if this succeeds, so it cannot be
     * lost in a crash. */
    bool (*remember)(void *context, struct error *err);
    void *context;
};

/* A program that cannot be run says so in the log, and exits with 127. */
bool process_start(struct process *p, const struct process_options *options, struct error *err);

/* Takes over one that was stored. If its first process ended while nobody watched, only the mark is trusted.
 */
void process_adopt(struct process *p);

/* Brings `p` up to date, and returns whether any process of it lives. */
bool process_lives(struct process *p);

/* Sends SIGTERM to its eldest process, but only once to each: a second would cut a server's drain short. */
void process_ask_to_end(struct process *p);
void process_kill(struct process *p); /* all of it */

struct boot_id {
    char text[40];
};

struct boot_id process_boot_id(void);
