#include <microhttpd.h>

// Swift cannot call a variadic function.
static inline struct MHD_Daemon *busbar_http_start(int listener, unsigned connection_limit, unsigned idle_seconds,
                                                   void *context, MHD_AccessHandlerCallback handler) {
    return MHD_start_daemon(MHD_USE_INTERNAL_POLLING_THREAD | MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL | MHD_USE_ITC,
                            0, NULL, NULL, handler, context, MHD_OPTION_LISTEN_SOCKET, listener,
                            MHD_OPTION_CONNECTION_LIMIT, connection_limit, MHD_OPTION_CONNECTION_TIMEOUT, idle_seconds,
                            MHD_OPTION_END);
}
