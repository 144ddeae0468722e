// A buffered TCP connection to a port on loopback. Any failure ends the program.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    const char *start;
    size_t size;
} Span;

// A queue of bytes: those in [head, tail) are waiting.
typedef struct {
    char *bytes;
    size_t head, tail, capacity;
} Buffer;

typedef struct {
    int socket;
    Buffer input, output;
} Link;

_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
void *allocate(size_t count, size_t size);

bool span_starts_with(Span span, const char *prefix);
// What follows the first `needle`. Its `start` is NULL if there is none.
Span span_after(Span span, const char *needle);

Span buffer_content(const Buffer *buffer);
// Returns where the copy is, until the buffer next grows.
char *buffer_append(Buffer *buffer, const void *bytes, size_t size);
void buffer_print(Buffer *buffer, const char *format, ...) __attribute__((format(printf, 2, 3)));

Link link_open(int port);
// Reads once. It waits if nothing has arrived.
void link_read(Link *link);
// The same, but returns false if the server has closed the connection.
bool link_read_unless_closed(Link *link);
void link_close(Link *link);
// Writes what the socket takes without waiting, and returns whether that was all.
bool link_write(Link *link);
// For handshakes: writes everything, then reads once.
void link_exchange(Link *link);

int watcher_open(void);
// Adds a descriptor to an epoll instance, or changes its events.
void watcher_set(int watcher, int descriptor, uint32_t events, void *owner);
