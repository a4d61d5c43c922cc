cmake_minimum_required(VERSION 3.18)
project(cairn VERSION 0.1.0 LANGUAGES C)

option(CAIRN_WERROR "Treat compiler warnings as errors" OFF)
option(CAIRN_TESTS "Build the unit tests" OFF)
option(CAIRN_FUZZ "Link the programs of tests/fuzz with libFuzzer, which needs clang" OFF)
option(CAIRN_KERNELS_ONLY "Build only check_kernels, which needs no library: for cross builds" OFF)
set(CAIRN_MPI AUTO CACHE STRING "Run on many ranks: ON, OFF, or AUTO if Open MPI and hwloc are installed")
set(CAIRN_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_FLAGS_RELEASE "-O2 -g1") # assertions stay on
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)

# The compiler must not fuse or reorder arithmetic on its own: a request's bits may not depend on
# which copy of an inlined loop computed them.
add_compile_options(-ffp-contract=off -fno-math-errno)
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla -Wformat=2 -Wundef)
add_compile_options(-Wno-psabi) # notes on how compilers before GCC 4.4 passed some structs
add_compile_definitions(_GNU_SOURCE _FILE_OFFSET_BITS=64 CAIRN_VERSION="${PROJECT_VERSION}")
if(CAIRN_WERROR)
    add_compile_options(-Werror)
endif()
if(CAIRN_SANITIZE)
    add_compile_options(-O1 -fsanitize=${CAIRN_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
    add_link_options(-fsanitize=${CAIRN_SANITIZE})
endif()
include_directories(src include)

include(cmake/kernels.cmake)
if(CAIRN_KERNELS_ONLY)
    add_executable(check_kernels tests/tools/check_kernels.c ${kernel_sources}
        src/base/alloc.c src/base/buffer.c src/base/dtype.c src/base/error.c)
    target_link_libraries(check_kernels PRIVATE m)
    return()
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(LIBRARIES REQUIRED IMPORTED_TARGET jansson oniguruma libutf8proc libcurl libcrypto
    libssl libevent libevent_openssl libevent_pthreads libjpeg spng libwebp)
find_library(GIF_LIBRARY gif REQUIRED) # not every distribution gives it a pkg-config file
pkg_check_modules(LIBEDIT REQUIRED IMPORTED_TARGET libedit)

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.c)
list(FILTER library_sources EXCLUDE REGEX "/src/(cli|comm/mpi|kernels(/[a-z0-9]+)?)/[^/]*$")
add_library(libcairn STATIC ${kernel_sources} ${library_sources})
set_target_properties(libcairn PROPERTIES OUTPUT_NAME cairn)
target_link_libraries(libcairn PUBLIC PkgConfig::LIBRARIES ${GIF_LIBRARY} Threads::Threads m)

pkg_check_modules(LIBURING IMPORTED_TARGET liburing) # without it, threads read streamed weights
if(LIBURING_FOUND)
    set_source_files_properties(src/base/disk_reader.c PROPERTIES COMPILE_DEFINITIONS CAIRN_URING)
    target_link_libraries(libcairn PUBLIC PkgConfig::LIBURING)
endif()

file(GLOB cli_sources CONFIGURE_DEPENDS src/cli/*.c)
add_executable(cairn ${cli_sources})
target_link_libraries(cairn PRIVATE libcairn PkgConfig::LIBEDIT)
include(cmake/ranks.cmake)
include(cmake/shared_library.cmake)
include(cmake/web.cmake)
include(cmake/plan.cmake)
include(cmake/standin.cmake)
include(cmake/install.cmake)
if(CAIRN_FUZZ)
    include(cmake/fuzz.cmake)
endif()

if(CAIRN_TESTS)
    enable_testing()
    add_subdirectory(tests)
else() # bench/million.py needs this one tool, and nothing else of the tests
    add_executable(check_selection EXCLUDE_FROM_ALL tests/tools/check_selection.c)
    target_link_libraries(check_selection PRIVATE libcairn)
    set_target_properties(check_selection PROPERTIES RUNTIME_OUTPUT_DIRECTORY tests)
endif()
