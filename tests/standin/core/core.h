/* The state that the stand-in's libraries share.
 *
 * One lock guards all of it. An entry point holds the lock from ENTER until it returns. Each stream has a
 * thread that runs its jobs, but only those that a synchronisation has released; a job gives up the lock
 * while it computes or waits. */
#ifndef STANDIN_CORE_H
#define STANDIN_CORE_H

#include "standin.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>

#pragma GCC visibility push(default)

enum {
    ACL_INVALID_PARAM = 100000,
    ACL_UNINITIALISED = 100001,
    ACL_REPEAT_INITIALISE = 100002,
    ACL_INVALID_FILE = 100003,
    ACL_REPEAT_FINALISE = 100037,
    ACL_RT_FAILURE = 500003,
    RT_PARAM_INVALID = 107000,
    RT_INVALID_DEVICE = 107001,
    RT_CONTEXT_NULL = 107002,
    RT_STREAM_CONTEXT = 107003,
    RT_STREAM_ABORT = 107023,
    RT_STREAM_CAPTURED = 107027,
    RT_STREAM_NOT_CAPTURED = 107029,
    RT_CAPTURE_FORBIDS = 107030,
    RT_MODEL_RUNNING = 107037,
    RT_CAPTURE_WRONG_THREAD = 107038,
    RT_NOT_SUPPORTED = 207000,
    RT_OUT_OF_MEMORY = 207001,
    RT_NO_DEVICE = 207004,
    RT_AICORE_EXCEPTION = 507015,
    RT_AICPU_EXCEPTION = 507018,
    RT_VECTOR_EXCEPTION = 507035,
    RT_SYNC_TIMEOUT = 507046,
    RT_COLLECTIVE_TIMEOUT = 507048,
    RT_CAPTURE_SPOILED = 507903,
    HCCL_PARA = 1,
    HCCL_PTR = 2,
    HCCL_INTERNAL = 4,
    HCCL_NOT_SUPPORTED = 5,
    HCCL_TIMEOUT = 9,
    HCCL_CONNECT = 11,
    HCCL_RUNTIME = 15,
    HCCL_REMOTE = 21,
};

enum { MAX_DEVICES = 64, MESSAGE_SIZE = 512 };

/* ---- settings.c: the environment, as read at the first call and again by aclInit ---- */

struct settings {
    const char *soc;
    enum chip chip;
    char cann[64];
    int cann_major, cann_minor;
    int n_devices;
    size_t device_bytes;
    char counts[1024]; /* a folder, or empty */
    char skewed[128];  /* an operator, or empty */
    float skew;
};

const struct settings *settings(void);
void settings_load(void);
double setting_number(const char *variable, double otherwise);
_Noreturn void standin_die(const char *format, ...) PRINTF(1); /* for a test's own mistakes */
void *standin_alloc(size_t bytes);                             /* zeroed */
double standin_seconds(void);

/* ---- faults.c: failures on demand ---- */

enum moment { AT_CALL, AT_RUN };
enum { FAULT_HANG = -1 };
void faults_load(const char *all);
/* Counts this occurrence. Returns 0, the code to fail with, or FAULT_HANG. */
int fault_due(const char *name, const char *suffix, enum moment moment, int device);

/* ---- calls.c: entering and leaving ---- */

void standin_lock(void);
void standin_unlock(void);
/* Sleeps without the lock. The deadline is in standin_seconds, or INFINITY; false means that it has passed.
 */
bool standin_wait(pthread_cond_t *condition, double deadline);

struct context {
    int device;
    struct stream *default_stream;
};
extern bool standin_initialised;
struct context *context_current(void); /* of this thread, or NULL */
void context_set(struct context *context);

enum table { CALLS, PHASE_ONE_CALLS, PHASE_TWO_CALLS, KERNELS, REPLAYED, N_TABLES };
enum needs { NEEDS_NOTHING, NEEDS_INIT, NEEDS_CONTEXT };

/* Takes the lock, counts the call, and returns 0 or the code that it has to fail with. */
int call_enter(const char *name, enum table table, enum needs needs);
void call_concerns(int device); /* before entering a call that names a device other than the current one */
void call_leave(const int *unused);
#define ENTER_AS(name, table, needs, refused)                                             \
    __attribute__((cleanup(call_leave))) const int code = call_enter(name, table, needs); \
    if (code)                                                                             \
    return refused
#define ENTER(needs) ENTER_AS(__func__, CALLS, needs, code)
#define ENTER_OR_NULL(needs) ENTER_AS(__func__, CALLS, needs, NULL)

const char *call_name(void);
void call_explain(const char *format, ...) PRINTF(1); /* for aclGetRecentErrMsg */
void call_vexplain(const char *format, va_list arguments) __attribute__((format(printf, 1, 0)));
#define REFUSE(code, ...) (call_explain(__VA_ARGS__), (code))
const char *call_take_messages(void);

/* ---- counts.c ---- */

enum counter {
    COPIES_TO_DEVICE,
    BYTES_TO_DEVICE,
    COPIES_TO_HOST,
    BYTES_TO_HOST,
    COPIES_ON_DEVICE,
    BYTES_ON_DEVICE,
    BLOCKING_COPIES,
    ALLOCATIONS,
    HOST_ALLOCATIONS,
    SYNCHRONISATIONS,
    REFUSALS,
    N_COUNTERS,
};
void count_name(enum table table, const char *name); /* name: a literal */
void count_add(enum counter counter, uint64_t n);
void counts_end_interval(void);
void counts_write_totals(void);

