/* What every unit test includes: cmocka, and the checks and scratch files that it lacks. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/error.h"

/* Unlike cmocka's assert_float_equal, this fails on NaN. */
#define assert_close(got, want, tolerance) check_close(got, want, tolerance, #got, __FILE__, __LINE__)
void check_close(double got, double want, double tolerance, const char *what, const char *file, int line);

/* Fails with the error's message unless `outcome` is true or a pointer. */
#define assert_ok(outcome, err) ((outcome) ? (void)0 : fail_with(err, __FILE__, __LINE__))
_Noreturn void fail_with(const struct error *err, const char *file, int line);

/* `outcome` must be false or NULL, with `words` in the error's message. */
#define assert_fails(outcome, err, words) check_fails(!!(outcome), err, words, __FILE__, __LINE__)
void check_fails(bool ok, const struct error *err, const char *words, const char *file, int line);

/* A new empty folder. scratch_folder_free removes it with all that it holds. */
char *scratch_folder_new(void);
void scratch_folder_free(char *folder);

/* Writes a file in a folder, and returns its path, which the caller frees. */
char *scratch_file(const char *folder, const char *name, const void *bytes, size_t length);

/* Lists a test that runs with a new empty folder as its working folder. */
#define IN_SCRATCH_FOLDER(test) cmocka_unit_test_setup_teardown(test, scratch_enter, scratch_leave)
int scratch_enter(void **state);
int scratch_leave(void **state);
