/* Which kernels this build has, and the choice among them. */
#include "kernels/cpu.h"
#include "kernels/gemm.h"
#include "kernels/index.h"
#include "kernels/vector.h"

#if defined(__x86_64__)
const struct gemm_kernel *const gemm_tables[] = {gemm_avx512bf16, gemm_avx512vnni, gemm_avx512,
                                                 gemm_avx2,       gemm_scalar,     NULL};
const struct vector_kernels *const vector_tables[] = {&vector_avx512, &vector_avx2, &vector_scalar, NULL};
const struct index_kernel *const index_kernels[] = {&index_avx512vnni, &index_avx512, &index_avx2, NULL};
#elif defined(__aarch64__)
const struct index_kernel *const index_kernels[] = {NULL};
const struct gemm_kernel *const gemm_tables[] = {gemm_dotprod, gemm_neon, gemm_scalar, NULL};
const struct vector_kernels *const vector_tables[] = {&vector_neon, &vector_scalar, NULL};
#else
const struct index_kernel *const index_kernels[] = {NULL};
const struct gemm_kernel *const gemm_tables[] = {gemm_scalar, NULL};
const struct vector_kernels *const vector_tables[] = {&vector_scalar, NULL};
#endif

static const struct gemm_kernel *find_gemm(unsigned features, enum panel_format format, enum gemm_input input)
{
    for (const struct gemm_kernel *const *table = gemm_tables; *table; table++)
        for (const struct gemm_kernel *k = *table; k->name; k++)
            if (k->format == format && cpu_allows(features, k->needs) && k->input == input)
                return k;
    return NULL;
}

const struct gemm_kernel *gemm_choose(unsigned features, enum panel_format format, enum gemm_input narrowest)
{
    /* A narrow kernel of an older instruction set still beats a wide one of a newer. */
    const struct gemm_kernel *found = NULL;
    for (int input = (int)narrowest; !found; input--)
        found = find_gemm(features, format, input);
    return found;
}

const struct vector_kernels *vector_choose(unsigned features)
{
    const struct vector_kernels *const *table = vector_tables;
    while (table[1] && !cpu_allows(features, (*table)->needs))
        table++;
    return *table;
}

const struct index_kernel *index_choose(unsigned features)
{
    const struct index_kernel *const *kernel = index_kernels;
    while (*kernel && !cpu_allows(features, (*kernel)->needs))
        kernel++;
    return *kernel;
}
