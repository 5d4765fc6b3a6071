/* The hook behind KILN_DUMP. Private to libkiln and libkiln_dump, which ship together. */
#ifndef KILN_CORE_OBSERVER_H
#define KILN_CORE_OBSERVER_H

#include <stdbool.h>

#include "kiln/core.h"

typedef struct kiln_observed_call {
    const char *op;
    const void *desc, *args; /* The operator's public structs, at their full current size. */
    const kiln_candidate *candidate;
    int32_t max_blocks;
    kiln_stream stream;
    bool (*is_capturing)(kiln_stream stream);
    kiln_status (*read)(void *host, const void *device, size_t bytes, kiln_stream stream);
} kiln_observed_call;

/* Called before a call's work is enqueued, so that its inputs survive a crash, and again after. */
typedef void kiln_observer(const kiln_observed_call *call, bool enqueued);

#define KILN_OBSERVER_SYMBOL "kiln_dump_observe"

/* Sets *observer to NULL unless KILN_DUMP is set. */
kiln_status kiln_find_observer(kiln_observer **observer);

#endif
