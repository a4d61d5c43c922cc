# Each fuzz_NAME.c is one program. With CAIRN_FUZZ, libFuzzer drives it. Otherwise it replays the files that it is
# given, and CTest knows the replay of seeds/NAME as fuzz.NAME.
add_library(fuzz_support STATIC support/input.c support/invariants.c support/models.c support/validator.c)
target_include_directories(fuzz_support PUBLIC support)
target_link_libraries(fuzz_support PUBLIC test_support)

# Both are always compiled, so that neither can break unseen.
add_library(fuzz_mutator OBJECT support/mutator.c)
add_library(fuzz_replay OBJECT support/replay.c)
target_link_libraries(fuzz_mutator PUBLIC fuzz_support)
target_link_libraries(fuzz_replay PUBLIC fuzz_support)

add_custom_target(fuzz_targets)
file(GLOB fuzz_sources CONFIGURE_DEPENDS fuzz_*.c)
foreach(source ${fuzz_sources})
    get_filename_component(program ${source} NAME_WE)
    string(REPLACE "fuzz_" "" name ${program})
    add_executable(${program} ${source})
    add_dependencies(fuzz_targets ${program})
    if(CAIRN_FUZZ) # only the library is instrumented: what the harness does is no news of the product
        target_link_libraries(${program} PRIVATE fuzz_mutator)
        target_link_options(${program} PRIVATE -fsanitize=fuzzer)
    else()
        target_link_libraries(${program} PRIVATE fuzz_replay)
        file(GLOB seeds CONFIGURE_DEPENDS seeds/${name}/*)
        add_test(NAME fuzz.${name} COMMAND ${program} ${seeds})
    endif()
endforeach()
