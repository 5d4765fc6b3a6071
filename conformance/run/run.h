/* What a worker can do with a case. Each fills in an outcome that starts out as a pass. */
#ifndef KILN_RUN_RUN_H
#define KILN_RUN_RUN_H

#include "run/target.h"

/* With `dump_path`, also writes the first call's inputs and outputs as a bundle. */
void run_case(const loaded_target *target, const settings *options, test_case *test, const char *dump_path,
              outcome *result);

/* Judges the outputs in a bundle. */
void judge_bundle(const settings *options, const test_case *test, outcome *result);

/* Times the first call, and builds no reference. */
void bench_case(const loaded_target *target, const settings *options, test_case *test, outcome *result);

#endif
