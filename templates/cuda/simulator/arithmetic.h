/* What instructions compute. An approximate one gives the nearest number, so it errs less than a
 * GPU's does. Narrow floats are computed in double, which rounds them as once would. */

static inline double flushed(double x, int type, const og_instruction *i) {
    if (!has(i, FLAG_FTZ)) return x;
    const double least = type == T_F64 ? 0x1p-1022 : type == T_F16 ? 0x1p-14 : 0x1p-126;
    /* A conversion flushes only float32. */
    return fabs(x) < least && (i->opcode != OP_CVT || type == T_F32) ? copysign(0, x) : x;
}

static inline double real_of(bits x, int type, const og_instruction *i) {
    double wide;
    float single;
    if (type == T_F64) {
        memcpy(&wide, &x, 8);
    } else if (type == T_F16) {
        const int exponent = x >> 10 & 31, fraction = x & 1023;
        wide = exponent ? ldexp(1024 + fraction, exponent - 25) : ldexp(fraction, -24);
        if (exponent == 31) wide = fraction ? NAN : INFINITY;
        if (x & 0x8000) wide = -wide;
    } else {
        const uint32_t word = type == T_BF16 ? x << 16 : x;
        memcpy(&single, &word, 4), wide = single;
    }
    return flushed(wide, type, i);
}

static bits half_bits(double x, int fraction_bits) {
    const int bias = (1 << (14 - fraction_bits)) - 1;
    const bits sign = signbit(x) ? 0x8000 : 0, infinity = (bits)(2 * bias + 1) << fraction_bits;
    if (isnan(x) || isinf(x) || x == 0) return isnan(x) ? 0x7FFF : x == 0 ? sign : sign | infinity;
    const int exponent = ilogb(x) > 1 - bias ? ilogb(x) : 1 - bias;
    const bits digits = fabs(rint(ldexp(x, fraction_bits - exponent)));
    const bits size = ((bits)(exponent + bias - 1) << fraction_bits) + digits;
    return sign | (size < infinity ? size : infinity);
}

static inline bits bits_of(double x, int type, const og_instruction *i) {
    bits result = 0;
    if (has(i, FLAG_SAT)) x = x > 1 ? 1 : x > 0 ? x : 0;
    if (type == T_F64) return x = flushed(x, type, i), memcpy(&result, &x, 8), result;
    if (type != T_F32) return half_bits(flushed(x, type, i), type == T_F16 ? 10 : 7);
    const float single = flushed((float)x, type, i);
    return memcpy(&result, &single, 4), result;
}

static double extreme(const og_instruction *i, double a, double b) {
    if (isnan(a) || isnan(b)) return has(i, FLAG_KEEP_NAN) ? NAN : isnan(a) ? b : a;
    const bool a_is_less = a < b || (a == b && signbit(a));
    return a_is_less == (i->opcode == OP_MIN) ? a : b;
}

static inline double real_result(const og_instruction *i, double a, double b, double c) {
    switch (i->opcode) {
    case OP_ADD: return a + b;
    case OP_SUB: return a - b;
    case OP_MUL: return a * b;
    case OP_MAD:
    case OP_FMA: return i->type == T_F32 ? fmaf(a, b, c) : fma(a, b, c);
    case OP_DIV: return has(i, FLAG_APPROX) && fabs(b) > 0x1p126 ? a * copysign(0, b) : a / b;
    case OP_MIN:
    case OP_MAX: return extreme(i, a, b);
    case OP_NEG: return -a;
    case OP_ABS: return fabs(a);
    case OP_RCP: return 1 / a;
    case OP_SQRT: return sqrt(a);
    case OP_RSQRT: return 1 / sqrt(a);
    case OP_EX2: return exp2(a);
    case OP_LG2: return log2(a);
    case OP_SIN: return sin(a);
    case OP_COS: return cos(a);
    case OP_TANH: return tanh(a);
    case OP_COPYSIGN: return copysign(b, a);
    default: return fault = "an instruction that takes no floats", 0;
    }
}

static bits with_carry(og_thread *t, const og_instruction *i, bits a, bits b) {
    const int width = widths[i->type];
    const bits mask = ~(bits)0 >> (64 - width);
    const bool carry = i->opcode >= OP_ADDC && t->carry;
    const unsigned __int128 other = (unsigned __int128)(b & mask) + carry;
    const bool subtracts = i->opcode == OP_SUB || i->opcode == OP_SUBC;
    const unsigned __int128 total = subtracts ? (a & mask) - other : (a & mask) + other;
    if (has(i, FLAG_CC)) t->carry = total >> width & 1;
    return total;
}

static inline bits product(const og_instruction *i, bits a, bits b) {
    if (i->mode != MODE_HI) return a * b;
    if (is_signed(i->type)) return (__int128)(int64_t)a * (int64_t)b >> widths[i->type];
    return (unsigned __int128)a * b >> widths[i->type];
}

static bits quotient(const og_instruction *i, bits a, bits b) {
    if (!b) return ~(bits)0;
    if (!is_signed(i->type)) return i->opcode == OP_DIV ? a / b : a % b;
    if ((int64_t)b == -1) return i->opcode == OP_DIV ? -a : 0; /* The least number would trap. */
    const int64_t dividend = (int64_t)a;
    return i->opcode == OP_DIV ? dividend / (int64_t)b : dividend % (int64_t)b;
}

static inline bits low_mask(bits count) { return count > 63 ? ~(bits)0 : ((bits)1 << count) - 1; }

static bits field(const og_instruction *i, bits a, bits start, bits length) {
    const bits shifted = is_signed(i->type) ? (bits)((int64_t)a >> (start > 63 ? 63 : start))
                                            : start > 63 ? 0 : a >> start;
    const bool negative = is_signed(i->type) && length && shifted >> (length > 64 ? 63 : length - 1) & 1;
    return negative ? shifted | ~low_mask(length) : shifted & low_mask(length);
}

