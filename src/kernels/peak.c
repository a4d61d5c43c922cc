#include "kernels/peak.h"

#include "kernels/cpu.h"

/* A turn has the instruction once for each of so many result registers, which hides its latency. */
enum { CHAINS = 12 };

#define TURN(instruction) ".irp i,0,1,2,3,4,5,6,7,8,9,10,11\n" instruction "\n.endr\n"
#define REGISTERS(p) \
    p "0", p "1", p "2", p "3", p "4", p "5", p "6", p "7", p "8", p "9", p "10", p "11", p "12"

#if defined(__x86_64__)
#define DEFINE_LOOP(name, mnemonic, vector)                                                          \
    static void name(int n_turns)                                                                    \
    {                                                                                                \
        __asm__ volatile("vzeroall\n1:\n" TURN(mnemonic " %%" vector "12, %%" vector "12, %%" vector \
                                                        "\\i") "dec %0\njnz 1b\nvzeroupper"          \
                         : "+r"(n_turns)::REGISTERS("xmm"), "xmm13", "xmm14", "xmm15", "cc");        \
    }

DEFINE_LOOP(f32_avx2, "vfmadd231ps", "ymm")
DEFINE_LOOP(i16_avx2, "vpmaddwd", "ymm")
DEFINE_LOOP(i8_avx2, "vpmaddubsw", "ymm")
DEFINE_LOOP(f32_avx512, "vfmadd231ps", "zmm")
DEFINE_LOOP(i16_avx512, "vpmaddwd", "zmm")
DEFINE_LOOP(i8_avx512, "vpmaddubsw", "zmm")
DEFINE_LOOP(i16_vnni, "vpdpwssd", "zmm")
DEFINE_LOOP(i8_vnni, "vpdpbusd", "zmm")
DEFINE_LOOP(bf16_avx512, "vdpbf16ps", "zmm")
#elif defined(__aarch64__)
#define DEFINE_LOOP(name, instruction)                                               \
    static void name(int n_turns)                                                    \
    {                                                                                \
        __asm__ volatile("movi v12.4s, 0\n" TURN("movi v\\i\\().4s, 0") "1:\n" TURN( \
                             instruction) "subs %w0, %w0, 1\nb.ne 1b"                \
                         : "+r"(n_turns)::REGISTERS("v"), "cc");                     \
    }

DEFINE_LOOP(f32_neon, "fmla v\\i\\().4s, v12.4s, v12.4s")
DEFINE_LOOP(i8_dotprod, ".inst 0x4e8c9580 + \\i") /* sdot vI.4s, v12.16b, v12.16b, for any assembler */
#endif

static void f32_plain(int n_turns)
{
    static volatile float seed = 0.5F;
    const float x = seed;
    float sums[CHAINS];
    for (int i = 0; i < CHAINS; i++)
        sums[i] = (float)i;
    while (n_turns-- > 0)
        for (int i = 0; i < CHAINS; i++)
            sums[i] = sums[i] * x + x;
    for (int i = 0; i < CHAINS; i++) {
        volatile float used = sums[i];
        (void)used;
    }
}

static const struct peak_loop loops[] = {
#if defined(__x86_64__)
    {CPU_AVX512 | CPU_AVX512_BF16, INPUT_BF16, CHAINS * 64, bf16_avx512},
    {CPU_AVX512 | CPU_AVX512_VNNI, INPUT_I16, CHAINS * 64, i16_vnni},
    {CPU_AVX512 | CPU_AVX512_VNNI, INPUT_I8, CHAINS * 128, i8_vnni},
    {CPU_AVX512, INPUT_I16, CHAINS * 64, i16_avx512},
    {CPU_AVX512, INPUT_I8, CHAINS * 128, i8_avx512},
    {CPU_AVX2, INPUT_I16, CHAINS * 32, i16_avx2},
    {CPU_AVX2, INPUT_I8, CHAINS * 64, i8_avx2},
    {CPU_AVX512, INPUT_F32, CHAINS * 32, f32_avx512},
    {CPU_AVX2, INPUT_F32, CHAINS * 16, f32_avx2},
#elif defined(__aarch64__)
    {CPU_NEON_DOTPROD, INPUT_I8, CHAINS * 32, i8_dotprod},
    {CPU_NEON, INPUT_F32, CHAINS * 8, f32_neon},
#endif
    {0, INPUT_F32, CHAINS * 2, f32_plain},
};

const struct peak_loop *peak_choose(unsigned features, enum gemm_input input)
{
    const struct peak_loop *loop = loops;
    while (!cpu_allows(features, loop->needs) || (loop->input != input && loop->input != INPUT_F32))
        loop++;
    return loop;
}
