// Has the processor start loading memory that will be read soon. Swift has no way to say it. Any address is safe.
static inline void prefetch(const void *address) { __builtin_prefetch(address); }
