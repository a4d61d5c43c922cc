/* The vendor's interface as a caller declares it, apart from the stand-in's own declarations. */
#ifndef STANDIN_TESTS_VENDOR_H
#define STANDIN_TESTS_VENDOR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct aclTensor *Tensor;
typedef struct aclScalar *Scalar;
typedef struct aclIntArray *Ints;
typedef struct aclTensorList *List;
typedef struct aclOpExecutor *Executor;
typedef struct {
    char internal[4108];
} HcclRootInfo;

enum { FLOAT, FLOAT16, INT8, INT32, UINT8, INT64 = 9, UINT64, DOUBLE, BOOLEAN, BFLOAT16 = 27, INT4 = 29 };
enum { E5M2 = 35, E4M3, E8M0, E2M1 = 40, E1M2 };
enum { FORMAT_ND = 2, FORMAT_NZ = 29, FORMAT_NZ_16 = 50, FORMAT_NZ_32 };
enum { TO_DEVICE = 1, TO_HOST, ON_DEVICE };

int aclInit(const char *config);
int aclFinalize(void);
const char *aclGetRecentErrMsg(void);
const char *aclrtGetSocName(void);
int aclsysGetVersionStr(const char *package, char *version);
int aclrtGetDeviceCount(uint32_t *count);
int aclrtSetDevice(int32_t device);
int aclrtGetDevice(int32_t *device);
int aclrtResetDevice(int32_t device);
int aclrtCreateContext(void **context, int32_t device);
int aclrtGetCurrentContext(void **context);
int aclrtSetCurrentContext(void *context);
int aclrtDestroyContext(void *context);
int aclrtGetMemInfo(int kind, size_t *free_bytes, size_t *total);
int aclrtMalloc(void **address, size_t size, int policy);
int aclrtFree(void *address);
int aclrtMallocHost(void **address, size_t size);
int aclrtFreeHost(void *address);
int aclrtMemcpy(void *to, size_t room, const void *from, size_t size, int kind);
int aclrtMemcpyAsync(void *to, size_t room, const void *from, size_t size, int kind, void *on);
int aclrtMemcpy2dAsync(void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width,
                       size_t height, int kind, void *on);
int aclrtMemset(void *address, size_t room, int32_t value, size_t size);
int aclrtMemsetAsync(void *address, size_t room, int32_t value, size_t size, void *on);
int aclrtCreateStream(void **created);
int aclrtDestroyStream(void *on);
int aclrtDestroyStreamForce(void *on);
int aclrtStreamAbort(void *on);
int aclrtSynchronizeStream(void *on);
int aclrtSynchronizeStreamWithTimeout(void *on, int32_t ms);
int aclrtSynchronizeDevice(void);
int aclrtCreateEvent(void **event);
int aclrtDestroyEvent(void *event);
int aclrtRecordEvent(void *event, void *on);
int aclrtStreamWaitEvent(void *on, void *event);
int aclrtSynchronizeEvent(void *event);
int aclrtEventElapsedTime(float *ms, void *from, void *to);
int aclmdlRICaptureBegin(void *on, int mode);
int aclmdlRICaptureEnd(void *on, void **graph);
int aclmdlRIExecuteAsync(void *graph, void *on);
int aclmdlRIDestroy(void *graph);

Tensor aclCreateTensor(const int64_t *dims, uint64_t rank, int type, const int64_t *strides, int64_t offset,
                       int format, const int64_t *storage, uint64_t storage_rank, void *address);
Scalar aclCreateScalar(void *value, int type);
Ints aclCreateIntArray(const int64_t *values, uint64_t n);
List aclCreateTensorList(const Tensor *tensors, uint64_t n);
int aclDestroyTensor(Tensor tensor);
int aclDestroyScalar(Scalar scalar);
int aclDestroyIntArray(Ints array);
int aclDestroyTensorList(List list);
int aclSetAclOpExecutorRepeatable(Executor prepared);
int aclDestroyAclOpExecutor(Executor prepared);
int aclSetInputTensorAddr(Executor prepared, size_t index, Tensor tensor, void *address);
int aclSetOutputTensorAddr(Executor prepared, size_t index, Tensor tensor, void *address);

#define OPERATOR(name, ...)                                          \
    int name##GetWorkspaceSize(__VA_ARGS__, uint64_t *, Executor *); \
    int name(void *, uint64_t, Executor, void *)

int HcclGetRootInfo(HcclRootInfo *info);
int HcclCommInitRootInfo(uint32_t n, const HcclRootInfo *info, uint32_t rank, void **comm);
int HcclCommInitClusterInfo(const char *path, uint32_t rank, void **comm);
int HcclCommInitAll(uint32_t n, int32_t *devices, void **comms);
int HcclCommDestroy(void *comm);
int HcclGetCommName(void *comm, char *name);
int HcclGetRankSize(void *comm, uint32_t *size);
int HcclGetRankId(void *comm, uint32_t *rank);
int HcclGetCommAsyncError(void *comm, int *error);
int HcclBarrier(void *comm, void *on);
int HcclAllReduce(void *from, void *to, uint64_t n, int type, int op, void *comm, void *on);
int HcclReduceScatter(void *from, void *to, uint64_t n, int type, int op, void *comm, void *on);
int HcclAllGather(void *from, void *to, uint64_t n, int type, void *comm, void *on);
int HcclBroadcast(void *buffer, uint64_t n, int type, uint32_t root, void *comm, void *on);
int HcclSend(void *from, uint64_t n, int type, uint32_t rank, void *comm, void *on);
int HcclRecv(void *to, uint64_t n, int type, uint32_t rank, void *comm, void *on);
int HcclAlltoAll(const void *from, uint64_t n_sent, int sent_type, const void *to, uint64_t n_received,
                 int received_type, void *comm, void *on);
int HcclAlltoAllV(const void *from, const void *n_sent, const void *sent_at, int sent_type, const void *to,
                  const void *n_received, const void *received_at, int received_type, void *comm, void *on);

#endif
