#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "modes.h"

// Once standard input has ended, a silence this long means that nothing more is on its way.
enum { SILENCE_MS = 300, EVENTS_AT_ONCE = 64 };

// Keys have eight digits, so the first six name a block of a hundred. The blocks are dealt out in turn.
static void subscribe_to_share(Link *link, const Options *options, uint64_t place) {
    for (uint64_t block = place; block * 100 < options->keys; block += (uint64_t)options->connections) {
        char prefix[32];
        snprintf(prefix, sizeof prefix, "counter/%06" PRIu64, block);
        zmtp_subscribe(link, prefix);
    }
    zmtp_subscribe(link, "bus/");
}

static void join(Link *link, const Options *options, uint64_t place, int watcher) {
    *link = link_open(options->port);
    zmtp_greet_as_subscriber(link);
    if (options->keys > 1) subscribe_to_share(link, options, place);
    else zmtp_subscribe(link, "");
    // The first heartbeat shows that the subscription is in force.
    link_exchange(link);
    watcher_set(watcher, link->socket, EPOLLIN, link);
}

// One that is cut off for being behind connects again, as a ZeroMQ socket does.
static uint64_t take_changes(Link *link, const Options *options, uint64_t place, int watcher) {
    if (!link_read_unless_closed(link)) {
        link_close(link);
        join(link, options, place, watcher);
    }
    uint64_t changes = 0;
    for (Span frame; zmtp_take_frame(link, &frame);) changes += span_starts_with(frame, "{\"seq\":");
    return changes;
}

void subscribe(const Options *options) {
    int watcher = watcher_open();
    Link *links = allocate((size_t)options->connections, sizeof *links);
    for (int place = 0; place < options->connections; place++) join(&links[place], options, (uint64_t)place, watcher);
    watcher_set(watcher, STDIN_FILENO, EPOLLIN | EPOLLONESHOT, NULL);
    puts("ready");
    fflush(stdout);

    uint64_t changes = 0;
    for (int timeout_ms = -1, count = -1; count != 0;) {
        struct epoll_event events[EVENTS_AT_ONCE];
        count = epoll_wait(watcher, events, EVENTS_AT_ONCE, timeout_ms);
        if (count < 0 && errno != EINTR) fail("Cannot wait for changes: %m.");
        for (int index = 0; index < count; index++) {
            Link *link = events[index].data.ptr;
            if (link) changes += take_changes(link, options, (uint64_t)(link - links), watcher);
            else timeout_ms = SILENCE_MS;
        }
    }
    printf("{\"changes\":%" PRIu64 "}\n", changes);
}
