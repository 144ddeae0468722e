// Linking it is what counts: it then serves every malloc in the process. libzmq's thread frees the replies that the
// engine's thread has made, which glibc's allocator does under a lock that both want.
#include <jemalloc/jemalloc.h>
