#include "comm/mpi/mpirun.h"

#include <dirent.h>
#include <errno.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/environment.h"
#include "comm/launcher.h"
#include "comm/ranks.h"

/* Each gives way to the user's own. Open MPI 4 and 5 ignore each other's names. */
static const char *const settings[][2] = {
    /* Shared memory alone. Probing for networks takes time, and TCP would listen on all of them. */
    {"OMPI_MCA_pml", "ob1"},
    {"OMPI_MCA_btl", "self,vader"},
    /* Copying straight from another process needs a right that containers withhold. */
    {"OMPI_MCA_btl_vader_single_copy_mechanism", "none"},
    {"OMPI_MCA_smsc", "^cma"},
    /* mpirun insists on a remote shell, though it has no use for one. */
    {"OMPI_MCA_plm_rsh_agent", "false"},
    {"OMPI_MCA_oob_tcp_if_include", "lo"},
    {"PMIX_MCA_gds", "hash"},
    /* hwloc would look for X displays and start OpenCL. */
    {"HWLOC_PLUGINS_BLACKLIST", "hwloc_gl,hwloc_opencl"},
};

static const char *const folder_settings[] = {
    "OMPI_MCA_orte_tmpdir_base",
    "PRTE_MCA_prte_tmpdir_base",
    "OMPI_MCA_btl_vader_backing_directory",
};

/* From these, mpirun would learn of a batch job's other hosts. */
static const char *const schedulers[] = {"SLURM_", "PBS_", "LSB_", "PE_HOSTFILE", NULL};

/* From these, it would conclude that it is itself a rank. */
static const char *const launchers[] = {"OMPI_", "ORTE_", "PRTE_", "PMIX_", "PMI_", NULL};

/* Relative folders are passed over. On Debian, plain `mpirun` may be MPICH's. */
char *mpirun_find(struct error *err)
{
    static const char *const names[] = {"mpirun.openmpi", "mpirun"};
    for (const char *at = environment_or("PATH", "/usr/local/bin:/usr/bin:/bin"); *at; at += *at == ':') {
        const int length = (int)strcspn(at, ":");
        for (size_t i = 0; *at == '/' && i < COUNT_OF(names); i++) {
            char *path = xasprintf("%.*s/%s", length, at, names[i]);
            if (access(path, X_OK) == 0)
                return path;
            free(path);
        }
        at += length;
    }
    error_set(err, ERR_NOT_FOUND, "several ranks need mpirun, which is not on the PATH; install openmpi-bin");
    return NULL;
}

char *own_program(struct error *err)
{
    /* The archive's launcher runs the loader as the program, and gives its own path as our name. */
    const bool is_launched = getauxval(AT_BASE) == 0;
    char *path = realpath(is_launched ? program_invocation_name : "/proc/self/exe", NULL);
    if (!path)
        error_set(err, ERR_IO, "cannot start ranks: this program's file has been replaced; start it again");
    return path;
}

static void unset_all(const char *const *prefixes)
{
    for (; *prefixes; prefixes++) {
        for (size_t i = 0; environ[i];) {
            const char *variable = environ[i];
            if (strncmp(variable, *prefixes, strlen(*prefixes)) == 0) {
                char *name = xstrndup(variable, strcspn(variable, "="));
                unsetenv(name);
                free(name);
            }
            i += environ[i] == variable;
        }
    }
}

void mpirun_become(const char *n_ranks, const char *folder, struct error *err)
{
    if (launched_as().n_ranks)
        unset_all(launchers);
    unset_all(schedulers);
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        setenv(settings[i][0], settings[i][1], 0);
    for (size_t i = 0; i < COUNT_OF(folder_settings); i++)
        setenv(folder_settings[i], folder, 0);

    char *mpirun = mpirun_find(err), *program = mpirun ? own_program(err) : NULL;
    char *host = xasprintf("localhost:%s", n_ranks);
    if (program) {
        execl(mpirun, mpirun, "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--host", host,
              "-n", n_ranks, program, RANK_COMMAND, (char *)NULL);
        error_set(err, ERR_IO, "cannot start %s: %s", mpirun, strerror(errno));
    }
    free(host);
    free(program);
    free(mpirun);
}

void mpirun_confine(pid_t mpirun)
{
    const int process = (int)syscall(SYS_pidfd_open, mpirun, 0);
    if (process < 0)
        return;
    char *path = xasprintf("/proc/%d/fd", mpirun);
    DIR *theirs = opendir(path);
    for (const struct dirent *entry; theirs && (entry = readdir(theirs));) {
        const int fd = (int)syscall(SYS_pidfd_getfd, process, strtol(entry->d_name, NULL, 10), 0);
        int listens = 0;
        if (fd < 0)
            continue;
        if (getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){sizeof listens}) == 0 && listens)
            setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, "lo", sizeof "lo");
        close(fd);
    }
    if (theirs)
        closedir(theirs);
    free(path);
    close(process);
}
