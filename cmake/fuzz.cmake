# Instruments the library for libFuzzer. No fuzz target computes, and clang takes a minute to sanitize one unrolled
# kernel, so the code that does arithmetic is left plain and unoptimised.
target_compile_options(libcairn PRIVATE -fsanitize=fuzzer-no-link)
file(GLOB_RECURSE arithmetic_sources CONFIGURE_DEPENDS src/kernels/*.c src/backend/cpu/*.c src/backend/ascend/*.c)
set_property(SOURCE ${arithmetic_sources} APPEND PROPERTY COMPILE_OPTIONS -fno-sanitize=all -O0)
