#include "gateway/scaling/process.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/child.h"
#include "base/file.h"
#include "base/path.h"

#define MARK_VARIABLE "CAIRN_LAUNCH="
#define TOKEN_VARIABLE "CAIRN_ADMIN_TOKEN="

enum { CANNOT_EXEC = 127, SIGNALLED = 128 };

struct sighting {
    pid_t session;
    int64_t start_ticks;
    bool lives;
};

static void read_start(const char *path, char *text, size_t size_bytes)
{
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    const ssize_t n = fd < 0 ? 0 : read(fd, text, size_bytes - 1);
    if (fd >= 0)
        close(fd);
    text[MAX(n, 0)] = '\0';
}

static bool sight(pid_t pid, struct sighting *s)
{
    enum { STATE = 3, SESSION = 6, THREADS = 20, START = 22 }; /* fields, as proc(5) numbers them */
    char path[40], text[1024];
    snprintf(path, sizeof path, "/proc/%d/stat", (int)pid);
    read_start(path, text, sizeof text);
    char *rest = strrchr(text, ')'), *fields[START + 1] = {0};
    for (int i = STATE - 1; i <= START && rest; i++)
        fields[i] = strsep(&rest, " ");
    if (!fields[START])
        return false;
    /* A zombie whose other threads are still ending has not yet given its memory or its devices back. */
    *s = (struct sighting){(pid_t)strtol(fields[SESSION], NULL, 10), strtoll(fields[START], NULL, 10),
                           !strchr("ZX", *fields[STATE]) || strtol(fields[THREADS], NULL, 10) > 1};
    return true;
}

static bool still_lives(pid_t pid, int64_t start_ticks)
{
    struct sighting s;
    return sight(pid, &s) && s.start_ticks == start_ticks && s.lives;
}

static bool bears_mark(pid_t pid, const char *mark)
{
    char path[40], entry[64];
    snprintf(path, sizeof path, "/proc/%d/environ", (int)pid);
    const int length = snprintf(entry, sizeof entry, MARK_VARIABLE "%s", mark);
    struct buffer environment = {0};
    struct error ignored;
    const bool bears = file_read(path, &environment, &ignored) &&
                       memmem(buffer_text(&environment), environment.length, entry, (size_t)length);
    buffer_free(&environment);
    return bears;
}

/* Finds the eldest of its living processes, and sends each of them the signal, unless that is 0. */
static void survey(struct process *p, int signal)
{
    struct sighting s;
    const bool is_reused = p->has_lost_session || (sight(p->session, &s) && s.start_ticks != p->start_ticks);
    DIR *all = opendir("/proc");
    if (!all)
        return;
    p->eldest = 0;
    for (const struct dirent *entry; (entry = readdir(all));) {
        const pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        if (pid <= 1 || pid == getpid() || !sight(pid, &s) || !s.lives || s.start_ticks < p->start_ticks ||
            !((s.session == p->session && !is_reused) || (*p->mark && bears_mark(pid, p->mark))))
            continue;
        if (signal)
            kill(pid, signal);
        if (!p->eldest || s.start_ticks < p->eldest_ticks) {
            p->eldest = pid;
            p->eldest_ticks = s.start_ticks;
        }
    }
    closedir(all);
}

void process_adopt(struct process *p)
{
    struct sighting s;
    p->has_exited = p->has_lost_session = !sight(p->session, &s) || s.start_ticks != p->start_ticks;
}

bool process_lives(struct process *p)
{
    if (!p->session)
        return false;
    if (!p->has_exited) {
        int status = 0;
        const pid_t found = waitpid(p->session, &status, WNOHANG);
        if (found == 0 || (found < 0 && still_lives(p->session, p->start_ticks)))
            return true;
        p->has_exited = true;
        p->status = WIFSIGNALED(status) ? SIGNALLED + WTERMSIG(status) : WEXITSTATUS(status);
    }
    if (!p->eldest || !still_lives(p->eldest, p->eldest_ticks))
        survey(p, 0);
    if (!p->eldest)
        p->session = 0;
    return p->session != 0;
}

void process_ask_to_end(struct process *p)
{
    if (!process_lives(p))
        return;
    const pid_t eldest = p->has_exited ? p->eldest : p->session;
    if (eldest != p->asked)
        kill(p->asked = eldest, SIGTERM);
}

