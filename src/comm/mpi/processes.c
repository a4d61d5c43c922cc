#include "comm/mpi/processes.h"

#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"

static FILE *open_about(pid_t pid, const char *name)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    return fopen(path, "re");
}

void for_each_child(pid_t parent, void (*visit)(void *context, pid_t pid, char state), void *context)
{
    DIR *all = opendir("/proc");
    for (const struct dirent *entry; all && (entry = readdir(all));) {
        const pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        FILE *file = pid > 0 ? open_about(pid, "stat") : NULL;
        if (!file)
            continue;
        char text[128]; /* PID (NAME) STATE PARENT ..., where the name may hold anything */
        text[fread(text, 1, sizeof text - 1, file)] = '\0';
        fclose(file);
        const char *rest = strrchr(text, ')');
        if (rest && strlen(rest) > 4 && strtol(rest + 4, NULL, 10) == parent)
            visit(context, pid, rest[2]);
    }
    if (all)
        closedir(all);
}

static void note_if_stopped(void *context, pid_t pid, char state)
{
    static const char KEY[] = "PMIX_RANK=";
    FILE *file = state == 'T' || state == 't' ? open_about(pid, "environ") : NULL;
    if (!file)
        return;
    char *variable = NULL;
    for (size_t capacity = 0; getdelim(&variable, &capacity, '\0', file) > 0;)
        if (strncmp(variable, KEY, strlen(KEY)) == 0)
            *(int *)context = (int)strtol(variable + strlen(KEY), NULL, 10);
    free(variable);
    fclose(file);
}

int stopped_sibling_rank(void)
{
    int rank = -1;
    for_each_child(getppid(), note_if_stopped, &rank);
    return rank;
}

bool start_thread(pthread_t *thread, void *(*run)(void *context), void *context, struct error *err)
{
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL}; /* whose handlers print the stack */
    sigset_t blocked, before;
    sigfillset(&blocked);
    for (size_t i = 0; i < COUNT_OF(faults); i++)
        sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    const int failure = pthread_create(thread, NULL, run, context);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return !failure || error_set(err, ERR_IO, "cannot start a thread: %s", strerror(failure));
}

bool join_thread_within(pthread_t thread, double timeout_s)
{
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    const long long ns = until.tv_nsec + (long long)(timeout_s * 1e9);
    until.tv_sec += ns / 1000000000;
    until.tv_nsec = ns % 1000000000;
    return pthread_timedjoin_np(thread, NULL, &until) == 0;
}
