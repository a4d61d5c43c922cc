#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/log.h"
#include "base/path.h"
#include "gateway/scaling/launch.h"
#include "net/url.h"

#define PREFIX "launch-"
#define SPACE " \t\r\n"

enum { MAX_FILE_BYTES = 8 << 20, KEPT_BYTES = 256 << 10, READ_BYTES = 16 << 10, LAST_WORDS_BYTES = 240 };

char *launch_file_path(const struct launcher *l, int64_t id, enum launch_file file)
{
    static const char *const suffixes[N_LAUNCH_FILES] = {"out", "errand", "log"};
    return xasprintf("%s/" PREFIX "%" PRId64 ".%s", l->gateway->state_dir, id, suffixes[file]);
}

/* Up to `most` bytes from its start or its end, and a NUL. A file that cannot be read is empty. */
static char *read_part(const char *path, size_t most, bool is_end, size_t *length)
{
    char *text = xmalloc(most + 1);
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    const off_t from = is_end && fd >= 0 ? lseek(fd, 0, SEEK_END) - (off_t)most : 0;
    const ssize_t n = fd < 0 ? 0 : pread(fd, text, most, MAX(from, 0));
    if (fd >= 0)
        close(fd);
    *length = (size_t)MAX(n, 0);
    text[*length] = '\0';
    return text;
}

/* All but line ends and printable ASCII becomes a space. */
static char *read_text(const struct launcher *l, int64_t id, enum launch_file file, size_t most)
{
    char *path = launch_file_path(l, id, file);
    size_t length;
    char *text = read_part(path, most, file == LAUNCH_LOG, &length);
    for (size_t i = 0; i < length; i++)
        if (text[i] != '\n' && (text[i] < ' ' || text[i] > '~'))
            text[i] = ' ';
    free(path);
    return text;
}

/* `sbatch --parsable` may add ";CLUSTER". */
char *launch_file_first_word(const struct launcher *l, int64_t id)
{
    char *text = read_text(l, id, LAUNCH_OUTPUT, READ_BYTES), *at = text + strspn(text, SPACE);
    at[strcspn(at, SPACE ";")] = '\0';
    char *word = recipe_takes_value(at) ? xstrdup(at) : NULL;
    free(text);
    return word;
}

char *launch_file_first_url(const struct launcher *l, int64_t id, enum launch_file file, bool is_finished)
{
    char *text = read_text(l, id, file, READ_BYTES), *url = NULL;
    for (char *at = text; !url && (at = strstr(at, "http")); at++) {
        const size_t length = strcspn(at, SPACE "\"'");
        char *word = xstrndup(at, length);
        if ((at[length] || is_finished) && strstr(word, "://"))
            url = url_base(word);
        free(word);
    }
    free(text);
    return url;
}

char *launch_file_last_words(const struct launcher *l, int64_t id)
{
    char *text = read_text(l, id, LAUNCH_LOG, READ_BYTES);
    size_t length = strlen(text);
    while (length > 0 && strchr(SPACE, text[length - 1]))
        text[--length] = '\0';
    const char *line_end = strrchr(text, '\n');
    char *words = xasprintf("%s%.*s", length ? ": " : "", LAST_WORDS_BYTES, line_end ? line_end + 1 : text);
    free(text);
    return words;
}

/* The writers append, so they go on from the new end. Of a log the end matters, and of an output the start.
 */
static void trim(const char *path, bool keeps_end)
{
    size_t length;
    char *kept = read_part(path, keeps_end ? KEPT_BYTES : READ_BYTES, keeps_end, &length);
    const int fd = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
    if (fd >= 0 &&
        (ftruncate(fd, keeps_end ? 0 : (off_t)length) != 0 || (keeps_end && write(fd, kept, length) < 0)))
        log_warning("could not shorten %s", path);
    if (fd >= 0)
        close(fd);
    free(kept);
}

void launch_files_trim(const struct launcher *l, int64_t id)
{
    for (enum launch_file file = 0; file < N_LAUNCH_FILES; file++) {
        char *path = launch_file_path(l, id, file);
        uint64_t size_bytes;
        if (path_file_size(path, &size_bytes) && size_bytes > MAX_FILE_BYTES)
            trim(path, file == LAUNCH_LOG);
        free(path);
    }
}

void launch_files_remove(const struct launcher *l, int64_t id)
{
    for (enum launch_file file = 0; file < N_LAUNCH_FILES; file++) {
        char *path = launch_file_path(l, id, file);
        unlink(path);
        free(path);
    }
}

void launch_files_sweep(const struct launcher *l)
{
    DIR *folder = opendir(l->gateway->state_dir);
    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        if (strncmp(entry->d_name, PREFIX, strlen(PREFIX)) != 0)
            continue;
        const int64_t id = strtoll(entry->d_name + strlen(PREFIX), NULL, 10);
        if (id <= l->last_id - MAX_ENDED_LAUNCHES && !launcher_find(l, id))
            launch_files_remove(l, id);
    }
    closedir(folder);
}
