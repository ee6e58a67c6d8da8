/* Runs a grid. Each warp goes as far ahead of the next as the barriers allow. */

enum { TID = 0, NTID = 3, CTAID = 6, NCTAID = 9, LANEID = 12 };

static void access_memory(og_thread *t, const og_instruction *i) {
    const int size = widths[i->type] / 8;
    char *place = located(t, i, size * i->count);
    for (int k = 0; place && k < i->count; k++, place += size) {
        bits old = 0, next = value_at(t, i->operands[1 + k]);
        if (i->opcode != OP_ST) {
            memcpy(&old, place, size);
            const bits given = value_at(t, i->operands[2]), other = value_at(t, i->operands[3]);
            t->registers[i->operands[1 + k]] = extended(old, i->type);
            if (i->opcode == OP_LD) continue;
            if (i->mode == MODE_CAS) next = old == extended(given, i->type) ? other : old;
            else if (i->mode == MODE_EXCH) next = given;
            else if (!is_float(i->type)) next = old + given;
            else next = bits_of(real_of(old, i->type, i) + real_of(given, i->type, i), i->type, i);
        }
        memcpy(place, &next, size);
    }
}

static void move_parts(og_thread *t, const og_instruction *i) {
    const int width = widths[i->type] / i->count;
    bits whole = i->opcode == OP_PACK ? 0 : value_at(t, i->operands[0]);
    for (int k = 0; k < i->count; k++) {
        const int32_t part = i->operands[1 + k];
        if (i->opcode == OP_PACK) whole |= (value_at(t, part) & low_mask(width)) << k * width;
        else t->registers[part] = whole >> k * width & low_mask(width);
    }
    if (i->opcode == OP_PACK) t->registers[i->operands[0]] = whole;
}

/* Until it must wait for others. `next` is then one past the instruction that it waits at. */
static void run_thread(og_thread *t) {
    while (t->state == RUNNING && !fault) {
        const og_instruction *i = t->next++;
        if ((value_at(t, i->guard) & 1) == (bits)i->unless) continue;
        const int32_t *at = i->operands;
        const bits a = value_at(t, at[1]);
        bits *results = t->registers;
        switch (i->opcode) {
        case OP_MOV: results[at[0]] = a; break;
        case OP_SELP: results[at[0]] = value_at(t, at[3]) & 1 ? a : value_at(t, at[2]); break;
        case OP_SETP: results[at[0]] = compared(i, a, value_at(t, at[2])); break;
        case OP_TESTP: results[at[0]] = tested(i, real_of(a, i->type, i)); break;
        case OP_CVTA: results[at[0]] = a + (i->mode == MODE_TO ? -1 : 1) * window(i->space); break;
        case OP_PACK:
        case OP_UNPACK: move_parts(t, i); break;
        case OP_LD:
        case OP_ST:
        case OP_ATOM: access_memory(t, i); break;
        case OP_BRA: t->next = plan->code + i->offset; break;
        case OP_EXIT: t->state = EXITED; break;
        case OP_TRAP: fault = "an assertion failed"; break;
        case OP_BAR: t->state = i->mode == MODE_WARP ? AT_SHUFFLE : AT_BARRIER; break;
        case OP_SHFL: t->state = AT_SHUFFLE; break;
        default: compute(t, i);
        }
    }
}

/* The lane that a shuffle reads, or -1 if that lies outside its segment of the warp. */
static int source_lane(const og_thread *t, const og_instruction *i, int lane) {
    const int distance = value_at(t, i->operands[2]) & 31, shape = value_at(t, i->operands[3]);
    const int segment = shape >> 8 & 31, first = lane & segment, edge = first | (shape & 31 & ~segment);
    if (i->mode == MODE_UP) return lane - distance >= edge ? lane - distance : -1;
    const int source = i->mode == MODE_DOWN   ? lane + distance
                       : i->mode == MODE_BFLY ? lane ^ distance
                                              : first | (distance & ~segment);
    return source <= edge ? source : -1;
}

