#include "kernels/cpu.h"

#include <stdint.h>
#include <stdlib.h>
#include <strings.h>

#include "base/buffer.h"

const struct cpu_path cpu_paths[] = {
    {"avx512bf16", CPU_AVX2 | CPU_AVX512 | CPU_AVX512_VNNI | CPU_AVX512_BF16},
    {"avx512vnni", CPU_AVX2 | CPU_AVX512 | CPU_AVX512_VNNI},
    {"avx512", CPU_AVX2 | CPU_AVX512},
    {"avx2", CPU_AVX2},
    {"dotprod", CPU_NEON | CPU_NEON_DOTPROD},
    {"neon", CPU_NEON},
    {"scalar", 0},
    {NULL, 0},
};

#if defined(__x86_64__)
#include <cpuid.h>

unsigned cpu_features(void)
{
    enum { SAVES_YMM = 0x06, SAVES_ZMM = 0xE6 }; /* bits of XCR0 */
    unsigned a;
    unsigned b;
    unsigned c;
    unsigned d;
    if (!__get_cpuid(1, &a, &b, &c, &d) || !cpu_allows(c, bit_OSXSAVE | bit_FMA | bit_F16C))
        return 0;
    unsigned saved;
    __asm__("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
    if (!__get_cpuid_count(7, 0, &a, &b, &c, &d) || !(b & bit_AVX2) || !cpu_allows(saved, SAVES_YMM))
        return 0;
    if (!cpu_allows(b, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL) ||
        !cpu_allows(saved, SAVES_ZMM))
        return CPU_AVX2;
    unsigned features = CPU_AVX2 | CPU_AVX512 | (c & bit_AVX512VNNI ? CPU_AVX512_VNNI : 0);
    if (a >= 1 && __get_cpuid_count(7, 1, &a, &b, &c, &d) && (a & bit_AVX512BF16))
        features |= CPU_AVX512_BF16;
    return features;
}
#elif defined(__aarch64__)
#include <sys/auxv.h>

unsigned cpu_features(void)
{
    return CPU_NEON | (getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? CPU_NEON_DOTPROD : 0);
}
#else
unsigned cpu_features(void)
{
    return 0;
}
#endif

const struct cpu_path *cpu_path_choose(struct error *err)
{
    const char *wanted = getenv("CAIRN_CPU");
    const unsigned features = cpu_features();
    struct buffer choices = {0};
    const struct cpu_path *path = cpu_paths;
    for (; path->name; path++) {
        if (!cpu_allows(features, path->features))
            continue;
        if (!wanted || !*wanted || strcasecmp(wanted, path->name) == 0)
            break;
        buffer_printf(&choices, "%s%s", choices.length ? ", " : "", path->name);
    }
    if (!path->name)
        error_set(err, ERR_USAGE, "CAIRN_CPU is \"%s\", but this CPU can run only %s", wanted,
                  buffer_text(&choices));
    buffer_free(&choices);
    return path->name ? path : NULL;
}
