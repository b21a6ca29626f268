/* A small matrix product whose result stays in the registers, for kernels that use it at once.
   BLAS would copy both factors and write the result to memory. */
#ifndef XMODAL_TILE_H
#define XMODAL_TILE_H
#include "compiler.h"

#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif
/* A tile has this many rows, and its columns fill two vectors: twelve registers in all. */
#define TILE_ROWS 6

/* `multiply_REAL` sets tile = rows @ panel, where the panel is `depth` rows of two vectors. */
#define DEFINE_TILE(real) \
    typedef real real##_vector \
        __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(real)), may_alias)); \
    INLINE void multiply_##real( \
        const real *const *rows, const real *panel, ptrdiff_t depth, \
        real##_vector tile[TILE_ROWS][2]) \
    { \
        const real##_vector *columns = (const real##_vector *)panel; \
        UNROLLED for (int r = 0; r < TILE_ROWS; r++) tile[r][0] = tile[r][1] = (real##_vector){0}; \
        for (ptrdiff_t k = 0; k < depth; k++) { \
            real##_vector left = columns[2 * k], right = columns[2 * k + 1]; \
            UNROLLED for (int r = 0; r < TILE_ROWS; r++) { \
                tile[r][0] += rows[r][k] * left; \
                tile[r][1] += rows[r][k] * right; \
            } \
        } \
    }

DEFINE_TILE(float)
DEFINE_TILE(double)
#endif