/* Whether any lane was waiting at one. After a fault, *blamed is the lane's thread. */
static bool finish_shuffles(og_thread *warp, int lanes, og_thread **blamed) {
    bits offered[WARP];
    bool waiting[WARP] = {false}, any = false;
    for (int lane = 0; lane < lanes; lane++)
        if ((waiting[lane] = warp[lane].state == AT_SHUFFLE))
            offered[lane] = value_at(&warp[lane], warp[lane].next[-1].operands[1]), any = true;
    for (int lane = 0; lane < lanes && !fault; lane++) {
        og_thread *t = *blamed = &warp[lane];
        if (!waiting[lane]) continue;
        const og_instruction *i = t->next - 1;
        t->state = RUNNING;
        if (i->opcode != OP_SHFL) continue;
        const int source = source_lane(t, i, lane);
        if (source >= 0 && !waiting[source]) fault = "a shuffle reads a lane that skipped it";
        else t->registers[i->operands[0]] = offered[source < 0 ? lane : source];
        t->registers[i->operands[5]] = source >= 0;
    }
    return any;
}

static void start_thread(og_thread *t, int64_t thread, int64_t block) {
    t->state = RUNNING, t->next = plan->code, t->warp = thread / WARP;
    t->registers[LANEID] = thread % WARP;
    for (int axis = 0; axis < 3; axis++) {
        t->registers[NTID + axis] = plan->block[axis], t->registers[NCTAID + axis] = plan->grid[axis];
        t->registers[TID + axis] = thread % plan->block[axis], thread /= plan->block[axis];
        t->registers[CTAID + axis] = block % plan->grid[axis], block /= plan->grid[axis];
    }
    memcpy(t->local, plan->parameters, plan->parameter_bytes);
}

/* Gives the thread that ran last. */
static og_thread *run_block(og_thread *threads, int64_t count, int64_t block) {
    og_thread *last = threads;
    memset(shared, 0xFF, plan->shared_bytes);
    for (int64_t k = 0; k < count; k++) start_thread(&threads[k], k, block);
    for (bool waiting = true; waiting;) {
        barriers++, waiting = false;
        for (int64_t first = 0; first < count; first += WARP) {
            const int lanes = count - first < WARP ? count - first : WARP;
            do {
                for (int lane = 0; lane < lanes && !fault; lane++) run_thread(last = &threads[first + lane]);
            } while (!fault && finish_shuffles(threads + first, lanes, &last));
            if (fault) return last;
        }
        for (int64_t k = 0; k < count; k++)
            if (threads[k].state == AT_BARRIER) threads[k].state = RUNNING, waiting = true;
    }
    return last;
}

/* Gives NULL, or a fault and in *place the instruction that it is blamed on. */
EXPORTED const char *og_launch(const og_launch_plan *given, int64_t *place) {
    plan = given, fault = NULL;
    const int64_t count = plan->block[0] * plan->block[1] * plan->block[2];
    const int64_t each = plan->registers + plan->local_bytes / 8 + 1;
    og_thread *threads = calloc(count, sizeof *threads);
    bits *states = malloc(count * each * sizeof *states);
    shared = malloc(plan->shared_bytes + 1);
    shared_uses = calloc(plan->shared_bytes + 1, sizeof *shared_uses);
    if (!threads || !states || !shared || !shared_uses) fault = "the host ran out of memory";
    for (int64_t k = 0; k < count && !fault; k++) {
        threads[k].registers = states + k * each;
        threads[k].local = (char *)(threads[k].registers + plan->registers);
    }
    for (int64_t block = 0; block < plan->grid[0] * plan->grid[1] * plan->grid[2] && !fault; block++)
        *place = run_block(threads, count, block)->next - 1 - plan->code;
    free(threads), free(states), free(shared), free(shared_uses);
    return fault;
}
