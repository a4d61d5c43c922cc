/* The keeper's standard input is a socket to the driver, on which it reports mpirun's wait status. */
#include "comm/mpi/keeper.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/child.h"
#include "base/environment.h"
#include "comm/mpi/mpirun.h"
#include "comm/mpi/processes.h"
#include "comm/ranks.h"

#define FOLDER_PREFIX "/cairn-ranks-"
#define COUNT_VARIABLE "CAIRN_KEEPER_RANKS"
#define FOLDER_VARIABLE "CAIRN_KEEPER_FOLDER"
#define INVITATION_VARIABLE "CAIRN_INVITATION"

enum {
    OUTPUT_BYTES = 64 << 10,
    END_MS = 10000, /* a killed rank takes a while to give back much memory; the keeper waits on alone */
};

struct keeper {
    pid_t pid;
    int socket, output;
    char *folder;
};

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    remove(path);
    return 0;
}

static void remove_folder(const char *folder)
{
    nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

/* The driver's side. */

/* The ranks' shared memory is mapped from here, so it had better not be a disk. */
static char *make_folder(struct error *err)
{
    const char *const parents[] = {"/dev/shm", environment_or("TMPDIR", "/tmp")};
    for (size_t i = 0; i < COUNT_OF(parents); i++) {
        char *folder = xasprintf("%s" FOLDER_PREFIX "XXXXXX", parents[i]);
        if (mkdtemp(folder))
            return folder;
        error_set(err, ERR_IO, "cannot make a folder for the ranks in /dev/shm or %s: %s; set TMPDIR",
                  parents[1], strerror(errno));
        free(folder);
    }
    return NULL;
}

/* A file in memory that cannot grow: nobody needs to read it unless something fails. */
static int open_output(void)
{
    const int fd = memfd_create("mpirun", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd >= 0 && ftruncate(fd, OUTPUT_BYTES) == 0)
        fcntl(fd, F_ADD_SEALS, F_SEAL_GROW);
    return fd;
}

/* Returns an errno. In a process group of their own, they are spared the terminal's Ctrl-C. */
static int spawn(struct keeper *k, const char *program, int their_socket, char **environment)
{
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, their_socket, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&files, k->output, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&files, k->output, STDERR_FILENO);
    sigset_t all;
    sigfillset(&all);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setsigmask(&attributes, &all); /* only SIGKILL ends a keeper */
    posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK);
    char *const arguments[] = {"cairn-keeper", RANK_COMMAND, NULL};
    const int failure = posix_spawn(&k->pid, program, &files, &attributes, arguments, environment);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    return failure;
}

static bool launch(struct keeper *k, const char *program, int n_ranks, const struct invitation *v,
                   struct error *err)
{
    char *added[] = {
        xasprintf(COUNT_VARIABLE "=%d", n_ranks),
        xasprintf(FOLDER_VARIABLE "=%s", k->folder),
        xasprintf(INVITATION_VARIABLE "=%.*s%.*s", TOKEN_LENGTH, v->name, TOKEN_LENGTH, v->secret),
    };
    size_t n = 0;
    while (environ[n])
        n++;
    char **environment = xcalloc(COUNT_OF(added) + n + 1, sizeof *environment);
    memcpy(environment, added, sizeof added);
    memcpy(environment + COUNT_OF(added), environ, n * sizeof *environ);

    int ends[2], failure;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0) {
        k->socket = ends[0];
        failure = (k->output = open_output()) < 0 ? errno : spawn(k, program, ends[1], environment);
        close(ends[1]);
    } else {
        failure = errno;
    }
    for (size_t i = 0; i < COUNT_OF(added); i++)
        free(added[i]);
    free(environment);
    return !failure || error_set(err, ERR_IO, "cannot start the ranks: %s", strerror(failure));
}

struct keeper *keeper_start(int n_ranks, const struct invitation *v, struct error *err)
{
    struct keeper *k = xmalloc(sizeof *k);
    *k = (struct keeper){.socket = -1, .output = -1};
    char *program = own_program(err);
    if (!program || !(k->folder = make_folder(err)) || !launch(k, program, n_ranks, v, err)) {
        keeper_free(k);
        k = NULL;
    }
    free(program);
    return k;
}

int keeper_fd(const struct keeper *k)
{
    return k->socket;
}

void keeper_tell_end(struct keeper *k, struct error *out)
{
    int status;
    if (recv(k->socket, &status, sizeof status, MSG_DONTWAIT) != sizeof status)
        error_set(out, ERR_IO, "cairn-keeper (pid %d), the parent of mpirun, has died", k->pid);
    else if (WIFSIGNALED(status))
        error_set(out, ERR_IO, "mpirun was killed by signal %d", WTERMSIG(status));
    else
        error_set(out, ERR_IO, "mpirun ended with status %d", WEXITSTATUS(status));
}

