#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

// libzmq has no call that pauses, limits or ends one connection. So the executable defines the four system calls by
// which libzmq's I/O thread reaches its connections, and the dynamic linker binds libzmq to these.
//
// On any other thread they do exactly what the C library's do. A context's I/O thread is recognised by the number that
// ZMQ_THREAD_NAME_PREFIX puts in its name.
typedef struct {
    // The guard of the context with that number, or NULL. It must last as long as the thread.
    void *_Nullable (*_Nonnull find)(int number);
    // Returns the descriptor to use for a new connection, or -1 once it has closed it.
    int (*_Nonnull accepted)(void *_Nonnull guard, int descriptor);
    // Returns 0 if the connection may be read now, and otherwise the errno to fail with.
    int (*_Nonnull will_receive)(void *_Nonnull guard, int descriptor);
    void (*_Nonnull received)(void *_Nonnull guard, int descriptor, const void *_Nonnull bytes, size_t count);
    void (*_Nonnull sent)(void *_Nonnull guard, int descriptor);
    // Stands in for epoll_ctl, and returns 0 or an errno.
    int (*_Nonnull watch)(void *_Nonnull guard, int epoll, int operation, int descriptor, uint32_t events, uint64_t data);
} busbar_peer_hooks;

// Call it once, before any guarded context has a socket.
void busbar_install_peer_hooks(busbar_peer_hooks hooks);

// The system's own epoll_ctl. Returns 0 or an errno.
int busbar_epoll_control(int epoll, int operation, int descriptor, uint32_t events, uint64_t data);

enum { BUSBAR_EPOLL_IN = 0x1, BUSBAR_EPOLL_OUT = 0x4, BUSBAR_EPOLL_DELETE = 2, BUSBAR_EPOLL_MODIFY = 3 };
