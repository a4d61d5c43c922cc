# Writes a file's bytes as NAME.inc, for the C file of the same name to include.
# This happens while configuring, so that clang-tidy finds them before anything is built.
function(embed_beside path)
    get_filename_component(folder ${path} DIRECTORY)
    get_filename_component(name ${path} NAME_WE)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
    file(READ ${path} digits HEX)
    string(REGEX REPLACE "(..)" "0x\\1," bytes "${digits}")
    file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/plan/${name}.inc CONTENT "${bytes}\n")
    set_property(SOURCE ${folder}/${name}.c APPEND PROPERTY INCLUDE_DIRECTORIES ${PROJECT_BINARY_DIR}/plan)
endfunction()

embed_beside(src/plan/hardware/builtin.json)
embed_beside(src/cli/plan_html.css)
