/* Failing with a message, and reading structs that carry their own size. */
#ifndef KILN_CORE_STATUS_H
#define KILN_CORE_STATUS_H

#include "kiln/core.h"

void kiln_set_message(const char *format, ...) __attribute__((format(printf, 1, 2)));

#define KILN_FAIL(status, ...) (kiln_set_message(__VA_ARGS__), (status))
#define KILN_INVALID(...) KILN_FAIL(KILN_INVALID_ARGUMENT, __VA_ARGS__)
#define KILN_DECLINE(...) KILN_FAIL(KILN_UNSUPPORTED, __VA_ARGS__)

#define KILN_TRY(call)                                                                                                 \
    do {                                                                                                               \
        const kiln_status tried = (call);                                                                              \
        if (tried != KILN_OK)                                                                                          \
            return tried;                                                                                              \
    } while (0)

/* The size of a struct whose last field is `field`. Older callers' structs are at least their first release's size. */
#define KILN_SIZE_THROUGH(type, field) (offsetof(type, field) + sizeof(((type *)0)->field))

kiln_status kiln_check_struct_size(const char *name, const void *given, size_t first_size, size_t size);

/* Copies a caller's struct into `copy`. Fields that an older caller lacks become zero; fields that only a newer caller
 * has must be zero. */
kiln_status kiln_read_struct(const char *name, const void *given, size_t first_size, void *copy, size_t size);

#endif
