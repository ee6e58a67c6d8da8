/* What products and time loops share: the launcher's threads. */
#include "tile.h"

#define CACHE_LINE 64
#define PANELS(packed) ((T *)(((uintptr_t)(packed) + CACHE_LINE - 1) & -(uintptr_t)CACHE_LINE))

static inline word pieces(word length, word piece) { return (length + piece - 1) / piece; }

typedef struct {
    void (*run_tasks)(void (*run)(void *context, word task), void *context, word tasks, word threads);
    word threads;
} team;

/* Waking a thread, and moving data to its core, costs about as much as this many multiplications. */
#define OG_WORK_PER_THREAD 2e6

static inline word useful_threads(team crew, double work) {
    const double shares = work / OG_WORK_PER_THREAD;
    return shares < 1 ? 1 : shares < crew.threads ? (word)shares : crew.threads;
}
