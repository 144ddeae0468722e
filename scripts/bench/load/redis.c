// Redis' protocol, RESP 2, for a command that answers with a string of JSON. Spaces separate the body's arguments.
#include <stdlib.h>
#include <string.h>

#include "protocol.h"

static void greet(Link *link) { (void)link; }

static void frame(Buffer *wire, Span body) {
    int words = 1;
    for (size_t place = 0; place < body.size; place++) words += body.start[place] == ' ';
    buffer_print(wire, "*%d\r\n", words);
    while (body.start) {
        Span rest = span_after(body, " ");
        int size = (int)(rest.start ? body.size - rest.size - 1 : body.size);
        buffer_print(wire, "$%d\r\n%.*s\r\n", size, size, body.start);
        body = rest;
    }
}

static bool take_reply(Link *link, Reply *reply) {
    Span input = buffer_content(&link->input), rest = span_after(input, "\n");
    if (!rest.start) return false;
    size_t line = input.size - rest.size;
    long size = input.start[0] == '$' ? strtol(input.start + 1, NULL, 10) : -1;
    if (size < 0) {
        *reply = (Reply){.text = {input.start, line - 2}};
        link->input.head += line;
        return true;
    }
    if (rest.size < (size_t)size + 2) return false;
    Span text = {rest.start, (size_t)size};
    *reply = (Reply){text, span_after(text, "\"id\":\""), span_starts_with(text, "{\"ok\":true")};
    link->input.head += line + text.size + 2;
    return true;
}

// Moves past one value of any type, unless it has not wholly arrived.
static bool skip_value(Span *input) {
    for (long left = 1; left > 0; left--) {
        const char *line_end = input->size ? memchr(input->start, '\n', input->size) : NULL;
        if (!line_end) return false;
        size_t size = (size_t)(line_end + 1 - input->start);
        if (input->start[0] == '-') fail("Redis failed: %.*s", (int)size, input->start);
        long count = strtol(input->start + 1, NULL, 10);
        if (input->start[0] == '*' && count > 0) left += count;
        if (input->start[0] == '$' && count >= 0) size += (size_t)count + 2;
        if (size > input->size) return false;
        *input = (Span){input->start + size, input->size - size};
    }
    return true;
}

// XREADGROUP answers [[stream, [[id, fields], ...]]], or null.
static uint64_t acknowledge(Buffer *wire, Group group, Span deliveries) {
    Span rest = span_after(deliveries, "journal\r\n*");
    if (!rest.start) return 0;
    long count = strtol(rest.start, NULL, 10);
    buffer_print(wire, "*%ld\r\n$4\r\nXACK\r\n$7\r\njournal\r\n$%zu\r\n%s\r\n", count + 3, strlen(group.name),
                 group.name);
    rest = span_after(rest, "\n");
    for (long index = 0; index < count; index++) {
        Span id = rest = span_after(rest, "\n");
        skip_value(&rest);
        buffer_append(wire, id.start, id.size - rest.size);
        skip_value(&rest);
    }
    return (uint64_t)count;
}

static uint64_t consume(Link *link, Group group, Span deliveries) {
    uint64_t changes = acknowledge(&link->output, group, deliveries);
    Buffer body = {0};
    buffer_print(&body, "XREADGROUP GROUP %s member-%d COUNT %d %sSTREAMS journal >", group.name, link->socket,
                 group.limit, changes ? "" : "BLOCK 1000 ");
    frame(&link->output, buffer_content(&body));
    free(body.bytes);
    return changes;
}

static bool take_deliveries(Link *link, Span *deliveries) {
    Span input = buffer_content(&link->input), rest = input;
    // XACK's count comes first.
    if (span_starts_with(rest, ":") && !skip_value(&rest)) return false;
    if (!skip_value(&rest)) return false;
    *deliveries = (Span){input.start, input.size - rest.size};
    link->input.head += deliveries->size;
    return true;
}

const Protocol redis_protocol = {"redis", greet, frame, take_reply, consume, take_deliveries};
