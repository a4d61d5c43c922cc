/* fork would copy the page tables of a whole model, and posix_spawn cannot set limits. So the child begins as
 * posix_spawn's does: it borrows our memory, while the calling thread sleeps, until it has called exec. */
#include "base/child.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/environment.h"
#include "base/file.h"

enum {
    N_STREAMS = 3,
    STACK_BYTES = 64 << 10,
    PIECE_BYTES = 16 << 10,
    MAX_OPEN_FILES = 64,
    GLANCE_MS = 50, /* between looks at `is_abandoned` */
    CANNOT_EXEC = 127,
};

static const char *const passed_variables[] = {
    "PATH=", "LD_LIBRARY_PATH=", "FONTCONFIG_FILE=", "FONTCONFIG_PATH="};

struct launch {
    const struct child *child;
    char *path;
    char *environment[COUNT_OF(passed_variables) + 1];
    int theirs[N_STREAMS], ours[N_STREAMS]; /* ends of the standard streams, or -1 */
    pid_t parent, pid;
    int failure; /* an errno, which the child leaves here if it cannot exec */
};

/* Relative folders are passed over: what runs must not depend on where cairn was started. */
static char *find_program(const char *name)
{
    for (const char *at = environment_or("PATH", "/usr/local/bin:/usr/bin:/bin"); *at; at += *at == ':') {
        const size_t length = strcspn(at, ":");
        char *path = xasprintf("%.*s/%s", (int)length, at, name);
        if (*at == '/' && access(path, X_OK) == 0 && !folder_exists(path))
            return path;
        free(path);
        at += length;
    }
    return NULL;
}

static void choose_environment(struct launch *l)
{
    size_t n = 0;
    for (char **at = environ; at && *at; at++)
        for (size_t i = 0; i < COUNT_OF(passed_variables) && n < COUNT_OF(passed_variables); i++)
            if (strncmp(*at, passed_variables[i], strlen(passed_variables[i])) == 0)
                l->environment[n++] = *at;
}

static bool open_streams(struct launch *l)
{
    if ((l->theirs[0] = memfd_create("input", MFD_CLOEXEC)) < 0)
        return false;
    const char *input = l->child->input;
    for (size_t done = 0; done < l->child->input_bytes;) {
        const ssize_t n = pwrite(l->theirs[0], input + done, l->child->input_bytes - done, (off_t)done);
        if (n < 0 && errno != EINTR)
            return false;
        done += (size_t)MAX(n, 0);
    }
    for (int i = 1; i < N_STREAMS; i++) {
        int ends[2];
        if (pipe2(ends, O_CLOEXEC) != 0)
            return false;
        l->ours[i] = ends[0];
        l->theirs[i] = ends[1];
    }
    return true;
}

static void close_streams(int *fds)
{
    for (int i = 0; i < N_STREAMS; i++) {
        if (fds[i] >= 0)
            close(fds[i]);
        fds[i] = -1;
    }
}

/* From here to become_program, the child runs in our memory: it makes system calls and nothing else. */

static bool lower_limit(int resource, rlim_t most)
{
    struct rlimit limit;
    if (getrlimit(resource, &limit) != 0)
        return false;
    limit.rlim_cur = limit.rlim_max = MIN(most, limit.rlim_cur);
    return setrlimit(resource, &limit) == 0;
}

void child_close_others(void)
{
    if (syscall(SYS_close_range, N_STREAMS, ~0U, 0) != 0) /* before Linux 5.9 */
        for (long fd = sysconf(_SC_OPEN_MAX); fd-- > N_STREAMS;)
            close((int)fd);
}

bool child_keep_streams(const int *streams)
{
    /* If our own standard streams are closed, one of these may sit where another is to go. */
    int moved[N_STREAMS];
    for (int i = 0; i < N_STREAMS; i++)
        if ((moved[i] = fcntl(streams[i], F_DUPFD, N_STREAMS)) < 0)
            return false;
    for (int i = 0; i < N_STREAMS; i++)
        if (dup2(moved[i], i) < 0)
            return false;
    child_close_others();
    return true;
}

/* No handler of ours may run here. A write to a file is to fail without killing: it may be a font cache. */
bool child_reset_signals(void)
{
    for (int number = 1; number < NSIG; number++)
        sigaction(number, &(struct sigaction){.sa_handler = number == SIGXFSZ ? SIG_IGN : SIG_DFL}, NULL);
    sigset_t none;
    sigemptyset(&none);
    return sigprocmask(SIG_SETMASK, &none, NULL) == 0;
}