static bits permuted(bits pair, bits selectors) {
    bits result = 0;
    for (int place = 0; place < 4; place++, selectors >>= 4) {
        const uint8_t byte = pair >> 8 * (selectors & 7);
        result |= (bits)(selectors & 8 ? (byte & 128 ? 255 : 0) : byte) << 8 * place;
    }
    return result;
}

static inline bits whole_result(og_thread *t, const og_instruction *i, bits a, bits b, bits c) {
    const int type = i->type, width = widths[type];
    const uint32_t amount = b, funnel = has(i, FLAG_WRAP) ? c & 31 : (uint32_t)c > 32 ? 32 : c;
    a = extended(a, type), b = extended(b, type);
    switch (i->opcode) {
    case OP_ADD:
    case OP_SUB:
    case OP_ADDC:
    case OP_SUBC: return with_carry(t, i, a, b);
    case OP_MUL: return product(i, a, b);
    case OP_MAD:
    case OP_MADC: return i->mode == MODE_WIDE ? a * b + c : with_carry(t, i, product(i, a, b), c);
    case OP_DIV:
    case OP_REM: return quotient(i, a, b);
    case OP_MIN:
    case OP_MAX:
        return (is_signed(type) ? (int64_t)a < (int64_t)b : a < b) == (i->opcode == OP_MIN) ? a : b;
    case OP_NEG: return -a;
    case OP_ABS: return (int64_t)a < 0 ? -a : a;
    case OP_AND: return a & b;
    case OP_OR: return a | b;
    case OP_XOR: return a ^ b;
    case OP_NOT: return ~a;
    case OP_SHL: return amount > 63 ? 0 : a << amount;
    case OP_SHR: return field(i, a, amount, 64);
    case OP_SHF: return i->mode == MODE_L ? (b << 32 | a) << funnel >> 32 : (b << 32 | a) >> funnel;
    case OP_CLZ: return a ? __builtin_clzll(a) - (64 - width) : width;
    case OP_POPC: return __builtin_popcountll(a);
    case OP_BFE: return field(i, a, amount & 255, c & 255);
    case OP_BFI: {
        const bits mask = low_mask(value_at(t, i->operands[4]) & 255) << (c & 63);
        return (b & ~mask) | (a << (c & 63) & mask);
    }
    case OP_PRMT: return permuted(b << 32 | a, c);
    default: return fault = "an instruction that takes only floats", 0;
    }
}

static inline bool compared(const og_instruction *i, bits a, bits b) {
    bool less, equal, unordered = false;
    if (is_float(i->type)) {
        const double x = real_of(a, i->type, i), y = real_of(b, i->type, i);
        less = x < y, equal = x == y, unordered = isnan(x) || isnan(y);
    } else {
        a = extended(a, i->type), b = extended(b, i->type);
        less = is_signed(i->type) ? (int64_t)a < (int64_t)b : a < b, equal = a == b;
    }
    if (i->mode >= MODE_NUM) return unordered == (i->mode == MODE_NAN);
    if (unordered) return i->mode >= MODE_EQU;
    const bool outcomes[] = {equal, !equal, less, less || equal, !less && !equal, !less};
    return outcomes[(i->mode - MODE_EQ) % 6];
}

static bool tested(const og_instruction *i, double x) {
    return i->mode == MODE_FINITE ? isfinite(x) : i->mode == MODE_INFINITE ? isinf(x) : isnan(x);
}

static inline bits converted(const og_instruction *i, bits a) {
    const int to = i->type, from = i->source_type;
    if (!is_float(from)) {
        a = extended(a, from);
        if (!is_float(to)) return has(i, FLAG_SAT) ? fault = "a saturating conversion", 0 : extended(a, to);
        if (to == T_F32) return bits_of(is_signed(from) ? (float)(int64_t)a : (float)a, to, i);
        return bits_of(is_signed(from) ? (double)(int64_t)a : (double)a, to, i);
    }
    double x = real_of(a, from, i);
    if (has(i, FLAG_WHOLE)) x = nearbyint(x);
    if (is_float(to)) return bits_of(x, to, i);
    const int digits = widths[to] - is_signed(to);
    if (isnan(x)) return from == T_F64 || widths[to] == 64 ? (bits)1 << (widths[to] - 1) : 0;
    if (x >= ldexp(1, digits)) return low_mask(digits);
    if (!is_signed(to)) return x > 0 ? (bits)x : 0;
    return x < -ldexp(1, digits) ? ~low_mask(digits) : (bits)(int64_t)x;
}

static inline bits computed(og_thread *t, const og_instruction *i, bits a, bits b, bits c) {
    const int type = i->type;
    if (i->opcode == OP_CVT) return converted(i, a);
    if (!is_float(type)) return whole_result(t, i, a, b, c);
    return bits_of(real_result(i, real_of(a, type, i), real_of(b, type, i), real_of(c, type, i)), type, i);
}

/* A function of its own, which the compiler cannot move past a change of the rounding mode. */
static __attribute__((noinline)) void compute_into(bits *result, og_thread *t, const og_instruction *i) {
    const int32_t *at = i->operands;
    *result = computed(t, i, value_at(t, at[1]), value_at(t, at[2]), value_at(t, at[3]));
}

static inline void compute(og_thread *t, const og_instruction *i) {
    static const int directions[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
    if (i->rounding) fesetround(directions[i->rounding]);
    compute_into(&t->registers[i->operands[0]], t, i);
    if (i->rounding) fesetround(FE_TONEAREST);
}
