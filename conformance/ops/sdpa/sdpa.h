/* Attention in the harness. docs/cases.md describes the keys. */
#ifndef KILN_OPS_SDPA_H
#define KILN_OPS_SDPA_H

#include "ops/op.h"

enum { BATCHING_CU_SEQLENS, BATCHING_OFFSETS, BATCHING_DENSE };
enum { DIAGONAL_BOTTOM_RIGHT, DIAGONAL_TOP_LEFT };
enum { QUERY_SIDE, KEY_SIDE, SIDES };

extern const char *const BATCHING_NAMES[];

typedef struct sdpa_side {
    integers given; /* May be negative. */
    int batching;
    int64_t pad, spare, overrun;
    sequences rows;
    int64_t used;    /* The sum of the lengths. */
    int64_t tokens;  /* What the call declares. */
    bool is_uniform; /* Dense, and every sequence of every replay fills its entry. */
} sdpa_side;

typedef struct sdpa_keys {
    int64_t heads_q, heads_kv, d_qk, d_v;
    sdpa_side sides[SIDES];
    double scale, softcap, logit_shift, logit_slope;
    integers window;
    int64_t window_left, window_right;
    bool causal, sink, deterministic, with_lse;
    int diagonal, out_dtype, scaling;
} sdpa_keys;

extern const op SDPA_FWD, SDPA_BWD;

static inline bool sdpa_is_backward(const spec *s) { return s->definition == &SDPA_BWD; }

/* keys.c */
extern const key SDPA_KEYS[];
bool sdpa_read(arena *pool, spec *s, problem *why);
bool sdpa_share_room(spec *specs, int count, problem *why);

/* tensors.c */
bool sdpa_describe(call *c, problem *why);
bool sdpa_is_promised(const call *c, int engine);

/* draw.c */
void sdpa_draw(dice *d, json_t *json);
void sdpa_draw_large_grid(dice *d, bool mostly_idle, json_t *json);
void sdpa_draw_lengths(dice *d, const spec *like, json_t *json);

/* features.c */
void sdpa_note_features(const call *c, feature_sink *sink);

#endif
