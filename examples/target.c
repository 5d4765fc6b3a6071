/* The smallest target: plain attention on the host, in BF16, for batches given as cu_seqlens.
 *
 *     cc -shared -fPIC -I conformance/include examples/target.c -lm -o target.so
 *     kiln fuzz --target ./target.so --op sdpa_fwd */
#include <kiln/target.h>
#include <math.h>
#include <stdio.h>

enum { MAX_DIM = 512 };

static uint16_t *element(const kiln_target_tensor *t, int64_t token, int64_t head, int64_t dim) {
    return (uint16_t *)t->data + token * t->strides[1] + head * t->strides[2] + dim * t->strides[3];
}

static float load(const kiln_target_tensor *t, int64_t token, int64_t head, int64_t dim) {
    const uint32_t bits = (uint32_t)*element(t, token, head, dim) << 16;
    float value = 0;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static void store(const kiln_target_tensor *t, int64_t token, int64_t head, int64_t dim, float value) {
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    *element(t, token, head, dim) = (uint16_t)((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

static int serves(const kiln_target_call *call, kiln_target_report *report) {
    static const char *const unserved[] = {"softcap",       "overrun_q",     "overrun_kv",      "q_offset_unit",
                                           "k_offset_unit", "v_offset_unit", "out_offset_unit", "lse_offset_unit"};
    snprintf(report->message, sizeof report->message,
             "this target has only the unmasked BF16 forward, with cu_seqlens");
    for (size_t i = 0; i < sizeof unserved / sizeof unserved[0]; i++)
        if (kiln_target_get(call, unserved[i]) != 0)
            return 0;
    return strcmp(call->op, "sdpa_fwd") == 0 && strcmp(kiln_target_find(call, "q")->dtype, "bf16") == 0 &&
           kiln_target_find(call, "v")->sizes[3] <= MAX_DIM && kiln_target_find(call, "cu_seqlens_q") &&
           kiln_target_find(call, "cu_seqlens_kv") && !kiln_target_find(call, "sink") &&
           kiln_target_get(call, "window_left") < 0 && kiln_target_get(call, "window_right") < 0;
}

static void attend(const kiln_target_call *call, int64_t query, int64_t head, int64_t first_key, int64_t end_key) {
    const kiln_target_tensor *q = kiln_target_find(call, "q"), *k = kiln_target_find(call, "k"),
                             *v = kiln_target_find(call, "v");
    const kiln_target_tensor *out = kiln_target_find(call, "out"), *lse = kiln_target_find(call, "lse");
    const int64_t kv_head = head / (q->sizes[2] / k->sizes[2]);
    const double scale = kiln_target_get(call, "scale");
    double top = -INFINITY, total = 0, sums[MAX_DIM] = {0};
    for (int64_t key = first_key; key < end_key; key++) {
        double logit = 0;
        for (int64_t d = 0; d < q->sizes[3]; d++)
            logit += scale * load(q, query, head, d) * load(k, key, kv_head, d);
        const double raised = fmax(top, logit), lowering = exp(top - raised), weight = exp(logit - raised);
        for (int64_t d = 0; d < v->sizes[3]; d++)
            sums[d] = sums[d] * lowering + weight * load(v, key, kv_head, d);
        total = total * lowering + weight;
        top = raised;
    }
    for (int64_t d = 0; d < v->sizes[3]; d++)
        store(out, query, head, d, total > 0 ? (float)(sums[d] / total) : 0);
    if (lse)
        ((float *)lse->data)[query * lse->strides[1] + head * lse->strides[2]] = (float)(top + log(total));
}

static kiln_target_status execute(void *plan, const kiln_target_call *call, void *stream, kiln_target_report *report) {
    (void)plan, (void)stream;
    const int32_t *queries = kiln_target_find(call, "cu_seqlens_q")->data,
                  *keys = kiln_target_find(call, "cu_seqlens_kv")->data;
    for (int64_t b = 0; b < (int64_t)kiln_target_get(call, "batch"); b++)
        for (int64_t query = queries[b]; query < queries[b + 1]; query++)
            for (int64_t head = 0; head < kiln_target_find(call, "q")->sizes[2]; head++)
                attend(call, query, head, keys[b], keys[b + 1]);
    report->repeats = 1;
    return KILN_TARGET_OK;
}

const kiln_target *kiln_target_open(void) {
    static const kiln_target target = {.struct_size = sizeof target,
                                       .name = "example",
                                       .device = KILN_TARGET_ON_HOST,
                                       .serves = serves,
                                       .execute = execute};
    return &target;
}
