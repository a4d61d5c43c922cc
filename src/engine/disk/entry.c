#include "engine/disk/entry.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backend/tensor.h"
#include "base/checksum.h"
#include "base/file.h"
#include "base/path.h"

/* One thread writes, and a lock keeps other processes out, so one name will do. */
static const char UNFINISHED[] = "unfinished";

enum { KEY_DIGITS = 2 * sizeof(struct cache_key) };

struct header {
    char magic[8];
    uint32_t version;
    uint16_t n_tokens, has_state;
    struct cache_key origin, key;
    uint64_t payload_bytes;
    uint64_t checksum; /* of the payload, seeded with that of the fields above */
};
_Static_assert(sizeof(struct header) == ENTRY_HEADER_BYTES, "the header has no padding");

static char *print_key(char *to, const struct cache_key *key)
{
    for (size_t i = 0; i < sizeof key->bytes; i++)
        to += snprintf(to, 3, "%02x", key->bytes[i]);
    return to;
}

struct entry_name entry_name(const struct entry_id *id)
{
    struct entry_name name;
    char *at = print_key(name.text, &id->origin);
    *at++ = '-';
    at = print_key(at, &id->key);
    snprintf(at, 24, "-%d.%s", id->n_tokens, id->has_state ? "state" : "page");
    return name;
}

static void parse_key(const char *digits, struct cache_key *key)
{
    for (size_t i = 0; i < sizeof key->bytes; i++)
        key->bytes[i] = (uint8_t)strtoul((const char[]){digits[2 * i], digits[2 * i + 1], 0}, NULL, 16);
}

bool entry_parse_name(const char *name, struct entry_id *id)
{
    const size_t part = KEY_DIGITS + 1;
    if (strlen(name) <= 2 * part)
        return false;
    parse_key(name, &id->origin);
    parse_key(name + part, &id->key);
    const long n_tokens = strtol(name + 2 * part, NULL, 10);
    id->n_tokens = (int)n_tokens;
    id->has_state = path_has_suffix(name, ".state");
    return n_tokens >= 1 && n_tokens <= PAGE_TOKENS && strcmp(entry_name(id).text, name) == 0;
}

bool entry_name_is_unfinished(const char *name)
{
    return strcmp(name, UNFINISHED) == 0;
}

static struct header header_of(const struct entry_id *id, const void *payload, size_t size_bytes)
{
    struct header h = {{'c', 'a', 'i', 'r', 'n', 'p', 'f', 'x'},
                       htole32(ENTRY_VERSION),
                       htole16((uint16_t)id->n_tokens),
                       htole16(id->has_state),
                       id->origin,
                       id->key,
                       htole64(size_bytes),
                       0};
    h.checksum = htole64(checksum(payload, size_bytes, checksum(&h, offsetof(struct header, checksum), 0)));
    return h;
}

static bool write_all(int fd, const void *bytes, size_t length)
{
    for (size_t done = 0; done < length;) {
        const ssize_t n = write(fd, (const char *)bytes + done, length - done);
        if (n < 0 && errno != EINTR)
            return false;
        done += n > 0 ? (size_t)n : 0;
    }
    return true;
}

/* There is no fsync: a file that a power cut tears fails its checksum, and is computed again. */
bool entry_write(int folder, const struct entry_id *id, const void *payload, size_t size_bytes,
                 struct error *err)
{
    const struct header h = header_of(id, payload, size_bytes);
    const int fd = openat(folder, UNFINISHED, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
    bool ok = (fd >= 0 && write_all(fd, &h, sizeof h) && write_all(fd, payload, size_bytes)) ||
              path_cannot_write("a file", err);
    if (fd >= 0 && close(fd) != 0 && ok)
        ok = path_cannot_write("a file", err);
    if (ok && renameat(folder, UNFINISHED, folder, entry_name(id).text) != 0)
        ok = path_cannot_write("a file", err);
    if (!ok)
        unlinkat(folder, UNFINISHED, 0);
    return ok;
}

bool entry_read(int folder, const struct entry_id *id, void *payload, size_t size_bytes, struct error *err)
{
    const struct entry_name name = entry_name(id);
    const int fd = openat(folder, name.text, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return error_set(err, ERR_IO, "cannot open %s: %s", name.text, strerror(errno));
    struct stat status;
    struct header stored;
    bool ok = (fstat(fd, &status) == 0 && (uint64_t)status.st_size == sizeof stored + size_bytes) ||
              error_set(err, ERR_CORRUPT, "%s is damaged: it has the wrong size", name.text);
    ok = ok && file_read_at(fd, name.text, 0, &stored, sizeof stored, err) &&
         file_read_at(fd, name.text, sizeof stored, payload, size_bytes, err);
    close(fd);
    if (!ok)
        return false;
    const struct header wanted = header_of(id, payload, size_bytes);
    return memcmp(&stored, &wanted, sizeof stored) == 0 ||
           error_set(err, ERR_CORRUPT, "%s is damaged: its header or checksum is wrong", name.text);
}
