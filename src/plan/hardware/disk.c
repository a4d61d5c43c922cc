/* The rate at which a folder's disk delivers weights: large reads, several at a time, past the page cache. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/disk_reader.h"
#include "base/file.h"
#include "base/path.h"
#include "base/random.h"
#include "base/units.h"
#include "plan/hardware/parts.h"

enum {
    READ_BYTES = 1 << 20,
    IN_FLIGHT = 16,
    LEAST_FILE_BYTES = IN_FLIGHT * READ_BYTES,
    TRIAL_BYTES = 64 << 20,
    LEAST_FREE_BYTES = 4 * TRIAL_BYTES, /* a measurement must not be what fills a disk */
    MOST_READ_BYTES = 1 << 30,
};

static const double READING_S = 0.3, WRITING_S = 0.5;

/* The folder itself, or the nearest above it that exists. The caller frees it. */
static char *existing_folder(const char *path)
{
    char *folder = xasprintf("%s%s", path[0] == '/' ? "" : "./", path);
    for (char *slash; !folder_exists(folder) && (slash = strrchr(folder, '/')) && folder[1];)
        slash[slash == folder] = 0;
    return folder;
}

/* Or -1. A hole is read without the disk, so it adds nothing to a file's size here. */
static int open_largest_shard(const char *folder)
{
    DIR *dir = opendir(folder);
    int best = -1;
    off_t best_bytes = LEAST_FILE_BYTES - 1;
    for (const struct dirent *entry; dir && (entry = readdir(dir));) {
        struct stat info;
        if (!path_has_suffix(entry->d_name, ".safetensors") ||
            fstatat(dirfd(dir), entry->d_name, &info, 0) != 0 || !S_ISREG(info.st_mode) ||
            info.st_size <= best_bytes || info.st_blocks * 512 < info.st_size / 4 * 3)
            continue;
        const int fd = openat(dirfd(dir), entry->d_name, O_RDONLY | O_CLOEXEC);
        if (fd < 0)
            continue;
        if (best >= 0)
            close(best);
        best = fd;
        best_bytes = info.st_size;
    }
    if (dir)
        closedir(dir);
    return best;
}

/* A file without a name goes when it is closed, however the process ends. */
static int open_nameless(const char *folder)
{
    int fd = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (fd >= 0 || (errno != EOPNOTSUPP && errno != EISDIR))
        return fd;
    char *path = xasprintf("%s/.cairn-disk-XXXXXX", folder);
    fd = mkostemp(path, O_CLOEXEC);
    if (fd >= 0)
        unlink(path);
    free(path);
    return fd;
}

/* In the folder; or, if that cannot be written, in another on the same disk. */
static int open_trial(const char *folder, struct error *err)
{
    int fd = open_nameless(folder);
    if (fd < 0)
        error_set(err, ERR_IO, "its folder has no shard to read, and cannot be written (%s)",
                  strerror(errno));
    const char *const others[] = {getenv("TMPDIR"), "/var/tmp", "/tmp"};
    struct stat own, other;
    for (size_t i = 0; fd < 0 && i < COUNT_OF(others); i++)
        if (others[i] && stat(folder, &own) == 0 && stat(others[i], &other) == 0 &&
            own.st_dev == other.st_dev)
            fd = open_nameless(others[i]);
    return fd;
}

/* Random bytes, since a disk may compress. A slow one gets fewer. */
static bool fill_trial(int fd, char *memory, struct error *err)
{
    struct statfs disk;
    struct rlimit limit;
    if (fstatfs(fd, &disk) == 0 && (uint64_t)disk.f_bavail * (uint64_t)disk.f_bsize < LEAST_FREE_BYTES)
        return error_set(err, ERR_NO_ROOM, "it has no shard to read, and under %s free for a temporary file",
                         format_bytes(LEAST_FREE_BYTES).text);
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 &&
        limit.rlim_cur < TRIAL_BYTES) /* passing it is a fatal signal */
        return error_set(err, ERR_NO_ROOM,
                         "it has no shard to read, and `ulimit -f` forbids a temporary file");
    struct random random = {1};
    const double started_s = clock_seconds();
    for (off_t at = 0; at < TRIAL_BYTES && clock_seconds() < started_s + WRITING_S; at += LEAST_FILE_BYTES) {
        for (size_t i = 0; i < LEAST_FILE_BYTES; i += sizeof(uint64_t))
            memcpy(memory + i, &(uint64_t){random_bits(&random)}, sizeof(uint64_t));
        errno = ENOSPC; /* a short write sets none */
        if (pwrite(fd, memory, LEAST_FILE_BYTES, at) != LEAST_FILE_BYTES || fdatasync(fd) != 0)
            return error_set(err, ERR_IO, "a temporary file could not be written (%s)", strerror(errno));
    }
    return true;
}

