# The stand-in for Huawei's CANN toolkit, which tests/standin/README.md describes. It is for tests, and is
# never installed. Each folder of tests/standin is one library, named as the vendor names it.
if(CMAKE_CROSSCOMPILING)
    return()
endif()
set(standin ${PROJECT_SOURCE_DIR}/tests/standin)

# The C files that match the patterns, tests aside.
function(standin_library name)
    list(TRANSFORM ARGN PREPEND ${standin}/)
    file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
    list(FILTER sources EXCLUDE REGEX "/test_[^/]*$")
    if(NOT sources)
        return()
    endif()
    add_library(standin_${name} SHARED ${sources})
    set_target_properties(standin_${name} PROPERTIES
        OUTPUT_NAME ${name}
        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/ascend-standin/lib64
        INCLUDE_DIRECTORIES ${standin} # and not the product's headers
        BUILD_WITH_INSTALL_RPATH ON
        INSTALL_RPATH $ORIGIN)
    # The vendor's functions are declared by their callers alone.
    target_compile_options(standin_${name} PRIVATE -Wno-missing-prototypes
        -O3 -ffp-contract=fast -fno-trapping-math -fno-strict-aliasing -fopenmp-simd)
    # nodelete: the streams' threads and the counters outlive a dlclose.
    target_link_options(standin_${name} PRIVATE LINKER:-Bsymbolic-functions LINKER:-z,nodelete)
    target_link_libraries(standin_${name} PRIVATE Threads::Threads m)
    if(NOT name STREQUAL "core")
        target_link_libraries(standin_${name} PRIVATE standin_core)
    endif()
    target_link_libraries(standin INTERFACE standin_${name})
    add_dependencies(cairn standin_${name}) # so that `make` builds it
endfunction()

add_library(standin INTERFACE)
standin_library(core core/*.c)
set_target_properties(standin_core PROPERTIES OUTPUT_NAME standin_core)
standin_library(acl_rt runtime/*.c)
standin_library(nnopbase nnopbase/*.c)
standin_library(hccl hccl/*.c)
standin_library(opapi_math math/*.c)
standin_library(opapi_nn nn/*.c fused/nn/*.c)
standin_library(opapi_transformer fused/*.c fused/transformer/*.c)

# Each test_NAME.c is a cmocka program, known to CTest as standin.NAME.
if(CAIRN_TESTS)
    enable_testing()
    pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)
    file(GLOB_RECURSE standin_tests CONFIGURE_DEPENDS ${standin}/test_*.c)
    file(GLOB standin_support CONFIGURE_DEPENDS ${standin}/tests/*.c)
    list(FILTER standin_support EXCLUDE REGEX "/test_[^/]*$")
    if(standin_support)
        add_library(standin_support OBJECT ${standin_support})
        set_target_properties(standin_support PROPERTIES INCLUDE_DIRECTORIES ${standin}/tests)
    endif()
    foreach(source ${standin_tests})
        string(REGEX REPLACE "^.*/test_([^/]*)\\.c$" "standin.\\1" name ${source})
        add_executable(${name} ${source})
        set_target_properties(${name} PROPERTIES
            INCLUDE_DIRECTORIES ${standin}/tests
            RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
        target_link_libraries(${name} PRIVATE standin standin_support PkgConfig::CMOCKA Threads::Threads m)
        add_test(NAME ${name} COMMAND ${name})
    endforeach()
endif()
