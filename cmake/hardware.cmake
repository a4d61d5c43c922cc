# Writes the built-in devices as the bytes that src/plan/hardware_builtin.c includes.
# This happens while configuring, so that clang-tidy finds them before anything is built.
set(devices ${PROJECT_SOURCE_DIR}/src/plan/hardware_builtin.json)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${devices})
file(READ ${devices} digits HEX)
string(REGEX REPLACE "(..)" "0x\\1," bytes "${digits}")
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/plan/hardware_builtin.inc CONTENT "${bytes}\n")
set_property(SOURCE src/plan/hardware_builtin.c APPEND PROPERTY INCLUDE_DIRECTORIES ${PROJECT_BINARY_DIR}/plan)
