/* What the scheduler and the kernels that it runs share. */

struct og_dim3 { unsigned x; };

struct og_machine {
    og_dim3 thread, block, block_size, grid_size;
    void (*barrier)();
    unsigned long long (*exchange)(unsigned long long word, int distance);
};

/* What a compiled unit exports for each kernel. */
struct og_entry {
    og_machine *machine;
    void (*run)(void **arguments);
    const unsigned long *sizes; /* of the parameters, then a 0 */
};
