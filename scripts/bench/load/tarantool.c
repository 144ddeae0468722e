// Tarantool's binary protocol, for a function that answers with a string of JSON. Spaces separate the body's words:
// the function's name, and then its arguments, which are sent as strings.
#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>

#include "protocol.h"

enum { GREETING_BYTES = 128, LENGTH_BYTES = 5, MOST_ARGUMENTS = 15 };

// MessagePack's tags.
enum { SHORT_ARRAY = 0x90, UINT32 = 0xce, STRING8 = 0xd9 };

static void greet(Link *link) {
    while (buffer_content(&link->input).size < GREETING_BYTES) link_read(link);
    link->input.head += GREETING_BYTES;
}

static void append_byte(Buffer *buffer, size_t byte) { buffer_append(buffer, &(uint8_t){(uint8_t)byte}, 1); }

// Appends the first word as a string, and returns what follows it.
static Span append_word(Buffer *buffer, Span words) {
    Span rest = span_after(words, " ");
    size_t size = rest.start ? words.size - rest.size - 1 : words.size;
    if (size > UINT8_MAX) fail("A word for Tarantool may have %d bytes at most.", UINT8_MAX);
    append_byte(buffer, STRING8);
    append_byte(buffer, size);
    buffer_append(buffer, words.start, size);
    return rest;
}

static void frame(Buffer *wire, Span body) {
    // The header is {type: CALL, sync: 0}, and the body {function: NAME, arguments: [...]}.
    static const uint8_t before_name[] = {0x82, 0x00, 0x0a, 0x01, 0x00, 0x82, 0x22}, before_arguments = 0x21;
    size_t arguments = 0;
    for (size_t place = 0; place < body.size; place++) arguments += body.start[place] == ' ';
    if (arguments > MOST_ARGUMENTS) fail("A call to Tarantool may have %d arguments at most.", MOST_ARGUMENTS);

    Buffer call = {0};
    buffer_append(&call, before_name, sizeof before_name);
    body = append_word(&call, body);
    append_byte(&call, before_arguments);
    append_byte(&call, SHORT_ARRAY | arguments);
    while (body.start) body = append_word(&call, body);

    Span content = buffer_content(&call);
    append_byte(wire, UINT32);
    buffer_append(wire, &(uint32_t){htonl((uint32_t)content.size)}, sizeof(uint32_t));
    buffer_append(wire, content.start, content.size);
    free(call.bytes);
}

static bool take_reply(Link *link, Reply *reply) {
    Span input = buffer_content(&link->input);
    if (input.size < LENGTH_BYTES) return false;
    uint32_t length;
    memcpy(&length, input.start + 1, sizeof length);
    Span text = {input.start + LENGTH_BYTES, ntohl(length)};
    if (input.size - LENGTH_BYTES < text.size) return false;
    *reply = (Reply){text, span_after(text, "\"id\":\""), span_after(text, "{\"ok\":true").start != NULL};
    link->input.head += LENGTH_BYTES + text.size;
    return true;
}

const Protocol tarantool_protocol = {"tarantool", greet, frame, take_reply, NULL, NULL};