/* A file system refuses direct reads either when they are asked for, or at the first of them. */
static bool make_direct(int fd, char *memory)
{
    if (fcntl(fd, F_SETFL, O_DIRECT) == 0 && pread(fd, memory, DISK_BLOCK_BYTES, 0) == DISK_BLOCK_BYTES)
        return true;
    fcntl(fd, F_SETFL, 0);
    return false;
}

/* From the start to `size_bytes`, or until the time is up. Returns the bytes read, or 0 after a failure. */
static uint64_t read_through(struct disk_reader *reader, int fd, uint64_t size_bytes, void *memory,
                             double until_s)
{
    struct disk_read reads[IN_FLIGHT];
    uint64_t n_started = 0, n_done = 0;
    bool ok = true;
    for (;;) {
        while (ok && n_started - n_done < IN_FLIGHT && (n_started + 1) * READ_BYTES <= size_bytes &&
               (!n_started || clock_seconds() < until_s)) {
            const size_t slot = n_started % IN_FLIGHT;
            reads[slot] = (struct disk_read){fd, n_started++ * READ_BYTES, (char *)memory + slot * READ_BYTES,
                                             .size_bytes = READ_BYTES};
            disk_reader_start(reader, &reads[slot]);
        }
        if (n_done == n_started)
            return ok ? n_done * READ_BYTES : 0;
        const struct disk_read *oldest = &reads[n_done++ % IN_FLIGHT];
        disk_reader_wait(reader, oldest);
        ok &= oldest->done_bytes == READ_BYTES;
    }
}

static bool time_reads(int fd, char *memory, double *bytes_per_s, struct error *err)
{
    struct disk_reader *reader = disk_reader_new(err);
    if (!reader)
        return false;
    const off_t end = lseek(fd, 0, SEEK_END), size_bytes = MAX(0, MIN(end, MOST_READ_BYTES));
    const bool is_direct = make_direct(fd, memory);
    const double started_s = clock_seconds();
    uint64_t total_bytes = 0, pass_bytes;
    do {
        if (!is_direct)
            posix_fadvise(fd, 0, size_bytes, POSIX_FADV_DONTNEED);
        total_bytes += pass_bytes =
            read_through(reader, fd, (uint64_t)size_bytes, memory, started_s + READING_S);
    } while (pass_bytes && clock_seconds() < started_s + READING_S);
    if (pass_bytes)
        *bytes_per_s = (double)total_bytes / (clock_seconds() - started_s);
    disk_reader_free(reader);
    return pass_bytes || error_set(err, ERR_IO, "a read of it failed");
}

static bool is_on_disk(int fd, struct error *err)
{
    struct statfs disk;
    return fstatfs(fd, &disk) != 0 || (disk.f_type != TMPFS_MAGIC && disk.f_type != RAMFS_MAGIC) ||
           error_set(err, ERR_UNSUPPORTED, "the folder lies in memory (tmpfs), and not on a disk");
}

void hardware_measure_disk(const char *folder, struct hardware *h)
{
    char *place = existing_folder(folder);
    char *area = xmalloc(LEAST_FILE_BYTES + DISK_BLOCK_BYTES);
    char *memory = area + -(uintptr_t)area % DISK_BLOCK_BYTES;
    memset(memory, 1, LEAST_FILE_BYTES); /* or the first reads would pay for its pages */
    struct error err;
    const int shard = open_largest_shard(place), fd = shard >= 0 ? shard : open_trial(place, &err);
    h->disk_bytes_per_s = 0;
    const bool ok = fd >= 0 && is_on_disk(fd, &err) && (shard >= 0 || fill_trial(fd, memory, &err)) &&
                    time_reads(fd, memory, &h->disk_bytes_per_s, &err);
    char *note =
        ok ? xasprintf("measured on %s", shard >= 0 ? "the model's largest shard" : "a temporary file")
           : xasprintf("not measured: %s", err.message);
    hardware_copy_text(h->disk_note, sizeof h->disk_note, note);
    if (fd >= 0)
        close(fd);
    free(note);
    free(area);
    free(place);
}
