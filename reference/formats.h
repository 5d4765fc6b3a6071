/* Number formats, decoded to FP64 and rounded from it. Written from their definitions, apart from the kernels' code. */
#ifndef KILN_REFERENCE_FORMATS_H
#define KILN_REFERENCE_FORMATS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum format_id {
    FORMAT_F32,
    FORMAT_F16,
    FORMAT_BF16,
    FORMAT_E4M3,
    FORMAT_E5M2,
    FORMAT_U8,
    FORMAT_I32,
    FORMAT_I64,
    FORMAT_COUNT
} format_id;

typedef struct format {
    const char *name;
    int bytes;
    int exponent_bits, fraction_bits; /* Both 0 for integers. */
    bool has_infinity;
    double largest;
    double roundoff;  /* The relative error of rounding a normal value. */
    double underflow; /* The absolute error of rounding a smaller one, or of flushing it as FP32 arithmetic may. */
} format;

extern const format FORMATS[FORMAT_COUNT];

static inline bool format_is_float(format_id id) { return FORMATS[id].exponent_bits > 0; }

void format_decode(format_id id, const void *stored, double *values, int64_t count);

/* Rounds to nearest even. Overflow gives infinity where the format has one, and saturates elsewhere. */
void format_encode(format_id id, const double *values, void *stored, int64_t count);

static inline double format_get(format_id id, const void *stored, int64_t index) {
    double value = 0;
    format_decode(id, (const char *)stored + index * FORMATS[id].bytes, &value, 1);
    return value;
}

static inline void format_set(format_id id, void *stored, int64_t index, double value) {
    format_encode(id, &value, (char *)stored + index * FORMATS[id].bytes, 1);
}

#endif
