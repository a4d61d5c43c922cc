/* A caller of the stand-in, for its tests. What these functions make lasts until stop(). */
#ifndef STANDIN_TESTS_CALLER_H
#define STANDIN_TESTS_CALLER_H

#include "vendor.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#define A2 "ASCEND_STANDIN_SOC=Ascend910B2"
#define A5 "ASCEND_STANDIN_SOC=Ascend950DT_9582"
enum { NULL_POINTER = 161001, INVALID = 161002, WRONG_CHIP = 361001, INNER = 561000, BAD_INDEX = 507035 };

struct shape {
    size_t rank;
    int64_t dims[8];
};
struct values {
    size_t n;
    const float *items;
};
#define COUNT_OF(type, ...) (sizeof((type[]){__VA_ARGS__}) / sizeof(type))
#define S(...) ((struct shape){COUNT_OF(int64_t, __VA_ARGS__), {__VA_ARGS__}})
#define NO_DIMS ((struct shape){0})
#define V(...) ((struct values){COUNT_OF(float, __VA_ARGS__), (float[]){__VA_ARGS__}})
#define BYTES(...) ((const uint8_t[]){__VA_ARGS__})

extern void *stream;
extern uint64_t wanted_bytes; /* these two are from the last phase one */
extern Executor executor;

/* `variables` is NAME=VALUE words. start also opens device 0 and a stream, and stops what was running. */
void set_variables(const char *variables);
void open_device(int device);
void start(const char *variables);
int stop(void **state);
#define TEST(function) cmocka_unit_test_teardown(function, stop)

void *host_bytes(size_t size);                         /* zeros */
void *device_bytes(size_t size, const void *contents); /* contents may be NULL */
Tensor raw(int type, struct shape shape, const void *contents);
Tensor blank(int type, struct shape shape);
Tensor filled(int type, struct shape shape, struct values values);
Tensor floats(struct shape shape, struct values values);
Tensor view(Tensor base, struct shape shape, struct shape strides, int64_t offset);
Tensor tiled(int type, struct shape shape, struct shape strides, int format, struct shape storage,
             void *address);
void *address_of(Tensor tensor);
int type_of(Tensor tensor);
int64_t n_stored(Tensor tensor); /* the elements of all its storage */
int64_t count_of(struct shape shape);
int bits_of(int type);
List list_of(size_t n, const Tensor *items); /* it takes them over, so each may be in one only */
Scalar real(double value);
Scalar whole(int64_t value);
Ints ints(struct shape values);

void read_floats(Tensor tensor, float *out);
void expect_near(Tensor tensor, struct values values, double tolerance);
void expect(Tensor tensor, struct values values); /* exactly; NaN matches NaN */
void expect_bytes(const void *address, const void *bytes, size_t size);
void expect_message(const char *part);

int launch(int phase_two(void *, uint64_t, Executor, void *));
#define PREPARE(name, ...) name##GetWorkspaceSize(__VA_ARGS__, &wanted_bytes, &executor)
#define OK(call) check_code(call, 0, NULL, __FILE__, __LINE__)
#define FAILS(call, code, part) check_code(call, code, part, __FILE__, __LINE__)
#define QUEUE(name, ...) (OK(PREPARE(name, __VA_ARGS__)), OK(launch(name)))
#define RUN(name, ...) (QUEUE(name, __VA_ARGS__), OK(aclrtSynchronizeStream(stream)))
#define REFUSED(part, name, ...) FAILS(PREPARE(name, __VA_ARGS__), INVALID, part)
void check_code(int code, int wanted, const char *part, const char *file, int line);

#endif
