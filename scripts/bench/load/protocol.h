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
    // The most changes to take at once.
    int limit;
} Group;

typedef struct {
    const char *name;
    // Makes a new connection ready for requests.
    void (*greet)(Link *link);
    void (*frame)(Buffer *wire, Span body);
    // Takes one reply from the input, unless no whole one has arrived.
    bool (*take_reply)(Link *link, Reply *reply);
    // Reports the deliveries as handled and asks for more, in one round trip. With none to report, it is a long poll.
    // Returns how many changes it reports. This and the next are NULL if the generator does not drain this system.
    uint64_t (*consume)(Link *link, Group group, Span deliveries);
    // Takes the answer to that from the input, unless it has not wholly arrived.
    bool (*take_deliveries)(Link *link, Span *deliveries);
} Protocol;

extern const Protocol zmtp_protocol, redis_protocol, tarantool_protocol, nats_protocol;

void zmtp_greet_as_subscriber(Link *link);
void zmtp_subscribe(Link *link, const char *prefix);
bool zmtp_take_frame(Link *link, Span *frame);
