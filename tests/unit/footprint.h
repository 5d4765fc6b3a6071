/* CI has no GPU to time kernels on. So it holds each kernel to the footprint and the work that it had when it was timed
 * for the docs. After a deliberate change, time it again and put the printed line in the family's timed_kernels.txt. */
#ifndef KILN_TESTS_FOOTPRINT_H
#define KILN_TESTS_FOOTPRINT_H

#include <inttypes.h>
#include <stdio.h>

#include "emulator/emulator.h"
#include "testing.h"

/* Runs what was enqueued since the emulator's reset. Prints its line if that is not the file's next. */
static inline bool footprint_has_changed(FILE *timed, const char *name) {
    assert_non_null(timed);
    assert_int_equal(emu_synchronize_all(), EMU_NO_FAULT);
    const emu_counts n = emu_count();
    char now[512], then[512];
    snprintf(now, sizeof now,
             "%s: grid %" PRId64 ", %" PRId64 " threads, %" PRId64 " shared bytes, %" PRId64 " multiply-adds, %" PRId64
             " shuffles, %" PRId64 " bytes copied, %" PRId64 " prefetched\n",
             name, n.largest_grid, n.threads, n.shared_bytes, n.multiply_adds, n.shuffles, n.bytes_copied,
             n.bytes_prefetched);
    return (!fgets(then, sizeof then, timed) || strcmp(now, then) != 0) && fputs(now, stdout) >= 0;
}

#endif
