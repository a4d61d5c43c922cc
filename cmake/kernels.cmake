# Sets kernel_sources. Only a kernel's own file is compiled for its instruction set, so the program
# starts on any CPU of its architecture.
file(GLOB kernel_sources CONFIGURE_DEPENDS src/kernels/*.c src/kernels/reference/*.c src/kernels/check/*.c)

# The packers and the plain C products are written for the compiler to vectorise.
if(NOT CAIRN_SANITIZE)
    set_source_files_properties(src/kernels/panel.c src/kernels/reference/gemm.c src/base/dtype.c
        PROPERTIES COMPILE_OPTIONS -O3)
endif()

macro(add_kernels file)
    list(APPEND kernel_sources src/kernels/${file})
    set_source_files_properties(src/kernels/${file} PROPERTIES COMPILE_OPTIONS "${ARGN}")
endmacro()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    set(avx2 -mavx2 -mfma -mf16c)
    set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
    add_kernels(x86/avx2.c ${avx2})
    add_kernels(x86/avx512.c ${avx512})
    add_kernels(x86/avx512vnni.c ${avx512} -mavx512vnni)
    add_kernels(x86/avx512bf16.c ${avx512} -mavx512bf16)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
    add_kernels(arm/neon.c -march=armv8-a)
    add_kernels(arm/dotprod.c -march=armv8.2-a+dotprod)
endif()

# A kernel has no thread or state of its own, and watching each of its loads would take most of a test's time.
if(CAIRN_SANITIZE STREQUAL "thread")
    set_property(SOURCE ${kernel_sources} APPEND PROPERTY COMPILE_OPTIONS -fno-sanitize=thread -O2)
endif()
