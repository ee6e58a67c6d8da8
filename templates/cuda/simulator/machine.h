/* An interpreter of PTX. The assembler reads the names in these enumerations, so whatever is not
 * listed here is refused before it runs. */
#include <fenv.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define EXPORTED __attribute__((visibility("default")))
#define WARP 32

typedef uint64_t bits;

enum opcode {
    OP_MOV, OP_PACK, OP_UNPACK, OP_SELP, OP_SETP, OP_TESTP, OP_CVT, OP_CVTA,
    OP_LD, OP_ST, OP_ATOM, OP_BRA, OP_EXIT, OP_TRAP, OP_BAR, OP_SHFL,
    OP_ADD, OP_SUB, OP_MUL, OP_MAD, OP_DIV, OP_MIN, OP_MAX, OP_NEG, OP_ABS,
    OP_FMA, OP_RCP, OP_SQRT, OP_RSQRT, OP_EX2, OP_LG2, OP_SIN, OP_COS, OP_TANH, OP_COPYSIGN,
    OP_REM, OP_ADDC, OP_SUBC, OP_MADC, OP_AND, OP_OR, OP_XOR, OP_NOT, OP_SHL, OP_SHR, OP_SHF,
    OP_CLZ, OP_POPC, OP_BFE, OP_BFI, OP_PRMT
};
enum type {
    T_PRED, T_U8, T_U16, T_U32, T_U64, T_S8, T_S16, T_S32, T_S64, T_F16, T_BF16, T_F32, T_F64
};
enum rounding { ROUND_RN, ROUND_RZ, ROUND_RM, ROUND_RP };
enum space { SPACE_GENERIC, SPACE_GLOBAL, SPACE_LOCAL, SPACE_SHARED };
enum mode {
    MODE_NONE, MODE_EQ, MODE_NE, MODE_LT, MODE_LE, MODE_GT, MODE_GE,
    MODE_EQU, MODE_NEU, MODE_LTU, MODE_LEU, MODE_GTU, MODE_GEU, MODE_NUM, MODE_NAN,
    MODE_FINITE, MODE_INFINITE, MODE_NOTANUMBER, MODE_HI, MODE_WIDE, MODE_L,
    MODE_ADD, MODE_CAS, MODE_EXCH, MODE_BFLY, MODE_UP, MODE_DOWN, MODE_IDX, MODE_WARP, MODE_TO
};
enum flag { FLAG_FTZ, FLAG_SAT, FLAG_APPROX, FLAG_WHOLE, FLAG_CC, FLAG_WRAP, FLAG_KEEP_NAN };

typedef struct {
    int32_t opcode, rounding, space, mode, type, source_type, flags, count;
    int32_t unless, guard, operands[6];
    int32_t offset; /* From an address, or the target of a branch. */
} og_instruction;

typedef struct {
    const og_instruction *code;
    const bits *constants;
    const char *parameters;
    int64_t parameter_bytes, registers, local_bytes, shared_bytes, device, grid[3], block[3];
} og_launch_plan;

typedef struct {
    enum { RUNNING, AT_SHUFFLE, AT_BARRIER, EXITED } state;
    const og_instruction *next;
    bits *registers;
    char *local;
    bool carry;
    int warp;
} og_thread;

/* The launch that is under way, and the first thing that has gone wrong in it. */
static const og_launch_plan *plan;
static const char *fault;

static const int widths[] = {1, 8, 16, 32, 64, 8, 16, 32, 64, 16, 16, 32, 64};

static inline bool has(const og_instruction *i, enum flag flag) { return i->flags >> flag & 1; }
static inline bool is_float(int type) { return type >= T_F16; }
static inline bool is_signed(int type) { return type >= T_S8 && type <= T_S64; }

static inline bits value_at(const og_thread *t, int32_t place) {
    return place < 0 ? plan->constants[~place] : t->registers[place];
}

/* The low bits of x that the type has, with the sign or with zeros above them. */
static inline bits extended(bits x, int type) {
    const int spare = 64 - widths[type];
    return is_signed(type) ? (bits)((int64_t)(x << spare) >> spare) : x << spare >> spare;
}
