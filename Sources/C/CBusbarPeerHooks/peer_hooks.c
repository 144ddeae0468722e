#undef _FORTIFY_SOURCE
#include "peer_hooks.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

_Static_assert(BUSBAR_EPOLL_IN == (int)EPOLLIN && BUSBAR_EPOLL_OUT == (int)EPOLLOUT, "The events are the system's.");
_Static_assert(BUSBAR_EPOLL_DELETE == EPOLL_CTL_DEL && BUSBAR_EPOLL_MODIFY == EPOLL_CTL_MOD, "So are the operations.");

static busbar_peer_hooks hooks;
static atomic_bool is_installed;

void busbar_install_peer_hooks(busbar_peer_hooks given) {
    hooks = given;
    atomic_store(&is_installed, true);
}

// The guard of the calling thread, or NULL.
static void *current_guard(void) {
    static _Thread_local bool is_known;
    static _Thread_local void *guard;
    if (is_known || !atomic_load(&is_installed)) return guard;
    char name[16] = "";
    char *rest = name;
    prctl(PR_GET_NAME, name);
    long number = strtol(name, &rest, 10);
    if (strncmp(rest, "/ZMQbg/IO", 9) == 0) guard = hooks.find((int)number);
    is_known = true;
    return guard;
}

static int fail(int code) {
    errno = code;
    return -1;
}

int accept4(int listener, struct sockaddr *address, socklen_t *length, int flags) {
    void *guard = current_guard();
    int descriptor = (int)syscall(SYS_accept4, listener, address, length, flags);
    if (!guard) return descriptor;
    if (descriptor >= 0) {
        descriptor = hooks.accepted(guard, descriptor);
        return descriptor < 0 ? fail(ECONNABORTED) : descriptor;
    }
    if (errno != EMFILE && errno != ENFILE && errno != ENOBUFS && errno != ENOMEM) return -1;
    // libzmq would abort the process on ipc, and on tcp try again at once.
    usleep(10000);
    return fail(ECONNABORTED);
}

ssize_t recv(int descriptor, void *bytes, size_t room, int flags) {
    void *guard = current_guard();
    int objection = guard ? hooks.will_receive(guard, descriptor) : 0;
    if (objection) return fail(objection);
    ssize_t count = recvfrom(descriptor, bytes, room, flags, NULL, NULL);
    if (guard && count > 0) hooks.received(guard, descriptor, bytes, (size_t)count);
    return count;
}

ssize_t send(int descriptor, const void *bytes, size_t size, int flags) {
    void *guard = current_guard();
    ssize_t count = sendto(descriptor, bytes, size, flags, NULL, 0);
    if (guard && count > 0) hooks.sent(guard, descriptor);
    return count;
}

int epoll_ctl(int epoll, int operation, int descriptor, struct epoll_event *event) {
    void *guard = current_guard();
    if (!guard || !event) return (int)syscall(SYS_epoll_ctl, epoll, operation, descriptor, event);
    int code = hooks.watch(guard, epoll, operation, descriptor, event->events, event->data.u64);
    return code ? fail(code) : 0;
}

int busbar_epoll_control(int epoll, int operation, int descriptor, uint32_t events, uint64_t data) {
    struct epoll_event event = {.events = events, .data.u64 = data};
    return syscall(SYS_epoll_ctl, epoll, operation, descriptor, &event) == 0 ? 0 : errno;
}
