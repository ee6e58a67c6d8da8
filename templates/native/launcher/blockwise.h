/* Runs a phase block by block, as opgen/runtime/blocks/native.py encodes it. No Python here.
 *
 * A block is the place of its code, then its coordinates. That code is a number of calls, each an
 * `og_call`, its operands and its words. An operand is the number of an array, an offset, and a
 * stride for each coordinate. The array numbered -1 is the thread's own scratch memory. */
enum { OG_KERNEL, OG_ROUTINE, OG_CLEAR };

typedef struct {
    word kind, target, n_operands, n_words;
} og_call;

typedef void og_routine(const word *words, char *const *data, const word *coordinates);

typedef struct {
    const word *code, *blocks, *tasks; /* A task has the blocks up to the next one's first. */
    word n_coordinates;
    const og_plan *const *plans;
    char *const *arrays; /* NULL for a draw, whose offset counts entries. */
    const og_draw *draws;
    char *scratch; /* For each thread, its arrays and then a kernel's workspace. */
    word threads, array_bytes, thread_bytes;
    og_checksums checksums;
    word n_blocks;
    atomic_bool out_of_memory, in_use[MAX_THREADS];
} og_phase;

static const word *make_call(og_phase *phase, const word *at, const word *coordinates, char *scratch) {
    const og_call *call = (const og_call *)at;
    char *data[call->n_operands];
    og_draw draws[call->n_operands];
    at = (const word *)(call + 1);
    for (word n = 0; n < call->n_operands; n++, at += 2 + phase->n_coordinates) {
        word offset = at[1];
        for (word c = 0; c < phase->n_coordinates; c++) offset += coordinates[c] * at[2 + c];
        const char *base = at[0] < 0 ? scratch : phase->arrays[at[0]];
        data[n] = (char *)((uintptr_t)base + offset);
        if (!base) draws[n] = phase->draws[at[0]];
    }
    if (call->kind == OG_ROUTINE) ((og_routine *)call->target)(at, data, coordinates);
    if (call->kind == OG_CLEAR) memset(data[0], 0, at[0]);
    if (call->kind == OG_KERNEL) {
        og_job job = {phase->plans[call->target], data, draws, (const double *)at};
        if (!execute(&job, (double *)(scratch + phase->array_bytes))) phase->out_of_memory = true;
    }
    return at + call->n_words;
}

static void run_blocks_of(void *context, word task) {
    og_phase *phase = context;
    word own = 0;
    while (atomic_exchange(&phase->in_use[own], true)) own = (own + 1) % phase->threads;
    uint64_t totals[phase->checksums.count + 1];
    memset(totals, 0, sizeof totals);
    for (word n = phase->tasks[task]; n < phase->tasks[task + 1]; n++) {
        const word *block = phase->blocks + n * (1 + phase->n_coordinates);
        const word *at = phase->code + block[0];
        for (word calls = *at++; calls; calls--)
            at = make_call(phase, at, block + 1, phase->scratch + own * phase->thread_bytes);
        take_part(phase->checksums, totals, n, phase->n_blocks);
    }
    hand_in(phase->checksums, totals);
    phase->in_use[own] = false;
}
