// ZeroMQ's wire protocol, ZMTP 3.0, with the NULL mechanism.
#include <stdlib.h>
#include <string.h>

#include "protocol.h"

enum { GREETING_BYTES = 64, LONG_FRAME = 2, COMMAND_FRAME = 4 };

static void append_frame(Buffer *wire, int flags, Span body) {
    int size_bytes = body.size > 255 ? 8 : 1;
    buffer_append(wire, &(uint8_t){(uint8_t)(size_bytes == 8 ? flags | LONG_FRAME : flags)}, 1);
    while (size_bytes-- > 0) buffer_append(wire, &(uint8_t){(uint8_t)((uint64_t)body.size >> 8 * size_bytes)}, 1);
    buffer_append(wire, body.start, body.size);
}

bool zmtp_take_frame(Link *link, Span *frame) {
    Span input = buffer_content(&link->input);
    if (input.size == 0) return false;
    size_t header = input.start[0] & LONG_FRAME ? 9 : 2, size = 0;
    if (input.size < header) return false;
    for (size_t place = 1; place < header; place++) size = size << 8 | (uint8_t)input.start[place];
    if (input.size - header < size) return false;
    *frame = (Span){input.start + header, size};
    link->input.head += header + size;
    return true;
}

static void greet_as(Link *link, const char *socket_type) {
    static const uint8_t greeting[GREETING_BYTES] = {0xff, [9] = 0x7f, 3, 0, 'N', 'U', 'L', 'L'};
    buffer_append(&link->output, greeting, sizeof greeting);
    while (buffer_content(&link->input).size < GREETING_BYTES) link_exchange(link);
    link->input.head += GREETING_BYTES;

    static const char property[] = "\5READY\13Socket-Type\0\0\0";
    char ready[64];
    char *end = mempcpy(ready, property, sizeof property - 1);
    *end++ = (char)strlen(socket_type);
    end = stpcpy(end, socket_type);
    append_frame(&link->output, COMMAND_FRAME, (Span){ready, (size_t)(end - ready)});
    Span answer;
    while (!zmtp_take_frame(link, &answer)) link_exchange(link);
    if (!span_starts_with(answer, "\5READY")) fail("The server refused a %s socket.", socket_type);
    while (!link_write(link)) {}
}

void zmtp_greet_as_subscriber(Link *link) { greet_as(link, "SUB"); }

void zmtp_subscribe(Link *link, const char *prefix) {
    Buffer body = {0};
    buffer_print(&body, "\1%s", prefix);
    append_frame(&link->output, 0, buffer_content(&body));
    free(body.bytes);
}

static void greet(Link *link) { greet_as(link, "DEALER"); }

static void frame(Buffer *wire, Span body) { append_frame(wire, 0, body); }

static bool take_reply(Link *link, Reply *reply) {
    if (!zmtp_take_frame(link, &reply->text)) return false;
    reply->id = span_after(reply->text, "\"id\":\"");
    reply->is_success = span_starts_with(reply->text, "{\"ok\":true");
    return true;
}

static uint64_t consume(Link *link, Group group, Span deliveries) {
    static const char token_start[] = "{\"delivery\":\"", change_start[] = "{\"seq\":";
    uint64_t changes = 0;
    for (Span rest = deliveries; (rest = span_after(rest, change_start)).start;) changes++;
    Buffer body = {0};
    buffer_print(&body, "{\"command\":\"bus.consume\",\"data\":{\"group\":\"%s\",", group.name);
    buffer_print(&body, "\"limit\":%d,\"wait_ms\":%d,\"done\":[", group.limit, changes ? 0 : 1000);
    for (Span rest = deliveries; (rest = span_after(rest, token_start)).start;) {
        buffer_append(&body, token_start, sizeof token_start - 1);
        buffer_append(&body, rest.start, rest.size - span_after(rest, "\"").size);
        buffer_append(&body, "},", 2);
    }
    if (changes) body.tail--;
    buffer_append(&body, "]}}", 3);
    frame(&link->output, buffer_content(&body));
    free(body.bytes);
    return changes;
}

static bool take_deliveries(Link *link, Span *deliveries) {
    if (!zmtp_take_frame(link, deliveries)) return false;
    if (!span_starts_with(*deliveries, "{\"ok\":true"))
        fail("bus.consume failed: %.*s", (int)deliveries->size, deliveries->start);
    return true;
}

const Protocol zmtp_protocol = {"zmtp", greet, frame, take_reply, consume, take_deliveries};
