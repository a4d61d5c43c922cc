# A project of its own: unlike cairn, roofline is compiled for this machine alone.
cmake_minimum_required(VERSION 3.18)
project(roofline LANGUAGES C)

set(CMAKE_C_STANDARD 11)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
find_package(Threads REQUIRED)

# It shares cairn's instruction loops and its choice of a kernel path.
add_executable(roofline roofline.c ../src/kernels/peak.c ../src/kernels/cpu.c
    ../src/base/alloc.c ../src/base/buffer.c ../src/base/error.c)
target_compile_definitions(roofline PRIVATE _GNU_SOURCE)
target_compile_options(roofline PRIVATE -O2 -march=native -Wall -Wextra)
target_include_directories(roofline PRIVATE ../src)
target_link_libraries(roofline PRIVATE Threads::Threads)