void process_kill(struct process *p)
{
    if (process_lives(p))
        survey(p, SIGKILL);
}

/* Ours, without the admin token. `mark` may be NULL. */
static char **environment_with(char *mark)
{
    size_t count = 0, n = 0;
    while (environ && environ[count])
        count++;
    char **variables = xcalloc(count + 2, sizeof *variables);
    for (size_t i = 0; i < count; i++)
        if (strncmp(environ[i], TOKEN_VARIABLE, strlen(TOKEN_VARIABLE)) != 0 &&
            strncmp(environ[i], MARK_VARIABLE, strlen(MARK_VARIABLE)) != 0)
            variables[n++] = environ[i];
    variables[n] = mark;
    return variables;
}

static void complain(const char *text)
{
    if (write(STDERR_FILENO, text, strlen(text)) < 0)
        _exit(CANNOT_EXEC);
}

/* After a fork among threads: system calls and nothing else. A byte on standard input says to go on. */
static _Noreturn void become_command(char *const *arguments, char *const *variables, const int *streams)
{
    char go;
    if (setsid() < 0 || !child_keep_streams(streams) || !child_reset_signals() ||
        read(STDIN_FILENO, &go, 1) != 1)
        _exit(CANNOT_EXEC);
    execvpe(arguments[0], arguments, variables);
    const char *cause =
        errno == ENOENT ? ": there is no such program\n" : ": it is not a program that this user may run\n";
    complain("cannot run ");
    complain(arguments[0]);
    complain(cause);
    _exit(CANNOT_EXEC);
}

static bool fork_command(struct process *p, const struct process_options *o, const int *streams,
                         struct error *err)
{
    uint64_t nonce[2] = {0};
    if (o->follows_daemons && getentropy(nonce, sizeof nonce) == 0)
        snprintf(p->mark, sizeof p->mark, "%016llx%016llx", (unsigned long long)nonce[0],
                 (unsigned long long)nonce[1]);
    char *mark = *p->mark ? xasprintf(MARK_VARIABLE "%s", p->mark) : NULL;
    char **variables = environment_with(mark);
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const pid_t pid = fork();
    if (pid == 0)
        become_command(o->arguments, variables, streams);
    const int failure = errno;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    free(variables);
    free(mark);
    if (pid < 0)
        return error_set(err, ERR_IO, "cannot start %s: %s", o->arguments[0], strerror(failure));
    p->session = pid;
    struct sighting s = {0};
    const bool is_seen = sight(pid, &s);
    p->start_ticks = s.start_ticks;
    return is_seen || error_set(err, ERR_IO, "cannot watch %s: /proc is not mounted", o->arguments[0]);
}

static bool open_file(int *fd, const char *path, int flags, struct error *err)
{
    *fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | flags, 0600);
    return *fd >= 0 || path_cannot_write(path, err);
}

bool process_start(struct process *p, const struct process_options *options, struct error *err)
{
    *p = (struct process){0};
    int gate[2];
    if (pipe2(gate, O_CLOEXEC) != 0)
        return error_set(err, ERR_IO, "cannot start %s: %s", options->arguments[0], strerror(errno));
    int streams[] = {gate[0], -1, -1};
    const bool ok = open_file(&streams[1], options->output_path, O_TRUNC, err) &&
                    open_file(&streams[2], options->log_path, 0, err) &&
                    fork_command(p, options, streams, err) &&
                    (!options->remember || options->remember(options->context, err)) &&
                    (write(gate[1], "", 1) == 1 || path_cannot_write("a pipe", err));
    close(gate[1]);
    for (size_t i = 0; i < COUNT_OF(streams); i++)
        if (streams[i] >= 0)
            close(streams[i]);
    if (!ok && p->session) { /* it has run nothing, and goes at once */
        kill(p->session, SIGKILL);
        TEMP_FAILURE_RETRY(waitpid(p->session, NULL, 0));
        *p = (struct process){0};
    }
    return ok;
}

struct boot_id process_boot_id(void)
{
    struct boot_id id;
    read_start("/proc/sys/kernel/random/boot_id", id.text, sizeof id.text);
    id.text[strcspn(id.text, "\n")] = '\0';
    return id;
}
