#include "request.h"

#include <string.h>
#include <sys/random.h>

enum { SLOT_DIGITS = 4 };

static uint64_t random_state;

void random_seed(void) {
    if (getrandom(&random_state, sizeof random_state, 0) < 0) fail("Cannot get a random seed: %m.");
}

// SplitMix64, which gives no value twice within its period.
uint64_t random_next(void) {
    uint64_t value = random_state += 0x9e3779b97f4a7c15;
    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
    value = (value ^ value >> 27) * 0x94d049bb133111eb;
    return value ^ value >> 31;
}

static void write_hex(char *text, int digits, uint64_t value) {
    for (; digits > 0; value >>= 4) text[--digits] = "0123456789abcdef"[value & 15];
}

void id_make(char *id, unsigned slot) {
    uint64_t first = random_next(), second = random_next();
    id[8] = id[13] = id[18] = id[23] = '-';
    write_hex(id, 8, first >> 32);
    write_hex(id + 9, 4, first >> 16);
    write_hex(id + 14, 4, first);
    write_hex(id + 19, 4, second >> 32);
    write_hex(id + 24, 8, second);
    write_hex(id + ID_BYTES - SLOT_DIGITS, SLOT_DIGITS, slot);
}

unsigned id_slot(const char *id) {
    unsigned slot = 0;
    for (int place = ID_BYTES - SLOT_DIGITS; place < ID_BYTES; place++)
        slot = slot << 4 | (unsigned)(id[place] <= '9' ? id[place] - '0' : id[place] - 'a' + 10);
    return slot;
}

Span request_body(const char *text) {
    Buffer body = {0};
    while (*text) {
        if (strncmp(text, "$ID", 3) == 0) {
            buffer_append(&body, ID_MARK, ID_BYTES);
            text += 3;
        } else if (strncmp(text, "$KEY", 4) == 0) {
            buffer_append(&body, KEY_MARK, KEY_BYTES);
            text += 4;
        } else if (strncmp(text, "$OTHER", 6) == 0) {
            buffer_append(&body, OTHER_MARK, KEY_BYTES);
            text += 6;
        } else {
            buffer_append(&body, text++, 1);
        }
    }
    return buffer_content(&body);
}

static Marks find_marks(Span wire, const char *mark) {
    Marks marks = {0};
    for (Span rest = span_after(wire, mark); rest.start; rest = span_after(rest, mark)) {
        if (marks.count == MOST_MARKS) fail("A request may have each of its marks %d times at most.", MOST_MARKS);
        marks.offsets[marks.count++] = (size_t)(rest.start - wire.start) - strlen(mark);
    }
    return marks;
}

Request request_from_wire(Span wire) {
    Request request = {wire, find_marks(wire, ID_MARK), find_marks(wire, KEY_MARK), find_marks(wire, OTHER_MARK)};
    if (request.ids.count == 0) fail("The request needs $ID, by which its reply is found.");
    return request;
}

static void stamp_key(char *copy, const Marks *marks, uint64_t key) {
    if (marks->count == 0) return;
    char digits[KEY_BYTES];
    for (int place = KEY_BYTES; place > 0; key /= 10) digits[--place] = (char)('0' + key % 10);
    for (int mark = 0; mark < marks->count; mark++) memcpy(copy + marks->offsets[mark], digits, KEY_BYTES);
}

void request_stamp(const Request *request, Buffer *output, const char *id, uint64_t key, uint64_t other) {
    char *copy = buffer_append(output, request->wire.start, request->wire.size);
    for (int mark = 0; mark < request->ids.count; mark++) memcpy(copy + request->ids.offsets[mark], id, ID_BYTES);
    stamp_key(copy, &request->keys, key);
    stamp_key(copy, &request->others, other);
}
