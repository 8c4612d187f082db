// A libcuda.so.1 that runs nothing, for the real `cuda.bindings` to load. It has one context, and
// notes the last launch. Every pointer is on GPU 1, and what is not listed here just succeeds.

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

uint64_t last_launch[6];  // the grid's width and rows, the block, the stream, and two slots

static int succeed(void) { return 0; }
static int version(int *out) { return *out = 13000, 0; }
static int two(int *out) { return *out = 2, 0; }
static int device(int *out, int ordinal) { return *out = ordinal, 0; }
static int name(char *out) { return strcpy(out, "Null"), 0; }
static int attribute(int *out, int which) { return *out = which == 75 ? 9 : 0, 0; }
static int handle(void **out) { return *out = last_launch, 0; }
static int context_id(void *context, uint64_t *out) { return *out = 1, 0; }
static int not_capturing(void *stream, int *out) { return *out = 0, 0; }
static int allocate(void **out, size_t size) { return *out = malloc(size), 0; }
static int ordinal(int *out, int which) { return *out = 1, which != 9; }

static int launch(void *function, unsigned width, unsigned rows, unsigned z, unsigned block,
                  unsigned block_y, unsigned block_z, unsigned shared, uint64_t stream,
                  uint64_t **slots) {
    memcpy(last_launch, (uint64_t[]){width, rows, block, stream, *slots[0], *slots[1]}, 48);
    return 0;
}

int cuGetProcAddress_v2(const char *symbol, void **out, int release, uint64_t flags, int *found) {
    const struct { const char *symbol; void *function; } table[] = {
        {"cuGetProcAddress", cuGetProcAddress_v2},
        {"cuDriverGetVersion", version},
        {"cuDeviceGetCount", two},
        {"cuDeviceGet", device},
        {"cuDeviceGetName", name},
        {"cuDeviceGetAttribute", attribute},
        {"cuDevicePrimaryCtxRetain", handle},
        {"cuModuleLoadData", handle},
        {"cuModuleGetFunction", handle},
        {"cuEventCreate", handle},
        {"cuCtxGetId", context_id},
        {"cuStreamIsCapturing", not_capturing},
        {"cuMemHostAlloc", allocate},
        {"cuMemAlloc", allocate},
        {"cuPointerGetAttribute", ordinal},
        {"cuLaunchKernel", launch},
    };
    *out = succeed;
    for (size_t at = 0; at < sizeof table / sizeof *table; at++)
        if (!strcmp(symbol, table[at].symbol)) *out = table[at].function;
    if (found) *found = 0;
    return 0;
}
