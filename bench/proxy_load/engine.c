/* An LLM server that costs less than any proxy in front of it:  engine PORT
 *
 * A request's body begins with what it wants. With "stream":true it gets "max_tokens" events, each
 * in a chunk of its own, "events_per_write" at a time and "gap_ms" apart. With "usage":1
 * each has a running count of tokens. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <time.h>
#include <unistd.h>

#include "replies.h"

enum { MOST_PEERS = 1 << 16, MOST_PER_WRITE = 256, SETTINGS_BYTES = 128, READ_BYTES = 1 << 16 };

typedef struct {
    char *bytes;
    size_t size;
} Bytes;

typedef struct {
    Bytes received, unsent;
    uint64_t id;
    long event, tokens, per_write, gap_ms, has_usage, due_ms;
    int place; /* In `streams`, counted from 1. */
} Peer;

static Peer peers[MOST_PEERS];
static int streams[MOST_PEERS + 1], stream_count, poller;
static char scratch[MOST_PER_WRITE * (MOST_EVENT_BYTES + 8)];

static void append(Bytes *to, const char *bytes, size_t size) {
    to->bytes = realloc(to->bytes, to->size + size + 1);
    memcpy(to->bytes + to->size, bytes, size);
    to->bytes[to->size += size] = 0;
}

static void take(Bytes *from, size_t size) {
    memmove(from->bytes, from->bytes + size, (from->size -= size) + 1);
}

static void watch(int operation, int socket, unsigned events) {
    epoll_ctl(poller, operation, socket, &(struct epoll_event){events, {.fd = socket}});
}

static void end_stream(Peer *peer) {
    if (!peer->place) return;
    streams[peer->place] = streams[stream_count--];
    peers[streams[peer->place]].place = peer->place;
    peer->place = 0;
}

static void hang_up(int socket) {
    end_stream(&peers[socket]);
    free(peers[socket].received.bytes), free(peers[socket].unsent.bytes);
    peers[socket] = (Peer){0};
    close(socket);
}

/* A failure shows at the next read. */
static void send_scratch(int socket, const char *end) {
    ssize_t sent = peers[socket].unsent.size ? 0 : send(socket, scratch, end - scratch, MSG_NOSIGNAL);
    if (sent == end - scratch) return;
    if (sent < 0) sent = 0;
    append(&peers[socket].unsent, scratch + sent, end - scratch - sent);
    watch(EPOLL_CTL_MOD, socket, EPOLLIN | EPOLLOUT);
}

static void send_unsent(int socket) {
    Bytes *unsent = &peers[socket].unsent;
    ssize_t sent = send(socket, unsent->bytes, unsent->size, MSG_NOSIGNAL);
    if (sent > 0) take(unsent, sent);
    if (!unsent->size) watch(EPOLL_CTL_MOD, socket, EPOLLIN);
}

static long setting(const char *body, size_t size, const char *key, long otherwise) {
    const char *found = memmem(body, size < SETTINGS_BYTES ? size : SETTINGS_BYTES, key, strlen(key));
    return found ? atol(found + strlen(key)) : otherwise;
}

static void answer(int socket, const char *body, size_t size) {
    Peer *peer = &peers[socket];
    peer->id = digest(body, size);
    char *out = put(scratch, "HTTP/1.1 200 OK\r\ndate: Mon, 21 Sep 2026 14:13:20 GMT\r\nserver: bench\r\n");
    if (setting(body, size, "\"stream\":true", -1) < 0) {
        char whole[MOST_WHOLE_BYTES];
        int bytes = put_whole(whole, peer->id) - whole;
        out += sprintf(out, "content-type: application/json\r\ncontent-length: %d\r\n\r\n", bytes);
        return send_scratch(socket, mempcpy(out, whole, bytes));
    }
    peer->event = peer->due_ms = 0;
    peer->tokens = setting(body, size, "\"max_tokens\":", 16);
    peer->per_write = setting(body, size, "\"events_per_write\":", 1);
    if (peer->per_write > MOST_PER_WRITE) peer->per_write = MOST_PER_WRITE;
    peer->gap_ms = setting(body, size, "\"gap_ms\":", 0);
    peer->has_usage = setting(body, size, "\"usage\":", 0);
    streams[peer->place = ++stream_count] = socket;
    send_scratch(socket, put(out, "content-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"));
}

static void receive(int socket) {
    static char bytes[READ_BYTES];
    Bytes *received = &peers[socket].received;
    ssize_t size = recv(socket, bytes, sizeof bytes, 0);
    if (size == 0 || (size < 0 && errno != EAGAIN)) return hang_up(socket);
    if (size < 0) return;
    append(received, bytes, size);
    char *head_end = strstr(received->bytes, "\r\n\r\n");
    if (!head_end) return;
    const char *length = strcasestr(received->bytes, "\ncontent-length:");
    size_t head_size = head_end + 4 - received->bytes;
    size_t body_size = length && length < head_end ? atol(strchr(length, ':') + 1) : 0;
    if (received->size < head_size + body_size) return;
    answer(socket, head_end + 4, body_size);
    take(received, head_size + body_size);
}

static void send_events(int socket) {
    Peer *peer = &peers[socket];
    char *out = scratch;
    for (long left = peer->per_write; left-- && peer->event <= peer->tokens; peer->event++) {
        /* Every event is of 14 to 255 bytes, so two digits hold its size. */
        char *event = out + 4, *end = put_event(event, peer->id, peer->event, peer->tokens, peer->has_usage);
        put(put_hex(out, end - event, 2), "\r\n");
        out = put(end, "\r\n");
    }
    if (peer->event > peer->tokens) out = put(out, "0\r\n\r\n"), end_stream(peer);
    send_scratch(socket, out);
}

/* One step of every stream that is due. Gives the milliseconds until the next, or -1. */
static int step(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    long now_ms = now.tv_sec * 1000 + now.tv_nsec / 1000000, wait_ms = -1;
    for (int place = stream_count; place > 0; place--) {
        Peer *peer = &peers[streams[place]];
        if (!peer->unsent.size && peer->due_ms <= now_ms) {
            peer->due_ms = now_ms + peer->gap_ms;
            send_events(streams[place]);
        }
        if (peer->place && !peer->unsent.size && (wait_ms < 0 || peer->due_ms - now_ms < wait_ms))
            wait_ms = peer->due_ms - now_ms;
    }
    return wait_ms;
}

int main(int count, char **arguments) {
    int listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0), yes = 1;
    struct sockaddr_in address = {AF_INET, htons(count > 1 ? atoi(arguments[1]) : 0), {htonl(INADDR_LOOPBACK)}};
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
    setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes);
    if (bind(listener, (void *)&address, sizeof address) || listen(listener, MOST_PEERS))
        return perror("cannot listen"), 1;
    poller = epoll_create1(0);
    watch(EPOLL_CTL_ADD, listener, EPOLLIN);
    for (struct epoll_event ready[512];;) {
        for (int at = epoll_wait(poller, ready, 512, step()); at-- > 0;) {
            int socket = ready[at].data.fd;
            if (socket == listener) {
                while ((socket = accept4(listener, NULL, NULL, SOCK_NONBLOCK)) >= 0)
                    socket < MOST_PEERS ? watch(EPOLL_CTL_ADD, socket, EPOLLIN) : (void)close(socket);
                continue;
            }
            if (ready[at].events & EPOLLOUT) send_unsent(socket);
            if (ready[at].events & ~EPOLLOUT) receive(socket);
        }
    }
}
