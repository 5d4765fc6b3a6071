/* Bundles: safetensors files with a case in their metadata. */
#ifndef KILN_CASE_BUNDLE_H
#define KILN_CASE_BUNDLE_H

#include "formats.h"
#include "util/arena.h"

enum { BUNDLE_MAX_RANK = 6 };

typedef struct stored_tensor {
    const char *name;
    format_id format;
    int rank;
    int64_t sizes[BUNDLE_MAX_RANK];
    const void *data;
    int64_t bytes;
} stored_tensor;

typedef struct bundle {
    json_t *case_json;
    int count;
    stored_tensor *tensors; /* They point into the bytes that were parsed. */
} bundle;

bool looks_like_bundle(const void *bytes, size_t count);
bool bundle_parse(arena *pool, const void *bytes, size_t count, bundle *result, problem *why);
const stored_tensor *bundle_find(const bundle *b, const char *name);
bool bundle_save(const bundle *b, const char *path, problem *why);

#endif
