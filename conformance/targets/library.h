/* Kiln's own library as a target, through its public API alone. */
#ifndef KILN_TARGETS_LIBRARY_H
#define KILN_TARGETS_LIBRARY_H

#include <stdbool.h>

#include "families.h"
#include "kiln/core.h"
#include "kiln/target.h"

typedef struct family {
    const char *const *ops; /* Ends with NULL. */
    kiln_status (*plan)(const kiln_target_call *call, const kiln_plan_options *options, kiln_plan **plan);
    kiln_status (*size_workspace)(const kiln_plan *plan, const kiln_target_call *call, size_t *bytes);
    kiln_status (*execute)(const kiln_plan *plan, const kiln_target_call *call, kiln_stream stream,
                           const kiln_candidate **chosen);
    const char *varying;  /* Optional: the one output that need not repeat bit for bit. */
    bool strides_vectors; /* Whether its descriptors have strides for tensors of one axis. */
} family;

#define DECLARE_FAMILY(name) extern const family name##_family;
FOR_EACH_FAMILY(DECLARE_FAMILY)

/* Empty if the call has no such tensor. */
kiln_buffer buffer_named(const kiln_target_call *call, const char *name);
kiln_dtype dtype_of(const kiln_target_tensor *tensor);

#endif
