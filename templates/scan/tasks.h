/* Shares the tasks of a scan of one region among threads. fused_source.py writes `run_task`. */
#define WORK_PER_ENTRY 100
/* Several shares each, so that the others can relieve a thread that starts late. */
#define SHARES_PER_THREAD 4

typedef struct {
    const struct og_scan *scan;
    word tasks, shares;
} job;

static void take_share(void *context, word share) {
    const job *all = context;
    const word last = all->tasks * (share + 1) / all->shares;
    for (word task = all->tasks * share / all->shares; task < last; task++)
        run_task(all->scan->words, all->scan->scalars, task);
}

void og_scan(const team *crew) {
    const struct og_scan *scan = (const struct og_scan *)(crew + 1);
    const word tasks = scan->words[0];
    const double entries = (double)tasks * scan->words[1] * scan->words[2];
    const word threads = useful_threads(*crew, entries * WORK_PER_ENTRY);
    job all = {scan, tasks, tasks < threads * SHARES_PER_THREAD ? tasks : threads * SHARES_PER_THREAD};
    crew->run_tasks(take_share, &all, all.shares, threads);
}
