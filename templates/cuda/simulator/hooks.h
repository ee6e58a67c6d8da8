/* The functions that CuPy gets in place of CUDA's. Each calls one of Python's, and does what a
 * ctypes callback cannot: it raises that function's error, and it outlives the interpreter.
 *
 * All of CuPy's arguments here are whole numbers or pointers, so one signature passes any on. */

#define WORDS intptr_t a, intptr_t b, intptr_t c, intptr_t d, intptr_t e, intptr_t f, intptr_t g, \
              intptr_t h, intptr_t i, intptr_t j, intptr_t k, intptr_t l
#define PASSED a, b, c, d, e, f, g, h, i, j, k, l
typedef intptr_t og_callback(WORDS);

static struct {
    og_callback *function;
    bool gives_object;
} callbacks[64];
static int callback_count;
static bool closed;
static void (*set_error)(void *, void *), (*hold)(void *), (*let_go)(void *), *none;
static _Thread_local void *error_type, *error;

static intptr_t call_back(int slot, WORDS) {
    if (closed) return callbacks[slot].gives_object ? hold(none), (intptr_t)none : 0;
    const intptr_t result = callbacks[slot].function(PASSED);
    if (!error) return result;
    set_error(error_type, error), let_go(error), error = NULL;
    return 0;
}

#define EIGHT(each, n) each(n##0) each(n##1) each(n##2) each(n##3) each(n##4) each(n##5) each(n##6) each(n##7)
#define EVERY_SLOT(each) /* In octal. */ \
    EIGHT(each, 00) EIGHT(each, 01) EIGHT(each, 02) EIGHT(each, 03) \
    EIGHT(each, 04) EIGHT(each, 05) EIGHT(each, 06) EIGHT(each, 07)
#define DEFINED(slot) static intptr_t hook_##slot(WORDS) { return call_back(slot, PASSED); }
#define LISTED(slot) hook_##slot,
EVERY_SLOT(DEFINED)

EXPORTED og_callback *og_hook(og_callback *function, int gives_object) {
    static og_callback *const hooks[] = {EVERY_SLOT(LISTED)};
    callbacks[callback_count].function = function;
    callbacks[callback_count].gives_object = gives_object;
    return hooks[callback_count++];
}

EXPORTED void og_set_up_hooks(void *raise, void *increase, void *decrease, void *python_none) {
    set_error = raise, hold = increase, let_go = decrease, none = python_none;
}

EXPORTED void og_raise_on_return(void *type, void *value) { error_type = type, hold(error = value); }

EXPORTED void og_close_hooks(void) { closed = true; }
