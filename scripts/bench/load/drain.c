#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/epoll.h>

#include "clock.h"
#include "histogram.h"
#include "modes.h"

enum { PATIENCE_MS = 30000, EVENTS_AT_ONCE = 64 };

typedef struct {
    Link link;
    uint64_t sent_ns;
    // The changes that its request in flight reports as handled.
    uint64_t reported;
} Member;

static void send_request(Member *member) {
    member->sent_ns = nanoseconds(CLOCK_MONOTONIC);
    while (!link_write(&member->link)) {}
}

void drain(const Options *options) {
    const Protocol *protocol = options->protocol;
    Group group = {options->group, options->window};
    Histogram *latencies = allocate(1, sizeof *latencies);
    Member *members = allocate((size_t)options->connections, sizeof *members), *end = members + options->connections;
    int watcher = watcher_open();
    for (Member *member = members; member < end; member++) {
        member->link = link_open(options->port);
        protocol->greet(&member->link);
        watcher_set(watcher, member->link.socket, EPOLLIN, member);
    }

    uint64_t start_ns = nanoseconds(CLOCK_MONOTONIC), start_cpu_ns = nanoseconds(CLOCK_PROCESS_CPUTIME_ID);
    for (Member *member = members; member < end; member++) {
        protocol->consume(&member->link, group, (Span){"", 0});
        send_request(member);
    }
    uint64_t handled = 0, progress_ns = start_ns;
    while (handled < options->count) {
        struct epoll_event events[EVENTS_AT_ONCE];
        int count = epoll_wait(watcher, events, EVENTS_AT_ONCE, PATIENCE_MS);
        if (count < 0 && errno != EINTR) fail("Cannot wait for deliveries: %m.");
        uint64_t now_ns = nanoseconds(CLOCK_MONOTONIC);
        if (now_ns - progress_ns >= PATIENCE_MS * UINT64_C(1000000))
            fail("The group gave %" PRIu64 " of %" PRIu64 " changes, and then no more.", handled, options->count);
        for (int index = 0; index < count; index++) {
            Member *member = events[index].data.ptr;
            link_read(&member->link);
            Span deliveries;
            if (!protocol->take_deliveries(&member->link, &deliveries)) continue;
            if (member->reported) {
                handled += member->reported;
                progress_ns = now_ns;
                histogram_add(latencies, nanoseconds(CLOCK_MONOTONIC) - member->sent_ns);
            }
            member->reported = protocol->consume(&member->link, group, deliveries);
            send_request(member);
        }
    }

    double elapsed_ns = (double)(nanoseconds(CLOCK_MONOTONIC) - start_ns);
    if (handled > options->count)
        fail("The group gave %" PRIu64 " changes, and has %" PRIu64 ".", handled, options->count);
    printf("{\"succeeded\":%" PRIu64 ",\"failed\":0,\"rate\":%f,\"p50_ms\":%f,\"p99_ms\":%f,\"cpu\":%f}\n", handled,
           (double)handled * 1e9 / elapsed_ns, (double)histogram_quantile(latencies, 0.5) / 1e6,
           (double)histogram_quantile(latencies, 0.99) / 1e6,
           (double)(nanoseconds(CLOCK_PROCESS_CPUTIME_ID) - start_cpu_ns) / elapsed_ns);
}
