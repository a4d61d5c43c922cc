#include "checkpoint/shard.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/json.h"

enum { LENGTH_BYTES = 8, MAX_HEADER_BYTES = 100 * 1000 * 1000 /* the format's own limit */ };

static const struct element_type {
    const char *name;
    uint64_t bits;
    bool is_known;
    enum dtype type;
} element_types[] = {
    {"U8", 8, true, DTYPE_U8},      {"BF16", 16, true, DTYPE_BF16}, {"F32", 32, true, DTYPE_F32},
    {"F16", 16, true, DTYPE_F16},   {"I32", 32, true, DTYPE_I32},   {.name = "BOOL", .bits = 8},
    {.name = "I8", .bits = 8},      {.name = "I16", .bits = 16},    {.name = "U16", .bits = 16},
    {.name = "U32", .bits = 32},    {.name = "I64", .bits = 64},    {.name = "U64", .bits = 64},
    {.name = "F64", .bits = 64},    {.name = "C64", .bits = 64},    {.name = "F8_E4M3", .bits = 8},
    {.name = "F8_E5M2", .bits = 8}, {.name = "F8_E8M0", .bits = 8}, {.name = "F6_E2M3", .bits = 6},
    {.name = "F6_E3M2", .bits = 6}, {.name = "F4", .bits = 4},
};

static bool read_size(const json_t *value, uint64_t *size)
{
    *size = (uint64_t)json_integer_value(value);
    return json_is_integer(value) && json_integer_value(value) >= 0;
}

static bool parse_shape(const json_t *shape, struct stored_tensor *t, struct error *err)
{
    if (!json_is_array(shape) || json_array_size(shape) > STORED_MAX_RANK)
        return error_set(err, ERR_CORRUPT, "shape must be a list of at most %d sizes", STORED_MAX_RANK);
    t->rank = (int)json_array_size(shape);
    t->n_elements = 1;
    for (int i = 0; i < t->rank; i++) {
        if (!read_size(json_array_get(shape, (size_t)i), &t->shape[i]))
            return error_set(err, ERR_CORRUPT, "shape must hold whole numbers, none negative");
        if (!checked_mul(t->n_elements, t->shape[i], &t->n_elements))
            return error_set(err, ERR_CORRUPT, "shape is impossibly large");
    }
    return true;
}

static bool parse_offsets(const json_t *offsets, uint64_t data_start, struct stored_tensor *t,
                          struct error *err)
{
    uint64_t begin, end;
    if (json_array_size(offsets) != 2 || !read_size(json_array_get(offsets, 0), &begin) ||
        !read_size(json_array_get(offsets, 1), &end) || end < begin)
        return error_set(err, ERR_CORRUPT, "data_offsets must be two whole numbers in rising order");
    t->offset = data_start + begin; /* JSON integers are below 2^63, so no sum here overflows */
    t->size_bytes = end - begin;
    return true;
}

/* The format gains types over time. One that the table lacks has no size to check. */
static bool check_type(struct stored_tensor *t, struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(element_types); i++) {
        const struct element_type *e = &element_types[i];
        if (strcmp(e->name, t->type_name) != 0)
            continue;
        t->type_is_known = e->is_known;
        t->type = e->type;
        uint64_t bits;
        if (!checked_mul(t->n_elements, e->bits, &bits) || bits % 8 || bits / 8 != t->size_bytes)
            return error_set(err, ERR_CORRUPT,
                             "its shape has %" PRIu64 " values of %s, but its data has %" PRIu64 " bytes",
                             t->n_elements, e->name, t->size_bytes);
        break;
    }
    return true;
}

static const char *keep_string(char **room, const char *text)
{
    char *copy = *room;
    *room = stpcpy(copy, text) + 1;
    return copy;
}

static bool parse_tensor(const json_t *entry, uint64_t data_start, char **room, struct stored_tensor *t,
                         struct error *err)
{
    const char *type_name = json_string_value(json_object_get(entry, "dtype"));
    if (!type_name)
        return error_set(err, ERR_CORRUPT, "dtype must be a string");
    t->type_name = keep_string(room, type_name);
    return parse_shape(json_object_get(entry, "shape"), t, err) &&
           parse_offsets(json_object_get(entry, "data_offsets"), data_start, t, err) && check_type(t, err);
}

