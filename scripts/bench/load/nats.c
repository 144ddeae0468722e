// The NATS protocol, for publishing to JetStream on the subject counter.KEY with the id as Nats-Msg-Id.
#include <stdlib.h>
#include <string.h>

#include "protocol.h"
#include "request.h"

#define INBOX "inbox."

static void greet(Link *link) {
    buffer_print(&link->output, "CONNECT {\"verbose\":false,\"headers\":true}\r\nSUB " INBOX "* 1\r\nPING\r\n");
    Span rest;
    while (!(rest = span_after(buffer_content(&link->input), "PONG\r\n")).start) link_exchange(link);
    link->input.head = link->input.tail - rest.size;
}

static void frame(Buffer *wire, Span body) {
    static const char headers[] = "NATS/1.0\r\nNats-Msg-Id: " ID_MARK "\r\n\r\n";
    buffer_print(wire, "HPUB counter." KEY_MARK " " INBOX ID_MARK " %zu %zu\r\n%s%.*s\r\n", strlen(headers),
                 strlen(headers) + body.size, headers, (int)body.size, body.start);
}

static bool take_reply(Link *link, Reply *reply) {
    for (;;) {
        Span input = buffer_content(&link->input), rest = span_after(input, "\n");
        if (!rest.start) return false;
        Span line = {input.start, input.size - rest.size};
        if (span_starts_with(line, "MSG ") || span_starts_with(line, "HMSG ")) {
            Span text = {rest.start, strtoul(memrchr(line.start, ' ', line.size), NULL, 10)};
            if (rest.size < text.size + 2) return false;
            bool is_stored = span_after(text, "\"seq\"").start && !span_after(text, "\"error\"").start;
            *reply = (Reply){text, span_after(line, INBOX), is_stored};
            link->input.head += line.size + text.size + 2;
            return true;
        }
        if (span_starts_with(line, "-ERR")) fail("NATS said %.*s", (int)line.size - 2, line.start);
        if (span_starts_with(line, "PING")) buffer_print(&link->output, "PONG\r\n");
        link->input.head += line.size;
    }
}

const Protocol nats_protocol = {"nats", greet, frame, take_reply, NULL, NULL};
