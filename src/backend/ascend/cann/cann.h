/* CANN, Huawei's toolkit, found at run time under $ASCEND_TOOLKIT_HOME/lib64. A process loads it once. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "backend/ascend/cann/declarations.h"
#include "base/error.h"

typedef int aclError;
typedef int32_t aclnnStatus;
typedef void *aclrtStream, *aclrtContext, *HcclComm;
typedef struct aclTensor aclTensor;
typedef struct aclScalar aclScalar;
typedef struct aclIntArray aclIntArray;
typedef struct aclTensorList aclTensorList;
typedef struct aclOpExecutor aclOpExecutor;
typedef struct {
    char internal[CANN_ROOT_INFO_BYTES];
} HcclRootInfo;

#define AS_ENUMERATOR(name, value) name = (value),
typedef enum { CANN_DATA_TYPES(AS_ENUMERATOR) } aclDataType;
typedef enum { CANN_FORMATS(AS_ENUMERATOR) } aclFormat;
typedef enum { CANN_COPY_KINDS(AS_ENUMERATOR) } aclrtMemcpyKind;
typedef enum { CANN_MALLOC_POLICIES(AS_ENUMERATOR) } aclrtMemMallocPolicy;
typedef enum { CANN_MEMORY_KINDS(AS_ENUMERATOR) } aclrtMemAttr;
typedef enum { HCCL_DATA_TYPES(AS_ENUMERATOR) } HcclDataType;
typedef enum { HCCL_REDUCTIONS(AS_ENUMERATOR) } HcclReduceOp;
typedef enum { HCCL_RESULTS(AS_ENUMERATOR) } HcclResult;
enum { CANN_ERRORS(AS_ENUMERATOR) };

enum { NZ_TILE = 16 }; /* the side of a tile in the NZ formats */

#define AS_OPERATOR_NUMBER(name, ...) ACLNN_##name,
enum aclnn {
    CANN_BASIC_OPERATORS(AS_OPERATOR_NUMBER) ACLNN_FIRST_FUSED,
    ACLNN_LAST_BASIC = ACLNN_FIRST_FUSED - 1,
    CANN_FUSED_OPERATORS(AS_OPERATOR_NUMBER) ACLNN_OPERATORS
};

/* An operator has two phases. The first, which has its name here, checks the arguments on the host and makes
 * an executor. The second queues that. */
#define AS_CALL(result, name, parameters) result(*name) parameters; /* NOLINT(bugprone-macro-parentheses) */
#define AS_FIRST_PHASE(name, ...) \
    aclnnStatus (*name)(__VA_ARGS__, uint64_t *, aclOpExecutor **); /* NOLINT(bugprone-macro-parentheses) */

struct cann {
    CANN_RUNTIME_CALLS(AS_CALL)
    CANN_VERSION_CALLS(AS_CALL)
    CANN_DESCRIPTOR_CALLS(AS_CALL)
    HCCL_CALLS(AS_CALL)
    CANN_BASIC_OPERATORS(AS_FIRST_PHASE)
    CANN_FUSED_OPERATORS(AS_FIRST_PHASE)
    /* NULL for a fused operator that this toolkit lacks. */
    aclnnStatus (*second_phases[ACLNN_OPERATORS])(void *, uint64_t, aclOpExecutor *, aclrtStream);
    char home[1024];
};

/* Without its "aclnn". */
const char *aclnn_name(enum aclnn number);

/* Any thread may call these. The runtime is initialised while anyone has it. HCCL is loaded only if asked
 * for, since one rank needs none. */
const struct cann *cann_acquire(bool with_hccl, struct error *err);
void cann_release(const struct cann *cann); /* takes NULL */

/* Returns whether the code is a success. If not, the message has the call, the code and the vendor's text. */
bool cann_check(const struct cann *cann, const char *call, int code, struct error *err);

#define CANN_CALL(cann, err, name, ...) cann_check(cann, #name, (int)(cann)->name(__VA_ARGS__), err)
