/* A launch as opgen/runtime/native/schedule.py encodes it.
 *
 * The loop nest is a list of kept dimensions and a list of reduced ones; the last of each is cut
 * into tiles. The work comes in blocks of instructions, which alternate: one block runs once for a
 * tile's rows, the next once for each chunk along those rows. Instructions work on slots, each of
 * which points either straight into an array or into the thread's scratch memory. */
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "../tile.h"

enum { OG_LOAD, OG_SCRATCH, OG_AIM, OG_CALL, OG_STORE, OG_REDUCE, OG_AHEAD, OG_POINT, OG_HOLD };
/* A stacked tile has its lines added into the first. A held one goes on adding over several tiles. */
enum { OG_PLAIN, OG_STACKED, OG_HELD };

typedef struct {
    word item_size, native; /* Whether its items are of its slot's type. */
    word drawn, summed;
    word routine; /* Its og_drawer or og_mover; 0 if it only needs moving when it is not aligned. */
    word add_tile, add_totals; /* For one that is summed into, its two og_reducers. */
    word ndim;
    const word *shape, *own_strides, *strides;
    word size;
    word sums; /* Where its partial sums start among a task's. */
} og_operand;

typedef struct {
    word item_size, per_row, carried;
    word scratch, capacity; /* In bytes; a carried slot has the capacity once per chunk. */
    word reduction;         /* Its index among the reductions' results. */
} og_slot;

/* What a slot's scratch memory holds, so that a broadcast operand is gathered only once. */
typedef struct {
    word offset, lines, width;
} og_gathered;

/* Each instruction is its length, its code and its arguments. */
typedef struct {
    const word *first, *end;
} og_block;

typedef struct {
    word threads, rows_across, flat, tile_kept, tile_reduced, segments, tasks;
    word n_kept, n_reduced, n_scalars, n_reads, n_operands, n_slots, n_blocks;
    word inner_kept, inner_reduced;
    const word *kept, *reduced;
    og_operand *operands;
    og_slot *slots;
    og_block *blocks;
    word kept_tiles, reduced_tiles; /* Along the last dimension of each list. */
    word tiles, chunks, elements, n_reductions, n_sums, widest_call;
    word share, rest; /* A task has `share` units, and the first `rest` have one more. */
    word staging, totals, notes, scratch_size; /* In bytes. `notes` holds a cursor's arrays. */
    word *words;
} og_plan;

#define FOR_EACH_INSTRUCTION(at, block) \
    for (const word *at = (block)->first + 1; at < (block)->end; at += at[-1] + 1)

static word take_scratch(og_plan *plan, word bytes) {
    word start = plan->scratch_size;
    /* The padding keeps slots from lying a multiple of 4 KiB apart, which stalls loads. */
    plan->scratch_size += (bytes + 63) / 64 * 64 + 192;
    return start;
}

static word count_tiles(const word *extents, word n, word tile, word *along_last) {
    word count = *along_last = (extents[n - 1] + tile - 1) / tile;
    for (word d = 0; d < n - 1; d++) count *= extents[d];
    return count;
}

static const word *decode_operands(og_plan *p, const word *at) {
    for (og_operand *o = p->operands; o < p->operands + p->n_operands; o++) {
        *o = (og_operand){at[0], at[1], at[2], at[3], at[4], at[5], at[6], at[7], .size = 1};
        o->sums = p->n_sums;
        o->shape = at + 8;
        o->own_strides = o->shape + o->ndim;
        o->strides = o->own_strides + o->ndim;
        at = o->strides + p->n_kept + p->n_reduced;
        for (word d = 0; d < o->ndim; d++) o->size *= o->shape[d];
        if (o->summed) p->n_sums += (o->size + 7) / 8 * 8;
    }
    return at;
}

/* Takes over `words`. False if memory ran out. */
static bool decode_plan(og_plan *p, word *words) {
    const word *at = words;
    *p = (og_plan){at[0], at[1], at[2],  at[3],  at[4],  at[5],  at[6],  at[7],
                   at[8], at[9], at[10], at[11], at[12], at[13], at[14], at[15], .words = words};
    p->kept = at + 16;
    p->reduced = p->kept + p->n_kept;
    p->operands = calloc(p->n_operands + 1, sizeof *p->operands);
    p->slots = calloc(p->n_slots + 1, sizeof *p->slots);
    p->blocks = calloc(p->n_blocks + 1, sizeof *p->blocks);
    if (!p->operands || !p->slots || !p->blocks) return false;
    p->tiles = count_tiles(p->kept, p->n_kept, p->tile_kept, &p->kept_tiles);
    p->chunks = count_tiles(p->reduced, p->n_reduced, p->tile_reduced, &p->reduced_tiles);
    word tile = p->tile_kept * p->tile_reduced;
    p->elements = p->tiles * p->chunks * tile;

    at = decode_operands(p, p->reduced + p->n_reduced);
    for (og_slot *s = p->slots; s < p->slots + p->n_slots; s++, at += 3) {
        *s = (og_slot){at[0], at[1], at[2]};
        s->capacity = (s->per_row ? p->tile_kept : tile) * s->item_size;
        s->scratch = take_scratch(p, s->capacity * (s->carried ? p->chunks : 1));
    }
    for (og_block *b = p->blocks; b < p->blocks + p->n_blocks; b++) {
        word count = *at++;
        for (b->first = at; count--; at += at[0] + 1) {
            if (at[1] == OG_REDUCE) p->slots[at[2]].reduction = p->n_reductions++;
            if (at[0] > p->widest_call) p->widest_call = at[0];
        }
        b->end = at;
    }
    p->staging = take_scratch(p, tile * sizeof(double));
    p->totals = take_scratch(p, 2 * p->n_reductions * p->tile_kept * sizeof(double));
    p->notes = take_scratch(p, (p->n_slots + p->widest_call) * sizeof(og_tile) +
                                   p->n_slots * sizeof(og_gathered) + 2 * p->n_operands * sizeof(word));
    p->share = p->tiles * p->segments / p->tasks, p->rest = p->tiles * p->segments % p->tasks;
    return true;
}

static void free_plan(og_plan *plan) {
    free(plan->operands);
    free(plan->slots);
    free(plan->blocks);
    free(plan->words);
}
