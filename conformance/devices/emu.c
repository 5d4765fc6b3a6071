/* The emulator as a device. Targets that run on the host use its memory too. */
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

#include "devices/device.h"
#include "emulator/emulator.h"

enum { MOAT_BYTES = 64 << 20, MAX_MAPPINGS = 256, MAX_STAGED = 64, MOST_PIECES = 8192 };

/* Fresh memory costs more than a small case, so buffers of one page are kept, and pages are made large. */
enum { PAGE_BYTES = 512 << 10, POOL_BYTES = 32 << 20 };

static struct {
    char *start;
    size_t bytes;
} mappings[MAX_MAPPINGS];
static char *kept[MAX_MAPPINGS], *staged[MAX_STAGED];
static _Alignas(64) char pool[POOL_BYTES];
static int mapping_count, kept_in_use, staged_count;
static int64_t pool_used;
static double marks_us[2];

static const char *open_emulator(device_facts *facts) {
    *facts = (device_facts){"the emulator", 90, PAGE_BYTES, MOST_PIECES};
    return NULL;
}

static int begin_case(int sm, uint64_t schedule_seed, int64_t step_limit) {
    return emu_reset(sm, schedule_seed, step_limit) ? sm : 0;
}

static char *map_anew(int64_t bytes, const byte_range *ranges, int64_t count) {
    const size_t reserved = (size_t)bytes + 2 * (size_t)MOAT_BYTES;
    char *start = mmap(NULL, reserved, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED)
        return NULL;
    mappings[mapping_count].start = start;
    mappings[mapping_count++].bytes = reserved;
    for (const byte_range *range = ranges; range < ranges + count; range++)
        if (mmap(start + MOAT_BYTES + range->start, (size_t)(range->end - range->start), PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED)
            return NULL;
    return start + MOAT_BYTES;
}

static char *map(int64_t bytes, const byte_range *ranges, int64_t count) {
    if (bytes > PAGE_BYTES)
        return map_anew(bytes, ranges, count);
    if (!kept[kept_in_use]) {
        kept[kept_in_use] = map_anew(PAGE_BYTES, &(byte_range){0, PAGE_BYTES}, 1);
        mapping_count -= kept[kept_in_use] != NULL;
    }
    return kept[kept_in_use++];
}

static char *stage(int64_t bytes) {
    if (bytes > POOL_BYTES - pool_used)
        return staged[staged_count++] = malloc((size_t)bytes);
    char *start = pool + pool_used;
    pool_used += (bytes + 63) / 64 * 64;
    return start;
}

static void release(void) {
    for (; mapping_count > 0; mapping_count--)
        munmap(mappings[mapping_count - 1].start, mappings[mapping_count - 1].bytes);
    while (staged_count > 0)
        free(staged[--staged_count]);
    kept_in_use = 0;
    pool_used = 0;
}

static void copy(int stream, const byte_copy *copies, int64_t count) {
    for (const byte_copy *c = copies; c < copies + count; c++)
        emu_copy(c->to, c->from, (size_t)c->bytes, emu_stream(stream));
}

static void add_gate(int stream) { emu_add_gate(emu_stream(stream)); }
static void begin_capture(int stream) { emu_begin_capture(emu_stream(stream)); }
static void *end_capture(int stream) { return emu_end_capture(emu_stream(stream)); }
static void launch_graph(void *graph, int stream) { emu_launch_graph(graph, emu_stream(stream)); }

static device_state wait_for(int stream) {
    const emu_fault fault = stream < 0 ? emu_synchronize_all() : emu_synchronize(emu_stream(stream));
    return fault == EMU_NO_FAULT ? DEVICE_FINE : fault == EMU_HANG ? DEVICE_HUNG : DEVICE_CRASHED;
}

static void mark_time(int stream, int mark) {
    struct timespec now;
    wait_for(stream);
    clock_gettime(CLOCK_MONOTONIC, &now);
    marks_us[mark] = (double)now.tv_sec * 1e6 + (double)now.tv_nsec * 1e-3;
}

static double elapsed_us(void) { return marks_us[1] - marks_us[0]; }

const device *kiln_device_module(void) {
    static const device emulator = {.open = open_emulator,
                                    .begin_case = begin_case,
                                    .map = map,
                                    .stage = stage,
                                    .release = release,
                                    .stream = emu_stream,
                                    .copy = copy,
                                    .add_gate = add_gate,
                                    .gates_are_closed = emu_gates_are_closed,
                                    .open_gates = emu_open_gates,
                                    .begin_capture = begin_capture,
                                    .end_capture = end_capture,
                                    .launch_graph = launch_graph,
                                    .wait = wait_for,
                                    .message = emu_fault_message,
                                    .mark_time = mark_time,
                                    .elapsed_us = elapsed_us};
    return &emulator;
}
