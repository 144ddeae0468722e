/* A worker on bare libzmq. It serves meter.record, which keeps the count and the peak of a meter's readings.
 *
 *   cc meter.c -o meter -lzmq -lcjson
 */
#define _POSIX_C_SOURCE 200809L

#include <cjson/cJSON.h>
#include <errno.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zmq.h>

enum { WAIT_MS = 1000, PATIENCE_MS = 3000, BATCH = 100 };

static volatile sig_atomic_t stopping;

static void stop(int signal) { stopping = signal; }

static const cJSON *member(const cJSON *object, const char *name) {
    return cJSON_GetObjectItemCaseSensitive(object, name);
}

static const char *text(const cJSON *object, const char *name) {
    const char *found = cJSON_GetStringValue(member(object, name));
    return found ? found : "";
}

/* Says no: "reject" with a "code" for a malformed command, or "refuse" with a "reason" of the use case's own. */
static void decline(cJSON *report, const char *how, const char *field, const char *why, const char *message) {
    cJSON *error = cJSON_AddObjectToObject(report, how);
    cJSON_AddStringToObject(error, field, why);
    cJSON_AddStringToObject(error, "message", message);
}

/* The use case: from a task to its report. */
static cJSON *perform(const cJSON *task) {
    cJSON *report = cJSON_CreateObject();
    cJSON_AddStringToObject(report, "task", text(task, "task"));
    const cJSON *old = member(task, "state");
    double watts = cJSON_GetNumberValue(member(member(task, "data"), "watts")); /* NaN unless it is a number. */

    if (strcmp(text(task, "command"), "meter.record") != 0) {
        decline(report, "reject", "code", "unknown_command", "The only command is meter.record.");
    } else if (!isfinite(watts)) {
        decline(report, "reject", "code", "bad_data", "data.watts must be a number.");
    } else if (watts < 0) {
        decline(report, "refuse", "reason", "backwards", "This meter does not run backwards.");
    } else {
        double count = cJSON_IsObject(old) ? cJSON_GetNumberValue(member(old, "count")) : 0;
        double peak = cJSON_IsObject(old) ? cJSON_GetNumberValue(member(old, "peak")) : 0;
        cJSON *state = cJSON_AddObjectToObject(report, "state");
        cJSON_AddNumberToObject(state, "count", count + 1);
        cJSON_AddNumberToObject(state, "peak", watts > peak ? watts : peak);
    }
    return report;
}

/* Hands in the reports and asks for up to `limit` tasks. Returns the reply, or NULL if none came. */
static cJSON *exchange(void *socket, cJSON *done, int limit) {
    cJSON *request = cJSON_CreateObject();
    cJSON_AddStringToObject(request, "command", "bus.work");
    cJSON *data = cJSON_AddObjectToObject(request, "data");
    cJSON_AddStringToObject(data, "plugin", "meter");
    cJSON_AddNumberToObject(data, "limit", limit);
    cJSON_AddNumberToObject(data, "wait_ms", WAIT_MS);
    cJSON_AddItemReferenceToObject(data, "done", done);
    char *body = cJSON_PrintUnformatted(request);
    int status;
    do status = zmq_send(socket, body, strlen(body), 0);
    while (status < 0 && errno == EINTR);
    cJSON_free(body);
    cJSON_Delete(request);
    if (status < 0) return NULL;

    /* zmq_recv would cut a long reply short. A signal must not lose one either, since it may hold tasks. */
    zmq_msg_t message;
    zmq_msg_init(&message);
    do status = zmq_msg_recv(&message, socket, 0);
    while (status < 0 && errno == EINTR);
    cJSON *reply = status < 0 ? NULL : cJSON_ParseWithLength(zmq_msg_data(&message), zmq_msg_size(&message));
    zmq_msg_close(&message);
    return reply;
}

static void *connect_to(void *context, const char *endpoint) {
    void *socket = zmq_socket(context, ZMQ_REQ);
    int linger = 0, patience = PATIENCE_MS;
    zmq_setsockopt(socket, ZMQ_LINGER, &linger, sizeof linger);
    zmq_setsockopt(socket, ZMQ_SNDTIMEO, &patience, sizeof patience);
    zmq_setsockopt(socket, ZMQ_RCVTIMEO, &patience, sizeof patience);
    if (zmq_connect(socket, endpoint) != 0) {
        fprintf(stderr, "Cannot connect to %s: %s\n", endpoint, zmq_strerror(errno));
        exit(2);
    }
    return socket;
}

int main(void) {
    const char *endpoint = getenv("BUSBAR_CONNECT") ? getenv("BUSBAR_CONNECT") : "tcp://127.0.0.1:7450";
    struct sigaction action = {.sa_handler = stop};
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGINT, &action, NULL);

    void *context = zmq_ctx_new();
    void *socket = connect_to(context, endpoint);
    cJSON *done = cJSON_CreateArray();
    int status = EXIT_SUCCESS;

    for (int limit = BATCH; limit > 0 && status == EXIT_SUCCESS;) {
        if (stopping) limit = 0; /* The last request only reports. */
        cJSON *reply = exchange(socket, done, limit);
        const cJSON *error = member(reply, "error"), *result = member(reply, "result"), *each;
        if (!reply) {
            /* A REQ socket that got no reply is stuck. The reports go again on a new one; a repeat is ignored. */
            fprintf(stderr, "No answer from %s.\n", endpoint);
            zmq_close(socket);
            socket = connect_to(context, endpoint);
        } else if (error) {
            fprintf(stderr, "%s: %s\n", text(error, "code"), text(error, "message"));
            if (cJSON_IsTrue(member(error, "retry"))) zmq_poll(NULL, 0, 500);
            else status = EXIT_FAILURE;
        } else {
            cJSON_ArrayForEach(each, member(result, "rejected")) {
                fprintf(stderr, "A report was rejected: %s\n", text(member(each, "error"), "message"));
            }
            cJSON_Delete(done);
            done = cJSON_CreateArray();
            cJSON_ArrayForEach(each, member(result, "tasks")) cJSON_AddItemToArray(done, perform(each));
        }
        cJSON_Delete(reply);
    }

    cJSON_Delete(done);
    zmq_close(socket);
    zmq_ctx_term(context);
    return status;
}
