# libcairn holds src/comm/alone.c, which has one rank and needs no MPI. A program that links the objects of
# `ranks` has all of that file's names already, so the linker leaves it out.
string(TOUPPER "${CAIRN_MPI}" wants_mpi)
if(NOT wants_mpi MATCHES "^(AUTO|ON|OFF)$")
    message(FATAL_ERROR "CAIRN_MPI is \"${CAIRN_MPI}\"; it must be AUTO, ON or OFF")
endif()
if(NOT wants_mpi STREQUAL "OFF")
    unset(RANK_LIBRARIES_FOUND CACHE) # they may have been removed
    pkg_check_modules(RANK_LIBRARIES IMPORTED_TARGET ompi-c hwloc>=2)
    if(wants_mpi STREQUAL "ON" AND NOT RANK_LIBRARIES_FOUND)
        message(FATAL_ERROR "CAIRN_MPI=ON needs Open MPI and hwloc: run scripts/install-packages ranks")
    endif()
endif()

if(TARGET PkgConfig::RANK_LIBRARIES)
    file(GLOB rank_sources CONFIGURE_DEPENDS src/comm/mpi/*.c)
    add_library(ranks OBJECT ${rank_sources})
    target_link_libraries(ranks PUBLIC libcairn PkgConfig::RANK_LIBRARIES)
    target_link_libraries(cairn PRIVATE ranks)
endif()
