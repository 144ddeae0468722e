#include <microhttpd.h>

// Swift can neither call a variadic function, nor read a union through a pointer to less than all of it.

/// Starts a server with no thread of its own. A connection's memory bounds its headers, and is zeroed for each request.
static inline struct MHD_Daemon *busbar_http_start(int listener, unsigned connection_limit, unsigned idle_seconds,
                                                   void *context, MHD_AccessHandlerCallback handler,
                                                   MHD_RequestCompletedCallback completed) {
    return MHD_start_daemon(MHD_USE_EPOLL | MHD_USE_TURBO | MHD_ALLOW_SUSPEND_RESUME, 0, NULL, NULL, handler, context,
                            MHD_OPTION_LISTEN_SOCKET, listener, MHD_OPTION_CONNECTION_LIMIT, connection_limit,
                            MHD_OPTION_CONNECTION_TIMEOUT, idle_seconds, MHD_OPTION_NOTIFY_COMPLETED, completed, NULL,
                            MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)16 << 10, MHD_OPTION_END);
}

static inline int busbar_http_epoll(struct MHD_Daemon *daemon) {
    return MHD_get_daemon_info(daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
}

static inline int busbar_http_socket(struct MHD_Connection *connection) {
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
}

static inline struct MHD_Response *busbar_http_stream(MHD_ContentReaderCallback reader, void *context) {
    return MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, 4096, reader, context, NULL);
}

static const ssize_t busbar_http_end_of_stream = MHD_CONTENT_READER_END_OF_STREAM;
