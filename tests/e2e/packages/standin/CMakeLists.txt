# The Ascend stand-in alone, so that the archive's tests can link it against an old glibc, as CANN is.
cmake_minimum_required(VERSION 3.18)
project(standin LANGUAGES C)
set(PROJECT_SOURCE_DIR ${CMAKE_SOURCE_DIR}/../../../..)
set(CMAKE_C_VISIBILITY_PRESET hidden)
add_compile_definitions(_GNU_SOURCE)
find_package(Threads REQUIRED)
add_custom_target(cairn ALL)
include(${PROJECT_SOURCE_DIR}/cmake/standin.cmake)
