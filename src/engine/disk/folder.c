#include "engine/disk/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/disk_reader.h"
#include "base/path.h"
#include "base/stored_format.h"

uint64_t folder_file_bytes(uint64_t size_bytes)
{
    return ROUND_UP(size_bytes, DISK_BLOCK_BYTES);
}

static bool make_private(const char *path, struct error *err)
{
    return mkdir(path, 0700) == 0 || errno == EEXIST || path_cannot_write(path, err);
}

static bool claim(int fd, const char *path, struct error *err)
{
    struct stat status;
    if (fstat(fd, &status) != 0 || status.st_uid != geteuid())
        return error_set(err, ERR_IO, "%s belongs to another user; choose a folder of your own", path);
    if (fchmod(fd, 0700) != 0)
        return path_cannot_write(path, err);
    if (flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return error_set(err, ERR_IO, "another cairn is using %s; give each its own folder", path);
    return true;
}

int folder_open(const char *path, struct error *err)
{
    char *inner = xasprintf("%s/prefixes", path);
    int fd = -1;
    /* Only a folder that this makes is made private; one that exists keeps its mode. */
    const bool made = mkdir(path, 0700) == 0 || path_make_parents(inner, err);
    if (made && make_private(inner, err) && (fd = open(inner, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
        path_cannot_write(inner, err);
    if (fd >= 0 && !(claim(fd, inner, err) && stored_format_check_folder(inner, ENTRY_VERSION, err))) {
        close(fd);
        fd = -1;
    }
    if (fd < 0)
        error_prefix(err, "--cache-dir");
    free(inner);
    return fd;
}

struct listed {
    struct record *record;
    double modified_s;
};

static int compare_times(const void *a, const void *b)
{
    const double difference = ((const struct listed *)a)->modified_s - ((const struct listed *)b)->modified_s;
    return (difference > 0) - (difference < 0);
}

void folder_list(int folder, struct catalog *catalog)
{
    DIR *dir = fdopendir(openat(folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    struct listed *list = NULL;
    size_t count = 0;
    size_t capacity = 0;
    for (const struct dirent *file; dir && (file = readdir(dir));) {
        struct entry_id id;
        struct stat status;
        if (entry_name_is_unfinished(file->d_name))
            unlinkat(folder, file->d_name, 0);
        if (!entry_parse_name(file->d_name, &id) ||
            fstatat(folder, file->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0 || !S_ISREG(status.st_mode))
            continue;
        list = xgrow(list, &capacity, count + 1, sizeof *list);
        list[count++] =
            (struct listed){catalog_add(catalog, &id, folder_file_bytes((uint64_t)status.st_size)),
                            (double)status.st_mtim.tv_sec + 1e-9 * (double)status.st_mtim.tv_nsec};
    }
    if (dir)
        closedir(dir);
    if (count)
        qsort(list, count, sizeof *list, compare_times);
    for (size_t i = 0; i < count; i++) {
        list[i].record->is_written = true;
        catalog_touch(catalog, list[i].record);
    }
    free(list);
}