static bool parse_header(struct shard *s, const char *text, size_t length, struct error *err)
{
    json_error_t fault;
    json_t *header = json_loadb(text, length, JSON_REJECT_DUPLICATES, &fault);
    bool ok = json_is_object(header) ||
              error_set(err, ERR_CORRUPT, "%s has a damaged header (%s); download it again", s->path,
                        header ? "it is no JSON object" : fault.text);
    json_object_del(header, "__metadata__");
    s->tensors = xcalloc(json_object_size(header), sizeof *s->tensors);
    char *room = s->strings = xmalloc(length); /* no string is longer than its JSON spelling */
    for (void *at = json_object_iter(header); ok && at; at = json_object_iter_next(header, at)) {
        struct stored_tensor *t = &s->tensors[s->n_tensors++];
        *t = (struct stored_tensor){
            .name = keep_string(&room, json_object_iter_key(at)), .path = s->path, .fd = s->fd};
        struct error why;
        ok = parse_tensor(json_object_iter_value(at), LENGTH_BYTES + length, &room, t, &why) ||
             error_set(err, ERR_CORRUPT, "%s: tensor %.200s: %s; download the file again", s->path, t->name,
                       why.message);
    }
    json_decref(header);
    return ok;
}

static bool read_header_length(const struct shard *s, uint64_t file_bytes, uint64_t *length,
                               struct error *err)
{
    uint8_t start[64] = {0};
    const size_t n = MIN(file_bytes, sizeof start);
    if (!file_read_at(s->fd, s->path, 0, start, n, err) || !file_refuse_lfs_pointer(s->path, start, n, err))
        return false;
    *length = 0;
    for (int i = 0; i < LENGTH_BYTES; i++)
        *length |= (uint64_t)start[i] << 8 * i;
    if (*length > MAX_HEADER_BYTES)
        return error_set(err, ERR_CORRUPT,
                         "%s is not a safetensors file, whose header has %d MB at most; download it again",
                         s->path, MAX_HEADER_BYTES / 1000000);
    if (LENGTH_BYTES + *length > file_bytes)
        return error_set(err, ERR_CORRUPT,
                         "%s is too short: it ends inside its header, at %" PRIu64
                         " bytes; download it again",
                         s->path, file_bytes);
    return true;
}

static int by_position(const void *left, const void *right)
{
    const struct stored_tensor *a = left, *b = right;
    if (a->offset != b->offset)
        return a->offset < b->offset ? -1 : 1;
    return (a->size_bytes > b->size_bytes) - (a->size_bytes < b->size_bytes);
}

static bool check_layout(struct shard *s, uint64_t data_start, uint64_t file_bytes, struct error *err)
{
    qsort(s->tensors, s->n_tensors, sizeof *s->tensors, by_position);
    uint64_t end = data_start;
    for (size_t i = 0; i < s->n_tensors; i++) {
        const struct stored_tensor *t = &s->tensors[i];
        if (i > 0 && t->offset < end)
            return error_set(err, ERR_CORRUPT,
                             "%s: tensors %.200s and %.200s overlap; download the file again", s->path,
                             t[-1].name, t->name);
        end = t->offset + t->size_bytes;
    }
    if (end != file_bytes)
        return error_set(err, ERR_CORRUPT,
                         "%s is %s than its header says (%" PRIu64 " bytes, not %" PRIu64
                         "); download it again",
                         s->path, file_bytes < end ? "shorter" : "longer", file_bytes, end);
    return true;
}

static bool open_file(struct shard *s, uint64_t *file_bytes, struct error *err)
{
    struct stat info;
    s->fd = open(s->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a named pipe must not make us wait */
    if (s->fd < 0 && errno == ENOENT)
        return error_set(err, ERR_NOT_FOUND, "%s %s; download it again", s->path,
                         lstat(s->path, &info) == 0 ? "is a link whose target is missing" : "is missing");
    if (s->fd < 0 || fstat(s->fd, &info) != 0)
        return error_set(err, ERR_IO, "cannot read %s: %s", s->path, strerror(errno));
    if (!S_ISREG(info.st_mode))
        return error_set(err, ERR_CORRUPT, "%s is not a plain file; download it again", s->path);
    *file_bytes = (uint64_t)info.st_size;
    return true;
}

struct shard *shard_open(const char *path, struct error *err)
{
    struct shard *s = xcalloc(1, sizeof *s);
    s->path = xstrdup(path);
    uint64_t file_bytes = 0, length = 0;
    bool ok = open_file(s, &file_bytes, err) && read_header_length(s, file_bytes, &length, err);
    if (ok) {
        char *text = xmalloc(length);
        ok = file_read_at(s->fd, path, LENGTH_BYTES, text, length, err) &&
             parse_header(s, text, length, err) && check_layout(s, LENGTH_BYTES + length, file_bytes, err);
        free(text);
    }
    if (ok)
        return s;
    shard_close(s);
    return NULL;
}

void shard_close(struct shard *s)
{
    if (!s)
        return;
    if (s->fd >= 0)
        close(s->fd);
    free(s->strings);
    free(s->tensors);
    free(s->path);
    free(s);
}
