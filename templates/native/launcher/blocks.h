/* A bounded pool of large memory blocks. Fresh pages cost several times the arithmetic done on
 * them, so an output that is freed is kept for the next of its size. Call with the GIL held. */
#include <sys/mman.h>

#define POOLED_BYTES (1 << 15) /* malloc reuses smaller blocks well enough. */
#define HUGE_PAGE (1 << 21)
#define POOL_ENTRIES 64

typedef struct {
    _Alignas(64) size_t size;
} og_block_header;

static struct {
    og_block_header *idle[POOL_ENTRIES]; /* The oldest first. */
    int count;
    size_t bytes, limit;
} blocks;

static og_block_header *remove_idle(int index) {
    og_block_header *header = blocks.idle[index];
    blocks.count--;
    memmove(&blocks.idle[index], &blocks.idle[index + 1], (blocks.count - index) * sizeof header);
    blocks.bytes -= header->size;
    return header;
}

static void shrink_pool(size_t bytes, int count) {
    while (blocks.count && (blocks.bytes > bytes || blocks.count > count)) free(remove_idle(0));
}

static void *take_block(void *unused, size_t size) {
    for (int i = blocks.count - 1; i >= 0; i--)
        if (blocks.idle[i]->size >= size && blocks.idle[i]->size - size <= size / 16)
            return remove_idle(i) + 1;
    void *memory;
    size_t alignment = size >= 2 * HUGE_PAGE ? HUGE_PAGE : 64, total = sizeof(og_block_header) + size;
    if (posix_memalign(&memory, alignment, total)) {
        shrink_pool(0, 0);
        if (posix_memalign(&memory, alignment, total)) return NULL;
    }
#ifdef MADV_HUGEPAGE
    if (alignment == HUGE_PAGE) madvise(memory, total, MADV_HUGEPAGE);
#endif
    og_block_header *header = memory;
    header->size = size;
    return header + 1;
}

static void release_block(void *unused, void *data, size_t unused_size) {
    if (!data) return;
    og_block_header *header = (og_block_header *)data - 1;
    if (header->size < POOLED_BYTES || header->size > blocks.limit) {
        free(header);
        return;
    }
    shrink_pool(blocks.limit - header->size, POOL_ENTRIES - 1);
    blocks.idle[blocks.count++] = header;
    blocks.bytes += header->size;
}

static void *take_zeroed_block(void *unused, size_t count, size_t size) {
    void *data = take_block(NULL, count * size);
    return data ? memset(data, 0, count * size) : NULL;
}

static void *resize_block(void *unused, void *data, size_t size) {
    void *moved = take_block(NULL, size);
    if (moved && data) {
        size_t held = ((og_block_header *)data - 1)->size;
        memcpy(moved, data, held < size ? held : size);
        release_block(NULL, data, 0);
    }
    return moved;
}
