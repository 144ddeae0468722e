#include "link.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

enum { READ_BYTES = 64 << 10, HANDSHAKE_SECONDS = 30 };

void fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    exit(1);
}

void *allocate(size_t count, size_t size) {
    void *memory = calloc(count, size);
    if (!memory) fail("Out of memory.");
    return memory;
}

bool span_starts_with(Span span, const char *prefix) {
    return span.size >= strlen(prefix) && memcmp(span.start, prefix, strlen(prefix)) == 0;
}

Span span_after(Span span, const char *needle) {
    const char *found = span.size ? memmem(span.start, span.size, needle, strlen(needle)) : NULL;
    if (!found) return (Span){NULL, 0};
    found += strlen(needle);
    return (Span){found, span.size - (size_t)(found - span.start)};
}

Span buffer_content(const Buffer *buffer) {
    return (Span){buffer->bytes + buffer->head, buffer->tail - buffer->head};
}

static char *buffer_reserve(Buffer *buffer, size_t size) {
    if (buffer->head == buffer->tail) buffer->head = buffer->tail = 0;
    if (buffer->tail + size > buffer->capacity && buffer->head > 0) {
        memmove(buffer->bytes, buffer->bytes + buffer->head, buffer->tail - buffer->head);
        buffer->tail -= buffer->head;
        buffer->head = 0;
    }
    if (buffer->tail + size > buffer->capacity) {
        buffer->capacity = 2 * (buffer->tail + size);
        buffer->bytes = realloc(buffer->bytes, buffer->capacity);
        if (!buffer->bytes) fail("Out of memory.");
    }
    return buffer->bytes + buffer->tail;
}

char *buffer_append(Buffer *buffer, const void *bytes, size_t size) {
    char *copy = memcpy(buffer_reserve(buffer, size), bytes, size);
    buffer->tail += size;
    return copy;
}

void buffer_print(Buffer *buffer, const char *format, ...) {
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int size = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (size < 0) fail("Out of memory.");
    buffer_append(buffer, text, (size_t)size);
    free(text);
}

Link link_open(int port) {
    struct sockaddr_in address = {
        .sin_family = AF_INET, .sin_port = htons((uint16_t)port), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    struct timeval patience = {.tv_sec = HANDSHAKE_SECONDS};
    int on = 1;
    Link link = {.socket = socket(AF_INET, SOCK_STREAM, 0)};
    if (link.socket < 0 || setsockopt(link.socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) < 0 ||
        setsockopt(link.socket, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience) < 0 ||
        connect(link.socket, (struct sockaddr *)&address, sizeof address) < 0)
        fail("Cannot connect to port %d: %m.", port);
    return link;
}

bool link_read_unless_closed(Link *link) {
    char *room = buffer_reserve(&link->input, READ_BYTES);
    ssize_t size;
    do size = recv(link->socket, room, READ_BYTES, 0);
    while (size < 0 && errno == EINTR);
    if (size == 0 || (size < 0 && errno == ECONNRESET)) return false;
    if (size < 0 && errno == EAGAIN) fail("The server was silent for %d s.", HANDSHAKE_SECONDS);
    if (size < 0) fail("Cannot read from the server: %m.");
    link->input.tail += (size_t)size;
    return true;
}

void link_read(Link *link) {
    if (!link_read_unless_closed(link)) fail("The server closed the connection.");
}

void link_close(Link *link) {
    close(link->socket);
    free(link->input.bytes);
    free(link->output.bytes);
}

bool link_write(Link *link) {
    Span waiting = buffer_content(&link->output);
    if (waiting.size == 0) return true;
    ssize_t size = send(link->socket, waiting.start, waiting.size, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (size < 0 && errno != EAGAIN && errno != EINTR) fail("Cannot write to the server: %m.");
    if (size > 0) link->output.head += (size_t)size;
    return link->output.head == link->output.tail;
}

void link_exchange(Link *link) {
    while (!link_write(link)) {}
    link_read(link);
}

int watcher_open(void) {
    int watcher = epoll_create1(0);
    if (watcher < 0) fail("Cannot create an epoll instance: %m.");
    return watcher;
}

void watcher_set(int watcher, int descriptor, uint32_t events, void *owner) {
    struct epoll_event event = {.events = events, .data.ptr = owner};
    if (epoll_ctl(watcher, EPOLL_CTL_MOD, descriptor, &event) < 0 &&
        epoll_ctl(watcher, EPOLL_CTL_ADD, descriptor, &event) < 0)
        fail("Cannot watch descriptor %d: %m.", descriptor);
}
