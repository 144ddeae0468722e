// The benchmark's load generator: one thread, on loopback only.
#include <stdlib.h>
#include <string.h>

#include "modes.h"
#include "request.h"

static const char usage[] =
    "usage: load drive port=N protocol=zmtp|redis|tarantool|nats request=TEXT [connections=N] [window=N] [keys=N]\n"
    "                  [in_order=0|1] [count=N | warm_up=SECONDS seconds=SECONDS]\n"
    "       load drain port=N protocol=zmtp|redis group=NAME count=N [connections=N] [window=N]\n"
    "       load subscribe port=N [connections=N] [keys=N]\n"
    "In TEXT, $ID stands for a fresh id, $KEY for one of the keys, and $OTHER for one at random.";

static double number(const char *name, const char *text, double least, double most) {
    char *end;
    double value = strtod(text, &end);
    if (end == text || *end || !(value >= least && value <= most))
        fail("%s must be a number from %.12g to %.12g, not \"%s\".", name, least, most, text);
    return value;
}

static const Protocol *protocol_named(const char *name) {
    const Protocol *all[] = {&zmtp_protocol, &redis_protocol, &tarantool_protocol, &nats_protocol};
    for (size_t index = 0; index < sizeof all / sizeof *all; index++)
        if (strcmp(all[index]->name, name) == 0) return all[index];
    fail("There is no protocol \"%s\".\n%s", name, usage);
}

static void set_option(Options *options, char *value) {
    const char *name = strsep(&value, "=");
    if (!value) fail("\"%s\" has no value.\n%s", name, usage);
    else if (strcmp(name, "protocol") == 0) options->protocol = protocol_named(value);
    else if (strcmp(name, "request") == 0) options->request = value;
    else if (strcmp(name, "group") == 0) options->group = value;
    else if (strcmp(name, "port") == 0) options->port = (int)number(name, value, 1, 65535);
    else if (strcmp(name, "connections") == 0) options->connections = (int)number(name, value, 1, 10000);
    else if (strcmp(name, "window") == 0) options->window = (int)number(name, value, 1, MOST_SLOTS);
    else if (strcmp(name, "keys") == 0) options->keys = (uint64_t)number(name, value, 1, MOST_KEYS);
    else if (strcmp(name, "in_order") == 0) options->in_order = number(name, value, 0, 1) > 0;
    else if (strcmp(name, "count") == 0) options->count = (uint64_t)number(name, value, 0, 1e10);
    else if (strcmp(name, "warm_up") == 0) options->warm_up = number(name, value, 0, 3600);
    else if (strcmp(name, "seconds") == 0) options->seconds = number(name, value, 0.01, 3600);
    else fail("There is no option \"%s\".\n%s", name, usage);
}

int main(int count, char **arguments) {
    Options options = {.connections = 1, .window = 1, .keys = 1, .seconds = 1};
    for (int index = 2; index < count; index++) set_option(&options, arguments[index]);
    if (options.protocol == &nats_protocol && options.connections > 1)
        fail("The protocol nats takes one connection, since all would share an inbox.");
    bool has_group = options.protocol && options.protocol->consume && options.group && options.count;
    if (options.port && has_group && strcmp(arguments[1], "drain") == 0) drain(&options);
    else if (options.port && strcmp(arguments[1], "subscribe") == 0) subscribe(&options);
    else if (options.port && options.protocol && options.request && strcmp(arguments[1], "drive") == 0) drive(&options);
    else fail("%s", usage);
    return 0;
}
