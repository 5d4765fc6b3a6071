/* Writes a call as a bundle. */
#ifndef KILN_CALL_SAVE_H
#define KILN_CALL_SAVE_H

#include "call/call.h"

/* Saves each tensor that has values, and the whole buffers in `storage`, which may be NULL. */
bool save_call(const call *c, const bundle *storage, const char *path, problem *why);

#endif
