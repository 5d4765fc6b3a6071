/* Gives a call's inputs their values. */
#ifndef KILN_CALL_INPUTS_H
#define KILN_CALL_INPUTS_H

#include "call/image.h"
#include "ops/op.h"

/* Allocates the tensor's values, and fills them from the case's seed and distribution. */
void generate_values(const call *c, tensor *t);

/* Fills every input: from the bundle if there is one, else from `data` or the generator. Inputs that overlap end up
 * with what their shared bytes hold. */
bool fill_inputs(call *c, const memory_map *map, const bundle *stored, reference_choice reference, problem *why);

/* Fails if the stored tensor has another type or shape. */
bool check_stored(const tensor *t, const stored_tensor *stored, problem *why);

/* A bundle may hold a whole buffer under this prefix and the buffer's name, in place of the inputs within it. */
#define STORAGE_PREFIX "storage."

#endif
