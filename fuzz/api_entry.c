/* The libFuzzer entry point for the C API. It spoils fields of a valid call. The library must refuse it with a message,
 * or run it without leaving its buffers, whatever the lengths and offsets on the device say. */
#include <stdlib.h>

#include "emulator/emulator.h"
#include "kiln/sdpa.h"
#include "util/random.h"

enum { MAX_BUFFERS = 40, TENSORS = 9, LARGEST_RUN = 4096, STEP_LIMIT = 100000000 };

typedef struct fuzzed_call {
    const uint8_t *data;
    size_t size;
    int count;
    kiln_buffer buffers[MAX_BUFFERS];
} fuzzed_call;

static int64_t take(fuzzed_call *f, int choices) {
    if (f->size == 0)
        return 0;
    f->size--;
    return *f->data++ % choices;
}

static int64_t take_extreme(fuzzed_call *f) {
    const uint64_t power = (uint64_t)1 << take(f, 64);
    switch (take(f, 4)) {
    case 0:
        return take(f, 256) - 8;
    case 1:
        return (int64_t)-power;
    default:
        return (int64_t)(power - (uint64_t)take(f, 2));
    }
}

static void require(bool condition, const char *what) {
    if (condition)
        return;
    fprintf(stderr, "the API broke its contract: %s\n", what);
    abort();
}

static bool succeeded(kiln_status status) {
    require(status == KILN_OK || status == KILN_INVALID_ARGUMENT || status == KILN_UNSUPPORTED, kiln_last_message());
    require(status == KILN_OK || strlen(kiln_last_message()) > 8, "a failure has no message");
    return status == KILN_OK;
}

/* Overwrites a few 32-bit or 64-bit words of [first, end). */
static void spoil(fuzzed_call *f, void *first, const void *end) {
    const int words = (int)(((const char *)end - (char *)first) / 4);
    for (int64_t left = words ? most(take(f, 6) - 3, 0) : 0; left > 0; left--) {
        const int64_t at = take(f, words), value = take_extreme(f);
        memcpy((char *)first + 4 * at, &value, at % 2 == 0 && at + 1 < words && take(f, 2) ? 8 : 4);
    }
}

/* Capacities are always true, or absurd: the library cannot know that a plausible one is a lie. */
static kiln_buffer make_buffer(fuzzed_call *f, int64_t bytes) {
    const int64_t flaw = take(f, 128);
    if (flaw == 1 && f->count > 0)
        return f->buffers[take(f, f->count)];
    bytes = flaw == 2 ? most(bytes - 1 - take(f, 200), 0) : bytes;
    const kiln_buffer whole = f->buffers[f->count++] = (kiln_buffer){calloc((size_t)bytes + !bytes, 1), (size_t)bytes};
    const size_t skipped = flaw == 3 ? (size_t)least(take(f, 17), bytes) : 0;
    return (kiln_buffer){flaw == 4 || flaw == 5 ? NULL : (char *)whole.data + skipped,
                         flaw == 5   ? 0
                         : flaw == 6 ? SIZE_MAX - (size_t)take(f, 9)
                                     : whole.bytes - skipped};
}

static kiln_buffer make_integers(fuzzed_call *f, int64_t count, int64_t first, int64_t step, size_t width) {
    const kiln_buffer buffer = make_buffer(f, count * (int64_t)width);
    for (int64_t i = 0; buffer.data && i < count && (size_t)(i + 1) * width <= buffer.bytes; i++) {
        const int64_t value = take(f, 5) == 1 ? take_extreme(f) : first + i * step;
        memcpy((char *)buffer.data + (size_t)i * width, &value, width);
    }
    return buffer;
}

static kiln_sdpa_side make_side(fuzzed_call *f, int64_t batch, int64_t rows) {
    const int64_t kind = take(f, 16);
    kiln_sdpa_side side = {take(f, 16) == 1 ? take_extreme(f) : batch * rows};
    if (kind < 8)
        side.cu_seqlens = make_integers(f, batch + 1, 0, rows, sizeof(int32_t));
    if (kind >= 7 && kind < 14)
        side.lengths = make_integers(f, batch, rows, 0, sizeof(int32_t));
    return side;
}

