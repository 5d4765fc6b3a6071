/* Random layouts for any operator's tensors. */
#ifndef KILN_FUZZ_LAYOUTS_H
#define KILN_FUZZ_LAYOUTS_H

#include "ops/op.h"

/* Returns a value for the case's `layout`, given a call that was described without one. */
json_t *draw_layouts(dice *d, const call *compact);

/* A small number that says which kind of layout a tensor has. */
int64_t classify_layout(const tensor *t);

#endif