static void confine_child(void *context, pid_t pid, char state)
{
    (void)context, (void)state;
    mpirun_confine(pid);
}

void keeper_confine_mpirun(const struct keeper *k)
{
    for_each_child(k->pid, confine_child, NULL);
}

/* Its messages are paragraphs between rows of dashes. */
void keeper_quote_mpirun(const struct keeper *k, struct error *failure)
{
    char said[4096] = "", *rest = NULL;
    if (pread(k->output, said, sizeof said - 1, 0) < 0)
        return;
    const char *gap = "; mpirun said: ";
    for (const char *word = strtok_r(said, " \t\r\n", &rest); word; word = strtok_r(NULL, " \t\r\n", &rest)) {
        if (!word[strspn(word, "-=*")])
            continue;
        const size_t length = strlen(failure->message);
        snprintf(failure->message + length, sizeof failure->message - length, "%s%s", gap, word);
        gap = " ";
    }
}

void keeper_release(struct keeper *k)
{
    if (k && k->socket >= 0)
        shutdown(k->socket, SHUT_WR);
}

void keeper_free(struct keeper *k)
{
    if (!k)
        return;
    keeper_release(k);
    struct pollfd hang_up = {.fd = k->socket};
    if (k->pid > 0 && TEMP_FAILURE_RETRY(poll(&hang_up, 1, END_MS)) == 1)
        TEMP_FAILURE_RETRY(waitpid(k->pid, NULL, 0));
    if (k->folder)
        remove_folder(k->folder); /* in case the keeper was killed */
    if (k->socket >= 0)
        close(k->socket);
    if (k->output >= 0)
        close(k->output);
    free(k->folder);
    free(k);
}

/* The keeper's side. */

static pid_t start_mpirun(const char *n_ranks, const char *folder)
{
    const pid_t keeper = getpid(), pid = fork();
    if (pid < 0)
        perror("fork");
    if (pid != 0)
        return pid;
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    close(STDIN_FILENO);
    struct error err = {0};
    if (open("/dev/null", O_RDONLY) == STDIN_FILENO && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 &&
        getppid() == keeper)
        mpirun_become(n_ranks, folder, &err);
    fputs(err.message, stderr);
    _exit(EXIT_FAILURE);
}

static void wait_for_either(pid_t mpirun)
{
    sigset_t child;
    sigemptyset(&child);
    sigaddset(&child, SIGCHLD);
    struct pollfd watched[] = {{STDIN_FILENO, POLLIN, 0}, {signalfd(-1, &child, 0), POLLIN, 0}};
    int status;
    while (waitpid(mpirun, &status, WNOHANG) == 0) {
        struct signalfd_siginfo info;
        if (poll(watched, COUNT_OF(watched), -1) > 0 &&
            (watched[0].revents || read(watched[1].fd, &info, sizeof info) < 0))
            return;
    }
    send(STDIN_FILENO, &status, sizeof status, MSG_NOSIGNAL);
}

/* waitid confirms it: /proc may be that of another pid namespace. */
static void kill_child(void *context, pid_t pid, char state)
{
    (void)context, (void)state;
    if (waitid(P_PID, (id_t)pid, &(siginfo_t){0}, WEXITED | WNOHANG | WNOWAIT) == 0)
        kill(pid, SIGKILL);
}

/* Orphans become our children, so each round reaches one generation further. */
static void kill_descendants(pid_t mpirun)
{
    if (mpirun > 0)
        kill_child(NULL, mpirun, 0);
    do {
        while (waitpid(-1, NULL, WNOHANG) > 0)
            continue;
        for_each_child(getpid(), kill_child, NULL);
    } while (waitpid(-1, NULL, 0) > 0);
}

bool keeper_run_if_asked(void)
{
    const char *count = getenv(COUNT_VARIABLE), *folder = getenv(FOLDER_VARIABLE);
    if (!count || !folder || !strstr(folder, FOLDER_PREFIX))
        return false;
    char *n_ranks = xstrdup(count);
    unsetenv(COUNT_VARIABLE);
    child_close_others();
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL); /* again: the shell of the archive's launcher may have cleared it */
    prctl(PR_SET_NAME, "cairn-keeper");
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    const pid_t mpirun = start_mpirun(n_ranks, folder);
    if (mpirun > 0)
        wait_for_either(mpirun);
    kill_descendants(mpirun);
    remove_folder(folder);
    free(n_ranks);
    return true;
}

bool keeper_invitation(struct invitation *out)
{
    const char *text = environment_or(INVITATION_VARIABLE, "");
    if (strlen(text) != sizeof out->name + sizeof out->secret)
        return false;
    *out = (struct invitation){0};
    memcpy(out->name, text, sizeof out->name);
    memcpy(out->secret, text + sizeof out->name, sizeof out->secret);
    return true;
}
