#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>

#include "clock.h"
#include "histogram.h"
#include "modes.h"
#include "request.h"

// After this long without any reply, the requests in flight count as failures.
enum { PATIENCE_MS = 30000, EVENTS_AT_ONCE = 256 };

// A request in flight. Replies may overtake each other, so each id names its slot.
typedef struct {
    char id[ID_BYTES];
    uint64_t sent_ns;
} Slot;

typedef struct {
    Link link;
    Slot *slots;
    bool awaits_room;
} Client;

typedef struct {
    const Options *options;
    Request request;
    int watcher;
    // The measured period.
    uint64_t from_ns, until_ns;
    uint64_t sent, answered, succeeded, succeeded_in_period;
    Histogram latencies;
} Run;

static void queue_request(Run *run, Client *client, unsigned index, uint64_t now_ns) {
    const Options *options = run->options;
    Slot *slot = &client->slots[index];
    slot->sent_ns = 0;
    if (options->count ? run->sent == options->count : now_ns >= run->until_ns) return;
    slot->sent_ns = now_ns;
    id_make(slot->id, index);
    uint64_t key = (options->in_order ? run->sent : random_next()) % options->keys;
    request_stamp(&run->request, &client->link.output, slot->id, key, random_next() % options->keys);
    run->sent++;
}

static void flush(Run *run, Client *client) {
    bool awaits_room = !link_write(&client->link);
    if (awaits_room == client->awaits_room) return;
    client->awaits_room = awaits_room;
    watcher_set(run->watcher, client->link.socket, awaits_room ? EPOLLIN | EPOLLOUT : EPOLLIN, client);
}

static Slot *find_slot(const Run *run, const Client *client, Span id) {
    if (id.size < ID_BYTES) return NULL;
    unsigned index = id_slot(id.start);
    if (index >= (unsigned)run->options->window) return NULL;
    Slot *slot = &client->slots[index];
    return slot->sent_ns && memcmp(slot->id, id.start, ID_BYTES) == 0 ? slot : NULL;
}

static void take_replies(Run *run, Client *client) {
    link_read(&client->link);
    uint64_t now_ns = nanoseconds(CLOCK_MONOTONIC);
    for (Reply reply; run->options->protocol->take_reply(&client->link, &reply); run->answered++) {
        Slot *slot = find_slot(run, client, reply.id);
        if (slot && reply.is_success) {
            run->succeeded++;
            run->succeeded_in_period += now_ns >= run->from_ns && now_ns < run->until_ns;
            // Replies after the period count too: leaving them out would hide a stall at its end.
            if (now_ns >= run->from_ns) histogram_add(&run->latencies, now_ns - slot->sent_ns);
        } else if (run->answered == run->succeeded) {
            fprintf(stderr, "The first failure: %.*s\n", (int)reply.text.size, reply.text.start);
        }
        if (slot) queue_request(run, client, (unsigned)(slot - client->slots), now_ns);
    }
}

static void exchange_until_done(Run *run) {
    while (run->answered < run->sent) {
        struct epoll_event events[EVENTS_AT_ONCE];
        int count = epoll_wait(run->watcher, events, EVENTS_AT_ONCE, PATIENCE_MS);
        if (count < 0 && errno != EINTR) fail("Cannot wait for replies: %m.");
        if (count == 0) {
            fprintf(stderr, "%" PRIu64 " requests got no reply.\n", run->sent - run->answered);
            return;
        }
        for (int index = 0; index < count; index++) {
            if (events[index].events != EPOLLOUT) take_replies(run, events[index].data.ptr);
            flush(run, events[index].data.ptr);
        }
    }
}

void drive(const Options *options) {
    Buffer wire = {0};
    options->protocol->frame(&wire, request_body(options->request));
    Run *run = allocate(1, sizeof *run);
    run->options = options;
    run->request = request_from_wire(buffer_content(&wire));
    run->watcher = watcher_open();
    random_seed();

    Client *clients = allocate((size_t)options->connections, sizeof *clients), *end = clients + options->connections;
    for (Client *client = clients; client < end; client++) {
        client->link = link_open(options->port);
        client->slots = allocate((size_t)options->window, sizeof *client->slots);
        options->protocol->greet(&client->link);
        watcher_set(run->watcher, client->link.socket, EPOLLIN, client);
    }

    uint64_t start_ns = nanoseconds(CLOCK_MONOTONIC), start_cpu_ns = nanoseconds(CLOCK_PROCESS_CPUTIME_ID);
    run->from_ns = options->count ? start_ns : start_ns + (uint64_t)(options->warm_up * 1e9);
    run->until_ns = options->count ? UINT64_MAX : run->from_ns + (uint64_t)(options->seconds * 1e9);
    for (Client *client = clients; client < end; client++) {
        uint64_t now_ns = nanoseconds(CLOCK_MONOTONIC);
        for (int index = 0; index < options->window; index++) queue_request(run, client, (unsigned)index, now_ns);
        flush(run, client);
    }
    exchange_until_done(run);

    double elapsed_ns = (double)(nanoseconds(CLOCK_MONOTONIC) - start_ns);
    double seconds = options->count ? elapsed_ns / 1e9 : options->seconds;
    printf("{\"succeeded\":%" PRIu64 ",\"failed\":%" PRIu64 ",\"rate\":%f,\"p50_ms\":%f,\"p99_ms\":%f,\"cpu\":%f}\n",
           run->succeeded, run->sent - run->succeeded, (double)run->succeeded_in_period / seconds,
           (double)histogram_quantile(&run->latencies, 0.5) / 1e6,
           (double)histogram_quantile(&run->latencies, 0.99) / 1e6,
           (double)(nanoseconds(CLOCK_PROCESS_CPUTIME_ID) - start_cpu_ns) / elapsed_ns);
}
