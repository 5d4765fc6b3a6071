#include "cpu/matmul.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#if defined(__x86_64__) && !defined(__clang__)
#define VECTORIZED __attribute__((target_clones("avx2", "default")))
#else
#define VECTORIZED
#endif

double *matmul_pack(const double *matrix, int64_t depth, int64_t columns, int64_t depth_stride, int64_t column_stride,
                    int magnitudes) {
    double *packed = calloc((size_t)(depth * matmul_padded(columns) + 1), sizeof *packed);
    for (int64_t first = 0; packed && first < columns; first += MATMUL_COLUMNS) {
        const int64_t count = columns - first < MATMUL_COLUMNS ? columns - first : MATMUL_COLUMNS;
        for (int64_t k = 0; k < depth; k++) {
            for (int64_t n = 0; n < count; n++) {
                const double value = matrix[k * depth_stride + (first + n) * column_stride];
                packed[first * depth + k * MATMUL_COLUMNS + n] = magnitudes ? fabs(value) : value;
            }
        }
    }
    return packed;
}

VECTORIZED void matmul(double *product, const double *left, int64_t left_pitch, const double *packed, int64_t depth,
                       int64_t columns) {
    typedef double strip __attribute__((vector_size(MATMUL_COLUMNS * sizeof(double))));
    const int64_t pitch = matmul_padded(columns);
    for (int64_t first = 0; first < columns; first += MATMUL_COLUMNS) {
        strip sums[MATMUL_ROWS] = {0};
        for (int64_t k = 0; k < depth; k++, packed += MATMUL_COLUMNS) {
            strip right;
            memcpy(&right, packed, sizeof right);
            for (int row = 0; row < MATMUL_ROWS; row++)
                sums[row] += left[row * left_pitch + k] * right;
        }
        for (int row = 0; row < MATMUL_ROWS; row++)
            memcpy(product + row * pitch + first, &sums[row], sizeof sums[row]);
    }
}
