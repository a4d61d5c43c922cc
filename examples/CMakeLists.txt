# Builds the example against an installed libcairn.
cmake_minimum_required(VERSION 3.18)
project(ask LANGUAGES C)

find_package(cairn 0.1 REQUIRED)
add_executable(ask ask.c)
target_link_libraries(ask PRIVATE cairn::cairn)
