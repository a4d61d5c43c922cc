# libcairn.so exports only what cairn.h declares, so its inner names cannot clash with a program's own.
# The file that implements cairn.h draws the rest from the static library.
add_library(libcairn_shared SHARED src/request/library.c)
set_target_properties(libcairn_shared PROPERTIES OUTPUT_NAME cairn)
target_link_libraries(libcairn_shared PRIVATE libcairn)
target_link_options(libcairn_shared PRIVATE LINKER:--as-needed) # it has no use for the server's libraries
add_dependencies(cairn libcairn_shared) # so that `make` builds it
