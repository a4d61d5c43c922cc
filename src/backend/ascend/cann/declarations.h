/* CANN's calls and constants, as lists. CANN's own headers are not needed to build, and some are C++ only.
 * scripts/check_cann_headers.py compiles these lists against them, so this file includes and defines nothing
 * else. */
#pragma once

/* clang-format off */

#define CANN_DATA_TYPES(X) \
    X(ACL_FLOAT, 0) X(ACL_FLOAT16, 1) X(ACL_INT8, 2) X(ACL_INT32, 3) X(ACL_UINT8, 4) X(ACL_INT64, 9) \
    X(ACL_UINT64, 10) X(ACL_BOOL, 12) X(ACL_BF16, 27) X(ACL_INT4, 29) X(ACL_FLOAT8_E8M0, 37) X(ACL_FLOAT4_E2M1, 40)
#define CANN_FORMATS(X) X(ACL_FORMAT_ND, 2) X(ACL_FORMAT_FRACTAL_NZ, 29) X(ACL_FORMAT_FRACTAL_NZ_C0_16, 50)
#define CANN_COPY_KINDS(X) X(ACL_MEMCPY_HOST_TO_DEVICE, 1) X(ACL_MEMCPY_DEVICE_TO_HOST, 2)
#define CANN_MALLOC_POLICIES(X) X(ACL_MEM_MALLOC_HUGE_FIRST, 0)
#define CANN_MEMORY_KINDS(X) X(ACL_HBM_MEM, 1)
#define CANN_ERRORS(X) \
    X(ACL_ERROR_REPEAT_INITIALIZE, 100002) X(ACL_ERROR_BAD_ALLOC, 200000) X(ACL_ERROR_RT_MEMORY_ALLOCATION, 207001)
#define HCCL_DATA_TYPES(X) X(HCCL_DATA_TYPE_INT32, 2) X(HCCL_DATA_TYPE_FP32, 4)
#define HCCL_REDUCTIONS(X) X(HCCL_REDUCE_SUM, 0)
#define HCCL_RESULTS(X) X(HCCL_SUCCESS, 0)

#define CANN_ROOT_INFO_BYTES 4108
#define CANN_COMM_NAME_BYTES 128

/* X(result, name, parameters) */

#define CANN_RUNTIME_CALLS(X) \
    X(aclError, aclInit, (const char *)) \
    X(aclError, aclFinalize, (void)) \
    X(const char *, aclGetRecentErrMsg, (void)) \
    X(const char *, aclrtGetSocName, (void)) \
    X(aclError, aclrtGetDeviceCount, (uint32_t *)) \
    X(aclError, aclrtSetDevice, (int32_t)) \
    X(aclError, aclrtResetDevice, (int32_t)) \
    X(aclError, aclrtCreateContext, (aclrtContext *, int32_t)) \
    X(aclError, aclrtSetCurrentContext, (aclrtContext)) \
    X(aclError, aclrtDestroyContext, (aclrtContext)) \
    X(aclError, aclrtGetMemInfo, (aclrtMemAttr, size_t *, size_t *)) \
    X(aclError, aclrtMalloc, (void **, size_t, aclrtMemMallocPolicy)) \
    X(aclError, aclrtFree, (void *)) \
    X(aclError, aclrtMallocHost, (void **, size_t)) \
    X(aclError, aclrtFreeHost, (void *)) \
    X(aclError, aclrtMemcpyAsync, (void *, size_t, const void *, size_t, aclrtMemcpyKind, aclrtStream)) \
    X(aclError, aclrtCreateStream, (aclrtStream *)) \
    X(aclError, aclrtDestroyStreamForce, (aclrtStream)) \
    X(aclError, aclrtSynchronizeStreamWithTimeout, (aclrtStream, int32_t))

/* Older releases lack it. */
#define CANN_VERSION_CALLS(X) X(aclError, aclsysGetVersionStr, (char *, char *))

