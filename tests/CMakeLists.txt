# Each unit/FOLDER/test_NAME.c is one cmocka program, known to CTest as FOLDER.NAME.
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

file(GLOB support_sources CONFIGURE_DEPENDS unit/support/*.c)
add_library(test_support STATIC ${support_sources})
target_include_directories(test_support PUBLIC unit)
target_compile_definitions(test_support PUBLIC TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data"
                                               ASCEND_STANDIN="${CMAKE_BINARY_DIR}/ascend-standin")
target_link_libraries(test_support PUBLIC libcairn PkgConfig::CMOCKA)

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/unit unit/test_*.c)
if(NOT TARGET ranks)
    list(FILTER test_sources EXCLUDE REGEX "^comm/mpi/")
endif()
foreach(source ${test_sources})
    string(REGEX REPLACE "test_([^/]*)\\.c$" "\\1" name ${source})
    string(REPLACE "/" "." name ${name})
    add_executable(${name} unit/${source})
    target_link_libraries(${name} PRIVATE test_support)
    if(source MATCHES "^comm/mpi/")
        target_link_libraries(${name} PRIVATE ranks)
    endif()
    add_test(NAME ${name} COMMAND ${name})
endforeach()

# These objects take the place of the library's. Unoptimised, they compile in a second.
file(GLOB avx512_sources CONFIGURE_DEPENDS ${CMAKE_SOURCE_DIR}/src/kernels/x86/avx512*.c)
target_sources(kernels.avx512 PRIVATE ${avx512_sources})
target_include_directories(kernels.avx512 PRIVATE unit/kernels/emulated)
target_compile_options(kernels.avx512 PRIVATE -O0 -Wno-psabi)

# Each tools/NAME.c is a small program through which an end-to-end test reaches one module.
file(GLOB tool_sources CONFIGURE_DEPENDS tools/*.c)
foreach(source ${tool_sources})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE libcairn)
endforeach()
add_executable(drive_no_ranks tools/drive_ranks.c) # as in a build without MPI
target_link_libraries(drive_no_ranks PRIVATE libcairn)
if(TARGET ranks)
    target_link_libraries(drive_ranks PRIVATE ranks)
endif()
add_test(NAME kernels.check COMMAND check_kernels)

add_subdirectory(fuzz)