/* A session of its own spares the child the Ctrl-C that only asks a server to drain. */
static int become_program(void *context)
{
    struct launch *l = context;
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == l->parent && setsid() >= 0 &&
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && child_keep_streams(l->theirs) &&
        lower_limit(RLIMIT_DATA, l->child->memory_bytes) && lower_limit(RLIMIT_FSIZE, 0) &&
        lower_limit(RLIMIT_CORE, 0) && lower_limit(RLIMIT_NOFILE, MAX_OPEN_FILES) && child_reset_signals())
        execve(l->path, (char *const *)l->child->arguments, l->environment);
    l->failure = errno;
    return CANNOT_EXEC;
}

static bool start(struct launch *l, struct error *err)
{
    if (open_streams(l)) {
        char *stack = xmalloc(STACK_BYTES);
        sigset_t all, before;
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &before);
        l->pid = clone(become_program, stack + STACK_BYTES, CLONE_VM | CLONE_VFORK | SIGCHLD, l);
        if (l->pid < 0)
            l->failure = errno;
        pthread_sigmask(SIG_SETMASK, &before, NULL);
        free(stack);
    } else {
        l->failure = errno;
    }
    close_streams(l->theirs);
    return !l->failure || error_set(err, ERR_IO, "cannot start %s: %s", l->path, strerror(l->failure));
}

static void add_complaints(struct child_end *end, const char *bytes, size_t length)
{
    const size_t room = sizeof end->complaints - 1, had = strlen(end->complaints);
    const size_t added = MIN(length, room), kept = MIN(had, room - added);
    memmove(end->complaints, end->complaints + had - kept, kept);
    for (size_t i = 0; i < added; i++) {
        const unsigned char c = (unsigned char)bytes[length - added + i];
        end->complaints[kept + i] = (char)(c == '\n' || (c >= ' ' && c <= '~') ? c : '?');
    }
    end->complaints[kept + added] = '\0';
}

/* If the host program ignores SIGCHLD, no status is kept for us, and the output must speak for itself. */
static bool has_ended(struct launch *l, struct child_end *end)
{
    int status = 0;
    if (waitpid(l->pid, &status, WNOHANG) == 0)
        return false;
    l->pid = 0;
    end->status = WIFEXITED(status) ? WEXITSTATUS(status) : 0;
    end->signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
    return true;
}

static bool follow(struct launch *l, struct child_end *end, struct error *err)
{
    const struct child *c = l->child;
    const double deadline_s = clock_seconds() + c->timeout_s;
    struct pollfd pipes[] = {{.fd = l->ours[1], .events = POLLIN}, {.fd = l->ours[2], .events = POLLIN}};
    for (;;) {
        const bool is_silent = pipes[0].fd < 0 && pipes[1].fd < 0;
        if (is_silent && has_ended(l, end))
            return true;
        const double left_s = deadline_s - clock_seconds();
        if (left_s <= 0)
            return error_set(err, ERR_TOO_LONG, "%s took more than %g s", c->arguments[0], c->timeout_s);
        if (c->is_abandoned && *c->is_abandoned)
            return error_set(err, ERR_IO, "%s was stopped, since nobody waits for it", c->arguments[0]);
        if (poll(pipes, COUNT_OF(pipes), is_silent ? 1 : GLANCE_MS) <= 0)
            continue;
        for (size_t i = 0; i < COUNT_OF(pipes); i++) {
            if (!pipes[i].revents)
                continue;
            char piece[PIECE_BYTES];
            const ssize_t n = TEMP_FAILURE_RETRY(read(pipes[i].fd, piece, sizeof piece));
            if (n <= 0)
                pipes[i].fd = -1;
            else if (i == 1)
                add_complaints(end, piece, (size_t)n);
            else if (!c->on_output(c->context, piece, (size_t)n, err))
                return false;
        }
    }
}

bool child_run(const struct child *child, struct child_end *end, struct error *err)
{
    *end = (struct child_end){0};
    struct launch l = {.child = child, .theirs = {-1, -1, -1}, .ours = {-1, -1, -1}, .parent = getpid()};
    if (!(l.path = find_program(child->arguments[0])))
        return error_set(err, ERR_NOT_FOUND, "%s is not on the PATH", child->arguments[0]);
    choose_environment(&l);
    const bool ok = start(&l, err) && follow(&l, end, err);
    if (l.pid > 0) {
        kill(-l.pid, SIGKILL); /* its whole group */
        TEMP_FAILURE_RETRY(waitpid(l.pid, NULL, 0));
    }
    close_streams(l.ours);
    free(l.path);
    return ok;
}
