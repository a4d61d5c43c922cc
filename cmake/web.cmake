# Writes the files of a web page as a C table of net/web_file.h's records.
# This happens while configuring, so that clang-tidy finds the table before anything is built.
# Its index.html is served at the path `page`, and each other file at `prefix`/NAME. Further arguments are
# files that it borrows from another page.
function(embed_web_page folder page prefix output)
    set(type.html "text/html; charset=utf-8")
    set(type.css "text/css; charset=utf-8")
    set(type.js "text/javascript; charset=utf-8")
    set(type.svg "image/svg+xml")

    file(GLOB sources CONFIGURE_DEPENDS
        ${folder}/[a-z]*.html ${folder}/[a-z]*.css ${folder}/[a-z]*.js ${folder}/[a-z]*.svg)
    list(APPEND sources ${ARGN})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${sources})
    foreach(source ${sources})
        get_filename_component(name ${source} NAME)
        get_filename_component(extension ${source} LAST_EXT)
        string(MAKE_C_IDENTIFIER ${name} array)
        set(path ${prefix}/${name})
        if(name STREQUAL "index.html")
            set(path ${page})
        endif()
        file(READ ${source} digits HEX)
        string(REGEX REPLACE "(..)" "0x\\1," bytes "${digits}")
        string(APPEND arrays "static const unsigned char ${array}[] = {${bytes}};\n")
        string(APPEND rows "    {\"${path}\", \"${type${extension}}\", ${array}, sizeof ${array}},\n")
    endforeach()
    file(CONFIGURE OUTPUT ${output} CONTENT "${arrays}\nstatic const struct web_file files[] = {\n${rows}};\n")
endfunction()

embed_web_page(${PROJECT_SOURCE_DIR}/src/server/web / /web ${PROJECT_BINARY_DIR}/web/web_files.inc)
set_property(SOURCE src/server/web/web.c APPEND PROPERTY INCLUDE_DIRECTORIES ${PROJECT_BINARY_DIR}/web)

set(borrowed dom.js format.js icon.svg key.js page.css storage.js)
list(TRANSFORM borrowed PREPEND ${PROJECT_SOURCE_DIR}/src/server/web/)
embed_web_page(${PROJECT_SOURCE_DIR}/src/gateway/web /status /admin/web
    ${PROJECT_BINARY_DIR}/web/status_files.inc ${borrowed})
set_property(SOURCE src/gateway/web/page.c APPEND PROPERTY INCLUDE_DIRECTORIES ${PROJECT_BINARY_DIR}/web)
