/* The devices' memory, which is the host's, and the checks on every access to it. */

#define MOST_FILLED (64 << 20) /* Pages that are never touched cost nothing. */

typedef struct {
    uintptr_t start, end;
    int device;
    bool owned;
} og_block;

static og_block *blocks; /* By address. */
static size_t block_count, block_capacity;

/* How many blocks start at or before an address. */
static size_t blocks_up_to(uintptr_t address) {
    size_t low = 0, high = block_count;
    while (low < high) {
        const size_t middle = (low + high) / 2;
        if (blocks[middle].start <= address) low = middle + 1;
        else high = middle;
    }
    return low;
}

static void add_block(og_block block) {
    if (block_count == block_capacity)
        blocks = realloc(blocks, (block_capacity = 2 * block_capacity + 64) * sizeof *blocks);
    const size_t place = blocks_up_to(block.start);
    memmove(blocks + place + 1, blocks + place, (block_count++ - place) * sizeof *blocks);
    blocks[place] = block;
}

EXPORTED uintptr_t og_allocate(size_t size, int device) {
    /* Aligned as CUDA's are, with a gap before the next for a stray access to fall into. */
    char *memory = aligned_alloc(256, (size + 511) / 256 * 256);
    if (!memory) return 0;
    memset(memory, 0xFF, size < MOST_FILLED ? size : MOST_FILLED);
    add_block((og_block){(uintptr_t)memory, (uintptr_t)memory + size, device, true});
    return (uintptr_t)memory;
}

EXPORTED void og_lend(uintptr_t start, size_t size, int device) {
    add_block((og_block){start, start + size, device, false});
}

EXPORTED void og_release(uintptr_t start) {
    const size_t after = blocks_up_to(start);
    if (!after || blocks[after - 1].start != start) return;
    if (blocks[after - 1].owned) free((void *)start);
    memmove(blocks + after - 1, blocks + after, (block_count-- - after) * sizeof *blocks);
}

static const og_block *block_holding(uintptr_t address, size_t size) {
    const size_t after = blocks_up_to(address);
    const og_block *block = after ? &blocks[after - 1] : NULL;
    return block && address < block->end && size <= block->end - address ? block : NULL;
}

EXPORTED int og_device_of(uintptr_t address) {
    const og_block *block = block_holding(address, 1);
    return block ? block->device : -1;
}

/* A generic address of local or shared memory has its space in the top byte. */
static inline bits window(int space) { return space >= SPACE_LOCAL ? (bits)space << 56 : 0; }

/* For a byte of shared memory: who has used it, and after which barrier. */
#define SEVERAL_WARPS (-1)
typedef struct {
    int64_t read_after, written_after;
    int reader, writer;
} og_use;

static char *shared;
static og_use *shared_uses;
static int64_t barriers;

static void note_shared_use(const og_thread *t, bits offset, int size, bool writes) {
    for (og_use *use = shared_uses + offset; size--; use++) {
        const bool read = use->read_after == barriers, written = use->written_after == barriers;
        if (writes ? read && use->reader != t->warp : written && use->writer != t->warp)
            fault = "two warps use the same shared memory with no barrier between them";
        if (writes) use->written_after = barriers, use->writer = t->warp;
        else use->reader = read && use->reader != t->warp ? SEVERAL_WARPS : t->warp;
        if (!writes) use->read_after = barriers;
    }
}

/* Where an instruction's bytes are on the host. NULL after a fault. */
static char *located(const og_thread *t, const og_instruction *i, int size) {
    bits address = value_at(t, i->operands[0]) + (int64_t)i->offset;
    int space = i->space;
    if (space == SPACE_GENERIC) {
        space = address >> 56 == SPACE_LOCAL || address >> 56 == SPACE_SHARED ? address >> 56 : SPACE_GLOBAL;
        address -= window(space);
    }
    if (space == SPACE_SHARED) address = (uint32_t)address;
    if (address % size) return fault = "a misaligned access", NULL;
    if (space == SPACE_GLOBAL) {
        const og_block *block = block_holding(address, size);
        if (!block) return fault = "an access out of bounds", NULL;
        if (block->device != plan->device) return fault = "an access to another device", NULL;
        return (char *)address;
    }
    const bits limit = space == SPACE_LOCAL ? plan->local_bytes : plan->shared_bytes;
    if (address >= limit || address + size > limit)
        return fault = "an access out of the bounds of local or shared memory", NULL;
    if (space == SPACE_LOCAL) return t->local + address;
    if (i->opcode != OP_ATOM) note_shared_use(t, address, size, i->opcode == OP_ST);
    return shared + address;
}
