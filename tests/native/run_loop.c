/* Runs one of test_math.py's loops in an emulator: run_loop LIBRARY FUNCTION COUNT ITEM_SIZE.
 * It reads x and then y from standard input, and writes the results to standard output. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    if (argc != 5) return 2;
    void (*loop)(void *, void *, void *, long) = dlsym(dlopen(argv[1], RTLD_NOW), argv[2]);
    size_t count = atol(argv[3]), bytes = count * atol(argv[4]);
    char *arrays = malloc(3 * bytes);
    if (!loop || fread(arrays, 1, 2 * bytes, stdin) != 2 * bytes) return 1;
    loop(arrays, arrays + bytes, arrays + 2 * bytes, count);
    return fwrite(arrays + 2 * bytes, 1, bytes, stdout) != bytes;
}
