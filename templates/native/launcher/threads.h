/* A small pool of threads that survives fork and shares the cores politely.
 *
 * The calling thread works too, and takes over whatever the others have not started. So it never
 * waits for a worker to wake or to be scheduled, only for tasks that are under way. */
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>

#define MAX_THREADS 256
#define STACK_BYTES (16 << 20) /* The kernels of scans keep rows on the stack. */
#define SPIN_NANOSECONDS 100000 /* Bridges the Python between two calls, and no more. */

typedef void og_task(void *context, word task);

static struct {
    atomic_flag busy;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    int started;
    atomic_uint generation;
    atomic_int open, inside, sleeping;
    og_task *run;
    void *context;
    int threads;
    /* A thread starts on the same share in every call, whose data its cache may still hold. */
    struct {
        _Alignas(64) atomic_ptrdiff_t next;
        word end;
    } shares[MAX_THREADS];
} pool = {ATOMIC_FLAG_INIT, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};

/* The OpenMP runtime of a framework, once it is shared. Its threads spin for milliseconds after
 * each of the framework's operators, on the cores that workers of our own would need. */
static struct {
    void (*parallel)(void (*)(void *), void *, unsigned threads, unsigned flags);
    int (*team_size)(void), (*member)(void);
} openmp;

/* Whether this thread is in a call of that framework's. Other calls keep off its threads, which
 * wait for each other, and which a forked child cannot do without once they have started. */
static _Thread_local bool in_framework;

static inline void relax(void) {
#if defined(__x86_64__)
    __asm__ volatile("pause");
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * (int64_t)1000000000 + now.tv_nsec;
}

static void take_tasks(int self) {
    for (int i = 0; i < pool.threads; i++) {
        int share = (self + i) % pool.threads;
        for (word task; (task = pool.shares[share].next++) < pool.shares[share].end;)
            pool.run(pool.context, task);
    }
}

static void await_job(unsigned seen) {
    for (int64_t start = nanoseconds(); nanoseconds() - start < SPIN_NANOSECONDS; relax())
        if (pool.generation != seen) return;
    pthread_mutex_lock(&pool.lock);
    pool.sleeping++;
    while (pool.generation == seen) pthread_cond_wait(&pool.wake, &pool.lock);
    pool.sleeping--;
    pthread_mutex_unlock(&pool.lock);
}

static void *work(void *argument) {
    int self = (int)(intptr_t)argument;
    for (;;) {
        unsigned seen = pool.generation;
        pool.inside++;
        if (pool.open && self < pool.threads) take_tasks(self);
        pool.inside--;
        await_job(seen);
    }
    return NULL;
}

static void work_in_team(void *unused) {
    int self = openmp.member();
    if (self < pool.threads) take_tasks(self);
}

static void start_workers(int threads) {
    if (pool.started >= threads - 1) return;
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    for (pthread_t thread; pool.started < threads - 1; pool.started++) {
        if (pthread_create(&thread, &attributes, work, (void *)(intptr_t)(pool.started + 1))) break;
        pthread_detach(thread);
    }
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
}

/* A forked child has none of the workers, whatever they were doing. */
static void forget_workers(void) {
    pool.lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    pool.wake = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    pool.started = pool.open = pool.inside = pool.sleeping = 0;
    openmp.parallel = NULL; /* libgomp would wait for its lost threads forever. */
    atomic_flag_clear(&pool.busy);
}

static void run_tasks(og_task *run, void *context, word tasks, word most_threads) {
    int threads = (int)smaller(smaller(tasks, most_threads), MAX_THREADS);
    /* A caller that finds the pool busy is itself one of several threads at work. */
    if (threads <= 1 || atomic_flag_test_and_set(&pool.busy)) {
        for (word task = 0; task < tasks; task++) run(context, task);
        return;
    }
    pool.run = run;
    pool.context = context;
    pool.threads = threads;
    for (int i = 0; i < threads; i++) {
        pool.shares[i].next = tasks * i / threads;
        pool.shares[i].end = tasks * (i + 1) / threads;
    }
    if (in_framework && openmp.parallel && openmp.team_size() >= threads) {
        /* The whole team, since libgomp ends and starts threads whenever its size changes. */
        openmp.parallel(work_in_team, NULL, 0, 0);
        atomic_flag_clear(&pool.busy);
        return;
    }
    start_workers(threads);
    pool.open = 1;
    pool.generation++;
    if (pool.sleeping) {
        pthread_mutex_lock(&pool.lock);
        pthread_cond_broadcast(&pool.wake);
        pthread_mutex_unlock(&pool.lock);
    }
    take_tasks(0);
    pool.open = 0;
    for (unsigned spins = 0; pool.inside; spins++) spins < 2000 ? relax() : (void)sched_yield();
    atomic_flag_clear(&pool.busy);
}

typedef struct {
    _Alignas(64) word size;
} og_scratch_header;

static pthread_key_t scratch_key;

/* This thread's scratch memory, which it keeps between calls. NULL if memory ran out. */
static char *thread_scratch(word size) {
    og_scratch_header *header = pthread_getspecific(scratch_key);
    if (!header || header->size < size) {
        free(header);
        header = aligned_alloc(64, sizeof *header + size);
        pthread_setspecific(scratch_key, header);
        if (!header) return NULL;
        header->size = size;
    }
    return (char *)(header + 1);
}

static bool set_up_threads(void) {
    return !pthread_key_create(&scratch_key, free) && !pthread_atfork(NULL, NULL, forget_workers);
}
