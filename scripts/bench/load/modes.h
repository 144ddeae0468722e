// The things that the generator does. Each prints its findings as one line of JSON.
#pragma once

#include "protocol.h"

typedef struct {
    const Protocol *protocol;
    const char *request;
    const char *group;
    int port, connections;
    // Requests in flight on each connection, or the most changes that a group's member takes at once.
    int window;
    uint64_t keys;
    // Takes the keys in turn instead of at random.
    bool in_order;
    // A run ends after `count` requests or, if that is 0, after `warm_up` and then `seconds`.
    uint64_t count;
    double warm_up, seconds;
} Options;

// Sends a new request for each reply, and times every one.
void drive(const Options *options);

// Takes `count` changes as the members of a group, one on each connection. A change counts once its report is answered.
void drain(const Options *options);

// Subscribes to Busbar's changes, prints "ready", and counts them until standard input ends. With more than one key,
// the connections divide those counters between them. Otherwise each takes every change.
void subscribe(const Options *options);
