// All that differs between the systems under load. None gets a client library, so the client costs each the same.
#pragma once

#include "link.h"

typedef struct {
    Span text;
    // Begins with the id of the request that this answers. It is empty if the reply names none.
    Span id;
    bool is_success;
} Reply;

typedef struct {
    const char *name;
    // Makes a new connection ready for requests.
    void (*greet)(Link *link);
    void (*frame)(Buffer *wire, Span body);
    // Takes one reply from the input, unless no whole one has arrived.
    bool (*take_reply)(Link *link, Reply *reply);
} Protocol;

extern const Protocol zmtp_protocol, redis_protocol, nats_protocol;

// Greets as a SUB socket, and subscribes to every topic.
void zmtp_subscribe(Link *link);
bool zmtp_take_frame(Link *link, Span *frame);
