/* The replies that the engine gives and the clients expect, in the shape of vLLM's. Each depends on
 * every byte of its request, so a damaged request or a swapped reply shows. */
#include <stdint.h>
#include <stdio.h>
#include <string.h>

enum { MOST_EVENT_BYTES = 320, MOST_WHOLE_BYTES = 512 };

static uint64_t mix(uint64_t value) {
    value = (value ^ value >> 31) * 0x9e3779b97f4a7c15u;
    return value ^ value >> 29;
}

static uint64_t digest(const char *bytes, size_t size) {
    uint64_t sum = size;
    for (size_t at = 0; at < size; at += 8) {
        uint64_t word = 0;
        memcpy(&word, bytes + at, size - at < 8 ? size - at : 8);
        sum = mix(sum + word);
    }
    return sum;
}

static char *put(char *out, const char *text) {
    size_t size = strlen(text);
    return (char *)memcpy(out, text, size) + size;
}

static char *put_hex(char *out, uint64_t value, int digits) {
    while (digits--) *out++ = "0123456789abcdef"[value >> 4 * digits & 15];
    return out;
}

/* Event `tokens` is the last, and ends the stream. */
static char *put_event(char *out, uint64_t id, long event, long tokens, int has_usage) {
    static const char *const words[] = {" the", " power", ",", " of", "\\n", " \\\"a", "é", " budget"};
    if (event == tokens) return put(out, "data: [DONE]\n\n");
    out = put_hex(put(out, "data: {\"id\":\"chatcmpl-"), id, 16);
    out = put(out, "\",\"object\":\"chat.completion.chunk\",\"created\":1790000000,\"model\":\"bench\","
                   "\"choices\":[{\"index\":0,\"delta\":{\"content\":\"");
    out = put(out, words[mix(id + event) % 8]);
    out = put(out, "\"},\"logprobs\":null,\"finish_reason\":null}]");
    if (has_usage) out += sprintf(out, ",\"usage\":{\"completion_tokens\":%ld}", event + 1);
    return put(out, "}\n\n");
}

static char *put_whole(char *out, uint64_t id) {
    out = put_hex(put(out, "{\"id\":\"chatcmpl-"), id, 16);
    return put(out, "\",\"object\":\"chat.completion\",\"created\":1790000000,\"model\":\"bench\","
                    "\"choices\":[{\"index\":0,\"message\":{\"role\":\"assistant\",\"content\":"
                    "\"It is the mean power that a job may draw.\"},\"logprobs\":null,"
                    "\"finish_reason\":\"stop\"}],\"usage\":{\"prompt_tokens\":24,"
                    "\"total_tokens\":34,\"completion_tokens\":10}}");
}