#define CANN_DESCRIPTOR_CALLS(X) \
    X(aclTensor *, aclCreateTensor, (const int64_t *, uint64_t, aclDataType, const int64_t *, int64_t, aclFormat, \
                                     const int64_t *, uint64_t, void *)) \
    X(aclScalar *, aclCreateScalar, (void *, aclDataType)) \
    X(aclIntArray *, aclCreateIntArray, (const int64_t *, uint64_t)) \
    X(aclTensorList *, aclCreateTensorList, (const aclTensor *const *, uint64_t)) \
    X(aclnnStatus, aclDestroyTensor, (const aclTensor *)) \
    X(aclnnStatus, aclDestroyScalar, (const aclScalar *)) \
    X(aclnnStatus, aclDestroyIntArray, (const aclIntArray *)) \
    X(aclnnStatus, aclDestroyTensorList, (const aclTensorList *)) \
    X(aclnnStatus, aclSetAclOpExecutorRepeatable, (aclOpExecutor *)) \
    X(aclnnStatus, aclDestroyAclOpExecutor, (aclOpExecutor *))

#define HCCL_CALLS(X) \
    X(HcclResult, HcclGetRootInfo, (HcclRootInfo *)) \
    X(HcclResult, HcclCommInitRootInfo, (uint32_t, const HcclRootInfo *, uint32_t, HcclComm *)) \
    X(HcclResult, HcclCommDestroy, (HcclComm)) \
    X(HcclResult, HcclGetCommName, (HcclComm, char *)) \
    X(HcclResult, HcclAllReduce, (void *, void *, uint64_t, HcclDataType, HcclReduceOp, HcclComm, aclrtStream)) \
    X(HcclResult, HcclReduceScatter, (void *, void *, uint64_t, HcclDataType, HcclReduceOp, HcclComm, aclrtStream)) \
    X(HcclResult, HcclAllGather, (void *, void *, uint64_t, HcclDataType, HcclComm, aclrtStream)) \
    X(HcclResult, HcclAlltoAll, (const void *, uint64_t, HcclDataType, const void *, uint64_t, HcclDataType, \
                                 HcclComm, aclrtStream)) \
    X(HcclResult, HcclSend, (void *, uint64_t, HcclDataType, uint32_t, HcclComm, aclrtStream)) \
    X(HcclResult, HcclRecv, (void *, uint64_t, HcclDataType, uint32_t, HcclComm, aclrtStream))

/* X(name, the parameters of aclnnNAMEGetWorkspaceSize before its last two). Some that are written are
 * declared const, as the vendor has them. */

#define CT const aclTensor *
#define MT aclTensor *
#define CL const aclTensorList *
#define ML aclTensorList *
#define CA const aclIntArray *
#define CS const aclScalar *

#define CANN_BASIC_OPERATORS(X) \
    X(Cast, CT, aclDataType, MT) \
    X(InplaceCopy, MT, CT) \
    X(InplaceFillScalar, MT, CS) \
    X(InplaceMaskedFillScalar, MT, CT, CS) \
    X(Add, CT, CT, CS, MT) \
    X(Adds, CT, CS, CS, MT) \
    X(Mul, CT, CT, MT) \
    X(Muls, CT, CS, MT) \
    X(Div, CT, CT, MT) \
    X(FloorDivides, CT, CS, MT) \
    X(Maximum, CT, CT, MT) \
    X(Clamp, CT, CS, CS, MT) \
    X(Abs, CT, MT) \
    X(Round, CT, MT) \
    X(Exp, CT, MT) \
    X(Log, CT, MT) \
    X(Rsqrt, CT, MT) \
    X(Sin, CT, MT) \
    X(Tanh, CT, MT) \
    X(Sigmoid, CT, MT) \
    X(Silu, CT, MT) \
    X(Relu, CT, CT) \
    X(GeluV2, CT, int64_t, MT) \
    X(EqTensor, CT, CT, MT) \
    X(GeTensor, CT, CT, MT) \
    X(LtScalar, CT, CS, MT) \
    X(GeScalar, CT, CS, MT) \
    X(SWhere, CT, CT, CT, MT) \
    X(ReduceSum, CT, CA, bool, aclDataType, MT) \
    X(Amax, CT, CA, bool, MT) \
    X(Cumsum, CT, int64_t, aclDataType, MT) \
    X(Softmax, CT, int64_t, MT) \
    X(Sort, CT, bool, int64_t, bool, MT, MT) \
    X(IndexSelect, CT, int64_t, CT, MT) \
    X(InplaceIndexCopy, MT, int64_t, CT, CT) \
    X(Matmul, CT, CT, MT, int8_t) \
    X(BatchMatMul, CT, CT, MT, int8_t) \
    X(RmsNorm, CT, CT, double, CT, CT) \
    X(LayerNorm, CT, CA, CT, CT, double, MT, MT, MT)

