/* Other processes, as /proc shows them; and this module's threads. */
#pragma once

#include <pthread.h>
#include <sys/types.h>

#include "base/error.h"

/* `state` is the letter that ps shows. */
void for_each_child(pid_t parent, void (*visit)(void *context, pid_t pid, char state), void *context);

/* The rank of a stopped process that has the same parent as this one, or -1. */
int stopped_sibling_rank(void);

/* The thread takes no signals: they belong to the program. */
bool start_thread(pthread_t *thread, void *(*run)(void *context), void *context, struct error *err);

/* Returns whether the thread ended in time, in which case it has been joined. */
bool join_thread_within(pthread_t thread, double timeout_s);
