# Runs during `cmake --install`, and writes the files that name the prefix. install.cmake sets
# `source`, `libdir` and `version`.
cmake_policy(VERSION 3.18)

function(install_text path text)
    set(target "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/${path}")
    message(STATUS "Installing: ${target}")
    file(WRITE "${target}" "${text}")
    set(CMAKE_INSTALL_MANIFEST_FILES ${CMAKE_INSTALL_MANIFEST_FILES} "${CMAKE_INSTALL_PREFIX}/${path}" PARENT_SCOPE)
endfunction()

string(REGEX REPLACE "([ #'\"])" "\\\\\\1" pc_prefix "${CMAKE_INSTALL_PREFIX}")
file(READ "${source}/cmake/cairn.pc.in" text)
string(CONFIGURE "${text}" text @ONLY)
install_text(${libdir}/pkgconfig/cairn.pc "${text}")

string(REPLACE "%" "%%" program "${CMAKE_INSTALL_PREFIX}/bin/cairn")
foreach(unit cairn-gateway.service cairn-server@.service)
    file(READ "${source}/deploy/systemd/${unit}" text)
    string(REPLACE "/usr/local/bin/cairn" "\"${program}\"" text "${text}")
    install_text(lib/systemd/system/${unit} "${text}")
endforeach()
