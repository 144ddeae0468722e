// jemalloc's settings, unless the program has its own. By default it keeps freed pages for 10 s, which under load is a
// tenth of the daemon's memory.
__attribute__((weak, visibility("default"))) const char *malloc_conf = "dirty_decay_ms:1000";
