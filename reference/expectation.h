/* What a reference says of one output. docs/judge.md derives the bounds. */
#ifndef KILN_REFERENCE_EXPECTATION_H
#define KILN_REFERENCE_EXPECTATION_H

/* The caller allocates the arrays, in the tensor's compact order. A row is a run along the last axis. A bound that is
 * not finite means that the inputs overflow the types, so that no result can be called wrong. */
typedef struct expectation {
    double *value;
    float *bound;     /* On each element's error. */
    float *row_bound; /* On the 2-norm of each row's errors. Left infinite by references that have none. */
} expectation;

#endif
