#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

// Has the processor start loading memory that will be read soon. Swift has no way to say it. Any address is safe.
static inline void prefetchMemory(const void *address) { __builtin_prefetch(address); }

// Asks the kernel to back the whole huge pages within this memory as such. It may refuse, which costs only speed.
static inline void prefer_huge_pages(void *memory, size_t size) {
    const uintptr_t page = 2 << 20;
    uintptr_t start = ((uintptr_t)memory + page - 1) / page * page, end = ((uintptr_t)memory + size) / page * page;
    if (start < end) madvise((void *)start, end - start, MADV_HUGEPAGE);
}
