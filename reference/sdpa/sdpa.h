/* The attention reference: values in FP64, with a bound for every element and row. */
#ifndef KILN_REFERENCE_SDPA_H
#define KILN_REFERENCE_SDPA_H

#include "expectation.h"
#include "formats.h"
#include "sdpa/model.h"

/* Tensors are compact [token, head, dim], and hold the sequences one after another. */
typedef struct sdpa_problem {
    format_id dtype;
    int64_t batch, heads_q, heads_kv, d_qk, d_v;
    const int64_t *seq_q, *seq_kv;
    double scale, softcap;
    bool top_left;
    int64_t window_left, window_right;
    const void *q, *k, *v, *out, *dout;
    const float *sink, *lse; /* sink may be NULL. */
} sdpa_problem;

sdpa_backend sdpa_sum_on_cpu;

/* The cuBLAS backend is a module of its own, so that nothing else needs a GPU. */
#define SDPA_CUBLAS_SYMBOL "sdpa_sum_with_cublas"

/* Both return NULL, or why they failed. `dsink` is used only with a sink. */
const char *sdpa_expect_forward(const sdpa_problem *problem, sdpa_backend *backend, expectation out, expectation lse);
const char *sdpa_expect_backward(const sdpa_problem *problem, sdpa_backend *backend, expectation dq, expectation dk,
                                 expectation dv, expectation dsink);

/* The pairs of a query and a key that the mask leaves, for one head. */
double sdpa_visible_pairs(const sdpa_problem *problem);

#endif
