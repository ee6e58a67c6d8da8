/* Runs a grid on the host, with one fibre for each thread of a block. Follows machine.h.
 * Each warp runs as far ahead of the next as CUDA allows, so that a missing barrier shows. */

#define _XOPEN_SOURCE 700
#include <stdlib.h>
#include <ucontext.h>

namespace {

const unsigned WARP = 32, MAX_BLOCK = 1024, STACK = 1 << 20;
enum State { EXCHANGING, AT_BARRIER, DONE, DIVERGED };

struct Fibre {
    ucontext_t context;
    void *stack;
    State state;
    unsigned long long offered, received;
    int distance;
};

Fibre fibres[MAX_BLOCK];
ucontext_t scheduler;
const og_entry *entry;
void **arguments;

Fibre &running() { return fibres[entry->machine->thread.x]; }

void pause_at(State state) {
    running().state = state;
    swapcontext(&running().context, &scheduler);
}

void barrier() { pause_at(AT_BARRIER); }

unsigned long long exchange(unsigned long long word, int distance) {
    running().offered = word;
    running().distance = distance;
    pause_at(EXCHANGING);
    return running().received;
}

void thread_main() {
    entry->run(arguments);
    running().state = DONE;
}

State run_warp(unsigned first) {
    Fibre *warp = fibres + first;
    for (;;) {
        for (unsigned lane = 0; lane < WARP; lane++) {
            entry->machine->thread.x = first + lane;
            swapcontext(&scheduler, &warp[lane].context);
            if (warp[lane].state != warp[0].state) return DIVERGED;
        }
        if (warp[0].state != EXCHANGING) return warp[0].state;
        for (unsigned lane = 0; lane < WARP; lane++)
            warp[lane].received = warp[(lane ^ warp[lane].distance) % WARP].offered;
    }
}

const char *run_block(unsigned threads) {
    if (threads % WARP) return "a kernel that shuffles needs whole warps";
    for (Fibre *fibre = fibres; fibre < fibres + threads; fibre++) {
        if (!fibre->stack && !(fibre->stack = malloc(STACK))) return "no memory for a stack";
        getcontext(&fibre->context);
        fibre->context.uc_stack.ss_sp = fibre->stack;
        fibre->context.uc_stack.ss_size = STACK;
        fibre->context.uc_link = &scheduler;
        makecontext(&fibre->context, thread_main, 0);
    }
    do {
        for (unsigned first = 0; first < threads; first += WARP) {
            const State state = run_warp(first);
            if (state == DIVERGED || state != fibres[0].state)
                return "some threads skipped a barrier or a shuffle";
        }
    } while (fibres[0].state != DONE);
    return nullptr;
}

}  // namespace

/* Returns what went wrong, or null. One call at a time. */
extern "C" __attribute__((visibility("default"))) const char *og_launch(
    const og_entry *kernel, unsigned blocks, unsigned threads, void **values, bool cooperates) {
    if (!blocks || !threads || threads > MAX_BLOCK) return "the grid or block size is out of range";
    entry = kernel;
    arguments = values;
    og_machine &machine = *kernel->machine;
    machine = {{0}, {0}, {threads}, {blocks}, barrier, exchange};
    for (; machine.block.x < blocks; machine.block.x++) {
        if (!cooperates)
            for (machine.thread.x = 0; machine.thread.x < threads; machine.thread.x++)
                kernel->run(values);
        else if (const char *problem = run_block(threads))
            return problem;
    }
    return nullptr;
}
