// Redis' protocol, RESP 2, for a command that answers with a string of JSON. Spaces separate the body's arguments.
#include <stdlib.h>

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

const Protocol redis_protocol = {"redis", greet, frame, take_reply};
