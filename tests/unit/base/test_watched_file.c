#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/watched_file.h"
#include "support/check.h"

/* The file ends inside a block, and beyond what 32 bits can count. */
static const uint64_t FAR_OFFSET = (uint64_t)5 << 30;
static const char WORDS[] = "far away";

static void write_file(const char *words)
{
    const int fd = open("weights", O_WRONLY | O_CREAT, 0600);
    assert_int_equal(pwrite(fd, words, sizeof WORDS, (off_t)FAR_OFFSET), sizeof WORDS);
    static time_t n_writes; /* a clock's tick can be longer than this test */
    assert_int_equal(futimens(fd, (struct timespec[2]){{.tv_nsec = UTIME_OMIT}, {.tv_sec = ++n_writes}}), 0);
    close(fd);
}

static struct watched_file watch(const char *path, bool direct)
{
    struct error err;
    struct watched_file f;
    const int fd = open(path, O_RDONLY);
    assert_ok(watched_open(&f, path, fd, direct, &err), &err);
    close(fd);
    return f;
}

static _Alignas(DISK_BLOCK_BYTES) char blocks[2][DISK_BLOCK_BYTES];

static struct disk_read read_block(const struct watched_file *f, uint64_t offset, int block)
{
    struct error err;
    struct disk_reader *reader = disk_reader_new(&err);
    assert_ok(reader, &err);
    struct disk_read read = {f->fd, offset, blocks[block], .size_bytes = DISK_BLOCK_BYTES};
    disk_reader_start(reader, &read);
    disk_reader_wait(reader, &read);
    disk_reader_free(reader);
    return read;
}

static bool read_words(struct watched_file *f, struct error *err)
{
    memset(blocks[0], 0, DISK_BLOCK_BYTES);
    struct disk_read read = read_block(f, FAR_OFFSET, 0);
    const bool ok = watched_confirm(f, &read, sizeof WORDS, f->n_openings, err);
    assert_true(!ok || strcmp(read.to, WORDS) == 0);
    return ok;
}

static void only_the_first_bytes_are_ever_confirmed(void **state)
{
    (void)state;
    struct error err;
    for (int way = 0; way < 4; way++) {
        setenv("CAIRN_READER", way / 2 ? "threads" : "auto", 1);
        write_file(WORDS);
        struct watched_file f = watch("weights", way % 2);
        assert_ok(read_words(&f, &err), &err);
        write_file("far, too");
        assert_fails(read_words(&f, &err), &err, "weights has changed");
        assert_int_equal(truncate("weights", 10), 0);
        assert_fails(read_words(&f, &err), &err, "weights has 10 bytes");
        assert_int_equal(remove("weights"), 0);
        assert_fails(read_words(&f, &err), &err, "cannot read weights");
        write_file(WORDS);
        assert_ok(read_words(&f, &err), &err);
        watched_close(&f);
    }
}

static void a_read_from_before_the_mending_is_made_again(void **state)
{
    (void)state;
    struct error err;
    write_file(WORDS);
    struct watched_file f = watch("weights", true);
    write_file("far, too");
    const unsigned n_openings = f.n_openings;
    struct disk_read early = read_block(&f, FAR_OFFSET, 1);
    write_file(WORDS);
    assert_ok(read_words(&f, &err), &err);
    assert_ok(watched_confirm(&f, &early, sizeof WORDS, n_openings, &err), &err);
    assert_string_equal(early.to, WORDS);
    watched_close(&f);
}

/* Reading this process's address zero gives EIO. */
static void an_error_of_the_disk_names_the_file(void **state)
{
    (void)state;
    struct error err;
    struct watched_file f = watch("/proc/self/mem", false);
    struct disk_read read = read_block(&f, 0, 0);
    assert_fails(watched_confirm(&f, &read, 1, f.n_openings, &err), &err,
                 "/proc/self/mem: Input/output error");
    watched_close(&f);
}

int main(void)
{
    const struct CMUnitTest tests[] = {IN_SCRATCH_FOLDER(only_the_first_bytes_are_ever_confirmed),
                                       IN_SCRATCH_FOLDER(a_read_from_before_the_mending_is_made_again),
                                       cmocka_unit_test(an_error_of_the_disk_names_the_file)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
