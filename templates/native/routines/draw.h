/* OG_DRAWER(stored, tile, suffix) fills a tile with draws, rounded to the type `stored`. */
#ifndef OG_DRAW_H
#define OG_DRAW_H

#include "../random.h"
#include "storage.h"

#define OG_DRAWER(Stored, Tile, S)                                                               \
    void OG_LOOP(char *tile, const og_draw *draw, uint64_t first, word line_step, word step,     \
                 word lines, word width) {                                                       \
        og_##Tile##_item *values = (og_##Tile##_item *)tile;                                     \
        word count = lines * width, run = step != 1 ? 1 : line_step == width ? count : width;    \
        for (word done = 0; done < count; done += run)                                           \
            og_draw_##S(draw, first + done / width * line_step + done % width * step, run,       \
                        values + done);                                                          \
        for (word i = 0; OG_##Stored != OG_##Tile && i < count; i++)                             \
            values[i] = og_read_##Stored(OG_CONVERTED(Tile, Stored, values[i]));                 \
    }

#endif