static void execute(fuzzed_call *f, const kiln_plan *plan, const kiln_sdpa_desc *valid, int64_t heads, int64_t rows) {
    const int64_t batch = take(f, 4);
    kiln_sdpa_args args = {sizeof args, take(f, 16) == 1 ? take_extreme(f) : batch};
    args.queries = make_side(f, batch, rows);
    args.keys = make_side(f, batch, rows);
    kiln_sdpa_tensor *const tensors[TENSORS] = {&args.q,    &args.k,  &args.v,  &args.out, &args.lse,
                                                &args.dout, &args.dq, &args.dk, &args.dv};
    const kiln_sdpa_strides strides[TENSORS] = {valid->q,    valid->k,  valid->v,  valid->out, valid->lse,
                                                valid->dout, valid->dq, valid->dk, valid->dv};
    for (int t = 0; t < TENSORS; t++) {
        tensors[t]->buffer = make_buffer(f, batch * strides[t].batch * (tensors[t] == &args.lse ? 4 : 2));
        if (take(f, 4) == 1)
            tensors[t]->offsets = make_integers(f, batch, 0, rows, sizeof(int64_t));
    }
    args.sink = take(f, 2) ? make_buffer(f, 4 * (int64_t)valid->heads_q) : (kiln_buffer){0};
    args.dsink = take(f, 4) == 1 ? make_buffer(f, 4 * (int64_t)valid->heads_q) : (kiln_buffer){0};
    size_t needed = 0;
    if (succeeded(kiln_sdpa_workspace_bytes(plan, args.batch, args.queries.tokens, args.keys.tokens, &needed)))
        args.workspace = make_buffer(f, least((int64_t)needed, 1 << 20));
    args.struct_size -= take(f, 32) == 1 ? 8 : 0;
    const kiln_candidate *chosen = NULL;
    const bool accepted = succeeded(kiln_sdpa_execute(plan, &args, NULL, &chosen));
    require(accepted == (chosen != NULL), "chosen does not match the status");
    /* Zero strides let a tiny buffer stand for more work than there is time for. */
    if (accepted && (args.queries.tokens + args.keys.tokens + args.batch + 1) * heads <= LARGEST_RUN)
        require(emu_synchronize_all() == EMU_NO_FAULT, emu_fault_message());
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char *const candidates[] = {NULL, NULL,  NULL, "hopper_wide", "portable_decode", "portable_passes",
                                             "",   "%n%s"};
    fuzzed_call f = {data, size};
    emu_reset(take(&f, 8) == 1 ? 89 : 90, (uint64_t)take(&f, 256), STEP_LIMIT);
    const int64_t rows = 1 + take(&f, 40);
    kiln_sdpa_desc valid = {sizeof valid};
    require(kiln_sdpa_desc_init(&valid, KILN_BF16, 2, 1 + (int32_t)take(&f, 2), 16, 8) == KILN_OK, kiln_last_message());
    kiln_sdpa_strides *const all[] = {&valid.q,    &valid.k,  &valid.v,  &valid.out, &valid.lse,
                                      &valid.dout, &valid.dq, &valid.dk, &valid.dv};
    for (int t = 0; t < TENSORS; t++) {
        all[t]->batch = rows * all[t]->token;
        all[t]->offset_unit = all[t]->token;
    }
    kiln_sdpa_desc desc = valid;
    kiln_plan_options options = {sizeof options, candidates[take(&f, COUNT_OF(candidates))], 0, (int32_t)take(&f, 3)};
    spoil(&f, &desc.dtype, &desc + 1);
    spoil(&f, &options.engine, &options + 1);
    desc.struct_size -= take(&f, 32) == 1 ? (size_t)take(&f, 256) : 0;
    kiln_plan *plan = (kiln_plan *)&f;
    if (succeeded((take(&f, 2) ? kiln_sdpa_bwd_plan : kiln_sdpa_fwd_plan)(&desc, &options, &plan)))
        execute(&f, plan, &valid, desc.heads_q, rows);
    else
        require(plan == NULL, "a failed plan is not NULL");
    kiln_plan_destroy(plan);
    while (f.count > 0)
        free(f.buffers[--f.count].data);
    return 0;
}
