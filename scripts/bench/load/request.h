// A request that is framed once, and then stamped with an id and a key each time that it is sent.
#pragma once

#include "link.h"

// Each mark is as wide as what replaces it, so stamping leaves every length in the framing right.
#define ID_MARK "<id................................>"
#define KEY_MARK "<key...>"
#define OTHER_MARK "<other.>"

enum {
    ID_BYTES = sizeof ID_MARK - 1,
    KEY_BYTES = sizeof KEY_MARK - 1,
    MOST_KEYS = 100000000,
    MOST_SLOTS = 1 << 16,
    MOST_MARKS = 4,
};

typedef struct {
    size_t offsets[MOST_MARKS];
    int count;
} Marks;

typedef struct {
    Span wire;
    Marks ids, keys, others;
} Request;

// Replaces each $ID, $KEY and $OTHER by its mark.
Span request_body(const char *text);
Request request_from_wire(Span wire);
void request_stamp(const Request *request, Buffer *output, const char *id, uint64_t key, uint64_t other);

void random_seed(void);
uint64_t random_next(void);

// Writes an id in the form of a UUID: 112 random bits, then the slot that waits for its reply.
void id_make(char *id, unsigned slot);
unsigned id_slot(const char *id);