#define CANN_FUSED_OPERATORS(X) \
    X(AddRmsNorm, CT, CT, CT, double, MT, MT, MT) \
    X(SituGlu, CT, int64_t, double, double, bool, CT) \
    X(BlockAttnResPrepare, CT, CT, CT, MT, MT, MT, double) \
    X(BlockAttnResUpdate, MT, CT, CT, CT, CT, CT, double, MT) \
    X(WeightQuantBatchMatmulV2, CT, CT, CT, CT, CT, CT, CT, int, CT) \
    X(CausalConv1dFn, CT, CT, MT, CT, CT, CT, CT, CT, CT, CT, CT, const char *, int64_t, int64_t, MT) \
    X(CausalConv1dUpdate, CT, CT, MT, CT, CT, CT, CT, CT, CT, const char *, int64_t, int64_t, MT) \
    X(ChunkKdaFwd, CT, CT, CT, CT, CT, CT, CT, CT, CA, CA, const char *, double, int64_t, bool, double, bool, bool, \
      CT, CT, CT, CT, CT, CT, CT, CT, CT, CT, CT) \
    X(RecurrentKda, CT, CT, CT, CT, CT, MT, CT, CT, CT, CT, CT, const char *, double, bool, bool, bool, bool, bool, \
      bool, bool, double, bool, CT, CT) \
    X(NpuFormatCast, CT, MT) \
    X(MlaPrologV4WeightNz, CT, CT, CT, CT, CT, CT, CT, CT, CT, MT, MT, CT, CT, CT, CT, CT, CT, CT, CT, CT, CT, \
      double, double, char *, int64_t, int64_t, int64_t, int64_t, int64_t, int64_t, double, double, bool, \
      CT, CT, CT, CT, CT) \
    X(LightningIndexer, CT, CT, CT, CT, CT, CT, char *, char *, int64_t, int64_t, int64_t, int64_t, bool, CT, CT) \
    X(SparseFlashAttention, CT, CT, CT, CT, CT, CT, CT, CT, CT, double, int64_t, char *, char *, int64_t, int64_t, \
      int64_t, int64_t, bool, CT, CT, CT) \
    X(MoeGatingTopK, CT, CT, int64_t, int64_t, int64_t, int64_t, int64_t, int64_t, bool, double, double, CT, CT, CT) \
    X(MoeInitRoutingV3, CT, CT, CT, CT, int64_t, int64_t, int64_t, int64_t, int64_t, bool, int64_t, CA, int64_t, \
      CT, CT, CT, CT) \
    X(MoeFinalizeRoutingV2, CT, CT, CT, CT, CT, CT, CT, int64_t, CT) \
    X(GroupedMatmulV5, CL, CL, CL, CL, CL, CL, CL, CL, CT, CL, CL, CL, int64_t, int64_t, int64_t, int64_t, \
      aclIntArray *, ML, ML, ML) \
    X(GroupedMatmulWeightNz, CL, CL, CL, CL, CL, CL, CL, CL, CT, CL, CL, CL, int64_t, int64_t, int64_t, int64_t, \
      aclIntArray *, int64_t, ML, ML, ML) \
    X(MoeDistributeDispatchV2, CT, CT, CT, CT, CT, const char *, int64_t, int64_t, int64_t, const char *, int64_t, \
      int64_t, int64_t, int64_t, int64_t, int64_t, int64_t, int64_t, const char *, MT, MT, MT, MT, MT, MT, MT) \
    X(MoeDistributeCombineV2, CT, CT, CT, CT, CT, CT, CT, CT, CT, CT, CT, CT, const char *, int64_t, int64_t, \
      int64_t, const char *, int64_t, int64_t, int64_t, int64_t, int64_t, int64_t, int64_t, int64_t, int64_t, \
      const char *, MT)

/* clang-format on */
