/* Clients of every temper, which check each byte that they get:  clients PORT
 *
 * They run until stdin is closed. Each request that fails is printed as "failed FROM TO", in seconds
 * of the monotonic clock, and at the end the count of each outcome. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "replies.h"

enum { CLIENTS = 24, BUFFER_BYTES = 1 << 16, MOST_PROMPT_BYTES = 200000, PATIENCE_S = 60 };

typedef enum { WHOLE, STREAMED, READ_SLOWLY, LEFT, CUT_OFF, FAILED, DAMAGED, HUNG, OUTCOMES } Outcome;
static const char *const names[] = {"whole", "streamed", "read slowly", "left", "cut off", "failed", "damaged", "hung"};

typedef enum { PLAIN, SLOW_READER, STALLED_READER, STALLED_SENDER } Temper;

typedef struct {
    Temper temper;
    uint64_t dice;
    int socket;
    Outcome trouble; /* Why the last read failed. */
    size_t from, to;
    char received[BUFFER_BYTES + 1], body[MOST_PROMPT_BYTES + 256], request[MOST_PROMPT_BYTES + 512];
} Client;

static _Atomic long counts[OUTCOMES];
static _Atomic int is_over;
static int port;

static double now_s(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static long roll(Client *client, long sides) { return (mix(mix(++client->dice)) >> 1) % sides; }

static int dial(Client *client) {
    struct sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    int it = client->socket = socket(AF_INET, SOCK_STREAM, 0);
    client->from = client->to = 0;
    setsockopt(it, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(it, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){PATIENCE_S}, sizeof(struct timeval));
    if (client->temper != PLAIN) setsockopt(it, SOL_SOCKET, SO_RCVBUF, &(int){BUFFER_BYTES}, sizeof(int));
    return !connect(it, (void *)&address, sizeof address);
}

static int fill(Client *client) {
    memmove(client->received, client->received + client->from, client->to -= client->from);
    client->from = 0;
    if (client->temper == SLOW_READER) usleep(20000);
    double began_s = now_s();
    ssize_t size = recv(client->socket, client->received + client->to, BUFFER_BYTES - client->to, 0);
    if (size <= 0) return client->trouble = now_s() - began_s > PATIENCE_S - 1 ? HUNG : FAILED, 0;
    return client->to += size, 1;
}

/* The text up to `mark`, or NULL. */
static char *until(Client *client, const char *mark) {
    char *end;
    while (!(end = memmem(client->received + client->from, client->to - client->from, mark, strlen(mark))))
        if (!fill(client)) return NULL;
    char *text = client->received + client->from;
    client->from = end + strlen(mark) - client->received;
    return *end = 0, text;
}

static int expect(Client *client, const char *bytes, size_t size) {
    for (size_t piece; size; bytes += piece, size -= piece, client->from += piece) {
        if (client->from == client->to && !fill(client)) return 0;
        piece = client->to - client->from < size ? client->to - client->from : size;
        if (memcmp(client->received + client->from, bytes, piece)) return client->trouble = DAMAGED, 0;
    }
    return 1;
}

static Outcome read_stream(Client *client, uint64_t id, long tokens, long leave_at) {
    char event[MOST_EVENT_BYTES], *next = event, *end = event, *line;
    for (long number = 0; (line = until(client, "\r\n"));) {
        long size = strtol(line, NULL, 16);
        if (!size && (number <= tokens || next < end)) return DAMAGED;
        for (long piece, left = size; left; left -= piece, next += piece) {
            if (next == end && number == leave_at) return LEFT;
            if (next == end && number > tokens) return DAMAGED;
            if (next == end) end = put_event(next = event, id, number++, tokens, 0);
            if (!expect(client, next, piece = end - next < left ? end - next : left)) return client->trouble;
        }
        if (!expect(client, "\r\n", 2)) break;
        if (!size) return client->temper == SLOW_READER ? READ_SLOWLY : STREAMED;
    }
    return client->trouble;
}

static Outcome read_reply(Client *client, uint64_t id, long tokens, long leave_at) {
    char whole[MOST_WHOLE_BYTES], *head = until(client, "\r\n\r\n");
    if (!head) return client->trouble;
    if (strncmp(head, "HTTP/1.1 200 ", 13)) return strncmp(head, "HTTP/1.1 502 ", 13) ? DAMAGED : FAILED;
    if (tokens) return strstr(head, "chunked") ? read_stream(client, id, tokens, leave_at) : DAMAGED;
    char *length = strstr(head, "content-length: ");
    long size = put_whole(whole, id) - whole;
    if (!length || atol(strchr(length, ' ')) != size) return DAMAGED;
    return expect(client, whole, size) ? WHOLE : client->trouble;
}

/* Does nothing until the gate ends the connection. */
static Outcome stall(Client *client) {
    return poll(&(struct pollfd){client->socket, POLLRDHUP}, 1, 1000 * PATIENCE_S) ? CUT_OFF : HUNG;
}

static Outcome ask(Client *client) {
    long tokens = roll(client, 4) ? 0 : 1 + roll(client, 24), per_write = 1 + roll(client, 16);
    if (client->temper == SLOW_READER) tokens = 5000, per_write = 100;
    if (client->temper == STALLED_READER) tokens = 1000000, per_write = 100;
    char *body = client->body, *out = client->request;
    long size = sprintf(body, "{\"stream\":%s,\"max_tokens\":%ld,\"events_per_write\":%ld,\"prompt\":\"",
                        tokens ? "true" : "false", tokens, per_write);
    for (long words = 1 + roll(client, roll(client, 500) ? 32 : MOST_PROMPT_BYTES / 16); words--; size += 16)
        put_hex(body + size, mix(++client->dice), 16);
    size = put(body + size, "\"}") - body;

    int is_chunked = !roll(client, 20), generates = !is_chunked ? roll(client, 20) : 1;
    out += sprintf(out, "POST %s HTTP/1.1\r\nhost: gate\r\nx-wattgate-priority: %s\r\n",
                   generates ? "/v1/completions" : "/tokenize", roll(client, 4) ? "interactive" : "batch");
    out += sprintf(out, is_chunked ? "transfer-encoding: chunked\r\n\r\n%lx\r\n" : "content-length: %ld\r\n\r\n", size);
    out = put(mempcpy(out, body, size), is_chunked ? "\r\n0\r\n\r\n" : "");

    /* One in a hundred leaves: within its request, right after it, or within its stream. */
    long leaves = client->temper == PLAIN ? roll(client, 300) : -1, bytes = out - client->request;
    if (leaves == 0 || client->temper == STALLED_SENDER) bytes = 1 + roll(client, bytes - 1);
    if (client->socket < 0 && !dial(client)) return FAILED;
    if (send(client->socket, client->request, bytes, MSG_NOSIGNAL) != bytes) return FAILED;
    if (leaves == 0 || leaves == 1) return LEFT;
    if (client->temper >= STALLED_READER) return stall(client);
    return read_reply(client, digest(body, size), tokens, leaves == 2 ? roll(client, tokens + 1) : -1);
}

static void *run(void *argument) {
    Client *client = argument;
    while (!is_over) {
        double began_s = now_s();
        Outcome outcome = ask(client);
        if (outcome < LEFT && client->from != client->to) outcome = DAMAGED;
        counts[outcome]++;
        if (outcome == FAILED) printf("failed %f %f\n", began_s, now_s()), usleep(20000);
        if (outcome < LEFT && roll(client, 200)) continue;
        if (roll(client, 2)) setsockopt(client->socket, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
        close(client->socket);
        client->socket = -1;
    }
    if (client->socket >= 0) close(client->socket);
    return NULL;
}

int main(int count, char **arguments) {
    static Client clients[CLIENTS];
    pthread_t threads[CLIENTS];
    port = count > 1 ? atoi(arguments[1]) : 0;
    for (int place = 0; place < CLIENTS; place++) {
        clients[place].temper = place <= STALLED_SENDER ? place : PLAIN;
        clients[place].dice = (uint64_t)place << 48, clients[place].socket = -1;
        pthread_create(&threads[place], NULL, run, &clients[place]);
    }
    while (getchar() != EOF) {}
    is_over = 1;
    for (int place = 0; place < CLIENTS; place++) pthread_join(threads[place], NULL);
    for (Outcome outcome = 0; outcome < OUTCOMES; outcome++) printf("count %ld %s\n", counts[outcome], names[outcome]);
}