/* ---- objects.c: handles ----
 *
 * A handle is live from object_new to object_retire, and its memory lasts while it is live or held. After
 * that it waits behind many others to be used again for the same kind, so a stale handle is seen to be stale.
 */

enum kind { TENSOR, SCALAR, INT_ARRAY, TENSOR_LIST, EXECUTOR, CONTEXT, STREAM, EVENT, GRAPH, COMM, N_KINDS };
void *object_new(enum kind kind, size_t size, void (*clear)(void *object)); /* zeroed; clear may be NULL */
bool object_is(const void *object, enum kind kind);                         /* and is live */
void object_retire(const void *object);
void object_hold(const void *object);
void object_drop(const void *object);
size_t objects_live(enum kind kind);

/* ---- memory.c ---- */

enum { PINNED = -1, PAGEABLE = -2 };            /* owners of memory, besides the devices */
void *memory_allocate(size_t bytes, int owner); /* NULL if there is no room */
bool memory_free(void *address, int owner);
int memory_owner(const void *address);
/* What stands behind the range, if it lies in one live allocation of the owner; else NULL. */
unsigned char *memory_reach(const void *address, size_t bytes, int owner);
size_t memory_used(int device);
size_t memory_peak(void);
size_t memory_blocks(bool pinned);
/* Between these, what was reached stays mapped even if it is freed. They give up the lock and take it back.
 */
void memory_work_begin(void);
void memory_work_end(void);

/* ---- stream.c ---- */

struct job {
    struct job *next;
    const char *name;                 /* of the call that queued it */
    void (*run)(struct job *job);     /* fails through job_fail */
    void (*release)(struct job *job); /* may be NULL */
};

struct graph {
    struct context *context;
    struct job *first, **last;
    int mode, n_queued;
    pthread_t thread;
    bool spoiled;
};

struct stream {
    struct context *context;
    struct stream *next; /* of all live streams */
    struct job *first, **last;
    uint64_t n_queued, n_released, n_done;
    pthread_cond_t released;
    struct graph *capture;
    atomic_bool aborting;
    int error;
    char message[MESSAGE_SIZE];
};

struct stream *stream_new(struct context *context);
void stream_destroy(struct stream *stream); /* drops its work */
void stream_abort(struct stream *stream);
struct stream *streams(void);
/* Checks that a caller's handle is a stream of the current context; NULL is its default stream. */
int stream_find(void *handle, struct stream **stream);
/* `size` bytes that begin with a job, zeroed, at the end of the stream or of the graph that it is capturing.
 */
void *stream_queue(struct stream *stream, size_t size, void (*run)(struct job *),
                   void (*release_job)(struct job *));
void stream_release(struct stream *stream, uint64_t position); /* lets the first `position` jobs run */
/* Releases them and waits. Returns the stream's error, or RT_SYNC_TIMEOUT. */
int stream_wait(struct stream *stream, uint64_t position, double deadline);
int streams_forbid_blocking(void); /* 0, or a refusal because a graph is being captured */

/* On a stream's own thread. */
void jobs_replay(const struct graph *graph);
void job_follow(struct stream *other, uint64_t position);
bool job_fail(int code, const char *format, ...) PRINTF(2); /* returns false; needs no lock */
bool job_vfail(int code, const char *format, va_list arguments) __attribute__((format(printf, 2, 0)));
bool job_is_aborted(void);
int job_device(void);
void jobs_free(struct job *first);

/* ---- scratch.c: op_scratch, which is by thread ---- */

void scratch_reset(void);
void scratch_free(void);

/* ---- tensor.c, values.c, overlap.c ---- */

int64_t tensor_span(const struct tensor *t); /* elements from its first to its last */
int64_t tensor_storage_bytes(const struct tensor *t);
bool tensor_same_view(const struct tensor *a, const struct tensor *b);
bool tensors_overlap(const struct tensor *a, const struct tensor *b);
bool tensor_overlaps_itself(const struct tensor *t);
void ints_decode(enum type type, const void *elements, int64_t n, int64_t *out); /* of integer types */
void ints_encode(enum type type, const int64_t *values, int64_t n, void *out);

/* ---- op.c, launch.c ---- */

struct argument {
    struct tensor tensor;
    const struct tensor *descriptor; /* the caller's, which has the address for the next launch */
    unsigned role;
    int input_index, output_index;
    struct argument *next;
};

struct op {
    const char *name;
    kernel *run;
    void *arguments;
    struct argument *first, **last;
    int n_tensors, n_inputs, n_outputs;
    struct kept *kept; /* all that it allocated */
    struct comm *comm;
    int status, device;
    uint64_t workspace_bytes;
    bool repeatable;
};

bool op_check_overlaps(const struct op *op); /* explains a false */

/* ---- comm.c: a communicator is a socket between each two ranks ---- */

enum { COMM_NAME_SIZE = 128, EVERY_RANK = -1 };

struct comm {
    struct comm *next; /* of all live communicators */
    char name[COMM_NAME_SIZE];
    int rank, size, device;
    int *sockets; /* by rank; -1 for this one */
    int64_t buffer_bytes;
    double timeout_seconds;
    enum { UNUSED, USED_BY_HCCL, USED_BY_OPERATORS } use;
    pthread_mutex_t exchanging;
    atomic_int error;
};

struct comm *comm_new(const char *name, int rank, int size, int device); /* with no sockets yet */
void comm_destroy(struct comm *comm);
/* op_exchange for a job, with every rank or with one. */
bool comm_exchange(struct comm *comm, int peer, const char *terms, const struct parcel *sent,
                   struct parcel *received);

#pragma GCC visibility pop
#endif
