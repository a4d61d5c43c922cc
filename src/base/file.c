#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/utf8.h"

bool file_exists(const char *path)
{
    return access(path, F_OK) == 0;
}

bool file_is_listed(const char *path)
{
    return lstat(path, &(struct stat){0}) == 0;
}

bool folder_exists(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

const char *file_display_name(const char *path)
{
    return strcmp(path, "-") == 0 ? "standard input" : path;
}

static bool cannot_read(const char *path, struct error *err)
{
    const int failure = errno;
    if (failure == ENOENT && file_is_listed(path))
        return error_set(err, ERR_CORRUPT, "%s is a link whose target is missing", path);
    return error_set(err, failure == ENOENT ? ERR_NOT_FOUND : ERR_IO, "cannot read %s: %s",
                     file_display_name(path), strerror(failure));
}

static bool read_to_end(int fd, const char *path, struct buffer *out, struct error *err)
{
    struct stat info;
    const bool is_too_large = fstat(fd, &info) == 0 && S_ISREG(info.st_mode) && info.st_size > FILE_MAX_BYTES;
    char chunk[1 << 16];
    for (size_t total = 0; total <= FILE_MAX_BYTES && !is_too_large;) {
        const ssize_t n = read(fd, chunk, sizeof chunk);
        if (n < 0 && errno == EINTR)
            continue;
        if (n < 0)
            return cannot_read(path, err);
        buffer_add(out, chunk, (size_t)n);
        if (n == 0)
            return true;
        total += (size_t)n;
    }
    return error_set(err, ERR_NO_ROOM, "%s is larger than 1 GiB, the most that cairn reads of one file",
                     file_display_name(path));
}

bool file_read(const char *path, struct buffer *out, struct error *err)
{
    if (strcmp(path, "-") == 0)
        return read_to_end(STDIN_FILENO, path, out, err);
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return cannot_read(path, err);
    const bool ok = read_to_end(fd, path, out, err);
    close(fd);
    return ok;
}

enum encoding { UTF8, UTF16_LITTLE, UTF16_BIG };

/* Without a mark, UTF-16 shows itself by ASCII characters: most bytes on one side of the pairs are zero,
 * and hardly any on the other. */
static enum encoding detect_encoding(const uint8_t *bytes, size_t length, size_t *mark_length)
{
    *mark_length = 2;
    if (length >= 2 && bytes[0] == 0xFF && bytes[1] == 0xFE)
        return UTF16_LITTLE;
    if (length >= 2 && bytes[0] == 0xFE && bytes[1] == 0xFF)
        return UTF16_BIG;
    *mark_length = utf8_mark_length((const char *)bytes, length);
    if (*mark_length || length < 8 || length % 2)
        return UTF8;
    size_t zeros[2] = {0, 0};
    for (size_t i = 0; i < length; i++)
        zeros[i % 2] += bytes[i] == 0;
    if (zeros[1] > length / 4 && zeros[0] <= length / 32)
        return UTF16_LITTLE;
    return zeros[0] > length / 4 && zeros[1] <= length / 32 ? UTF16_BIG : UTF8;
}

/* Returns the offset of the first faulty unit, or `length`. */
static size_t add_utf16(struct buffer *out, const uint8_t *bytes, size_t length, enum encoding encoding)
{
    const int high = encoding == UTF16_LITTLE;
    size_t at = 0;
    for (; at + 2 <= length; at += 2) {
        int32_t unit = bytes[at + high] << 8 | bytes[at + !high];
        if (unit >= 0xD800 && unit < 0xE000) {
            const int32_t next = at + 4 <= length ? bytes[at + 2 + high] << 8 | bytes[at + 2 + !high] : 0;
            if (unit >= 0xDC00 || next < 0xDC00 || next >= 0xE000)
                break;
            unit = 0x10000 + ((unit - 0xD800) << 10) + (next - 0xDC00);
            at += 2;
        }
        utf8_add(out, unit);
    }
    return at;
}

bool file_decode_text(const char *path, const struct buffer *raw, struct buffer *out, struct error *err)
{
    /* Its mark begins as UTF-16's does, and the rest would pass for that, with a NUL after each character. */
    if (raw->length >= 4 &&
        (memcmp(raw->data, "\xFF\xFE\0\0", 4) == 0 || memcmp(raw->data, "\0\0\xFE\xFF", 4) == 0))
        return error_set(err, ERR_INVALID, "%s is UTF-32 text; save it as UTF-8", file_display_name(path));
    size_t mark_length;
    const enum encoding encoding = detect_encoding((const uint8_t *)raw->data, raw->length, &mark_length);
    const char *body = raw->data + mark_length;
    const size_t length = raw->length - mark_length;
    const size_t n_valid = encoding == UTF8 ? utf8_valid_length(body, length)
                                            : add_utf16(out, (const uint8_t *)body, length, encoding);
    if (n_valid < length)
        return error_set(err, ERR_INVALID, "%s is not %s text at byte %zu; save it as UTF-8",
                         file_display_name(path), encoding == UTF8 ? "UTF-8" : "UTF-16",
                         mark_length + n_valid);
    buffer_add(out, body, encoding == UTF8 ? length : 0);
    return true;
}

bool file_read_text(const char *path, struct buffer *out, struct error *err)
{
    struct buffer raw = {0};
    const bool ok = file_read(path, &raw, err) && file_decode_text(path, &raw, out, err);
    buffer_free(&raw);
    return ok;
}

bool file_read_at(int fd, const char *path, uint64_t offset, void *to, size_t size_bytes, struct error *err)
{
    for (size_t done = 0; done < size_bytes;) {
        const ssize_t n = pread(fd, (char *)to + done, size_bytes - done, (off_t)(offset + done));
        if (n < 0 && errno == EINTR)
            continue;
        if (n < 0)
            return cannot_read(path, err);
        if (n == 0)
            return error_set(err, ERR_CORRUPT, "%s ends too early; download it again", path);
        done += (size_t)n;
    }
    return true;
}

bool file_refuse_lfs_pointer(const char *path, const void *start, size_t length, struct error *err)
{
    static const char signature[] = "version https://git-lfs";
    if (length < strlen(signature) || memcmp(start, signature, strlen(signature)) != 0)
        return true;
    return error_set(err, ERR_CORRUPT,
                     "%s is a Git LFS pointer, not the file itself; run `git lfs pull` in its folder, or "
                     "fetch the model with `cairn pull`",
                     path);
}
