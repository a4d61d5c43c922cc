# libcairn.so exports only what cairn.h declares, so its inner names cannot clash with a program's own.
# The file that implements cairn.h draws the rest from the static library.
set(abi 0) # the soname's number: raise it when a program built for the last release would break
set(exports ${PROJECT_SOURCE_DIR}/cmake/libcairn.map)

add_library(libcairn_shared SHARED src/request/library.c)
set_target_properties(libcairn_shared PROPERTIES
    OUTPUT_NAME cairn
    EXPORT_NAME cairn
    SOVERSION ${abi}
    VERSION ${abi}.${PROJECT_VERSION_MINOR}.${PROJECT_VERSION_PATCH}
    LINK_DEPENDS ${exports})
target_link_libraries(libcairn_shared PRIVATE libcairn)
target_link_options(libcairn_shared PRIVATE
    LINKER:--as-needed # it has no use for the server's libraries
    LINKER:--no-undefined-version
    "LINKER:--version-script=${exports}")
add_dependencies(cairn libcairn_shared) # so that `make` builds it
