"""Drives the gateway whose base URL is the one argument."""

import sys
import time

import openai

TEXT = "the quick brown fox"
ASK = {"model": "echo", "messages": [{"role": "user", "content": TEXT}]}
responses = []


def completions(key, retries):
    def note(response):
        responses.append((response.status_code, response.headers.get("retry-after"), time.monotonic()))

    http = openai.DefaultHttpxClient(trust_env=False, event_hooks={"response": [note]})
    client = openai.OpenAI(base_url=sys.argv[1], api_key=key, max_retries=retries, http_client=http)
    return client.chat.completions


def plain(chat):
    reply = chat.create(**ASK)
    assert (reply.choices[0].finish_reason, reply.usage.total_tokens) == ("stop", 8), reply
    return reply.choices[0].message.content


def streamed(chat):
    with chat.stream(**ASK) as stream:
        reply = stream.get_final_completion()
    assert (reply.choices[0].finish_reason, reply.choices[0].message.role) == ("stop", "assistant"), reply
    return reply.choices[0].message.content


def error_of(chat, **changes):
    """Calls until the client raises an error, and returns it."""
    for _ in range(20):
        try:
            chat.create(**ASK | changes)
        except openai.APIStatusError as error:
            return error
    raise AssertionError("no call was refused")


# One retry is enough only if it waits as told. The client's own first pause is half a second at most.
for call in plain, streamed:
    chat = completions("sk-initech", retries=1)
    responses.clear()
    while len(responses) < 2 or responses[-2][0] != 429:
        assert call(chat) == TEXT
        assert len(responses) < 20, "no call was refused"
    (_, retry_after, refused_at), (status, _, served_at) = responses[-2:]
    assert status == 200 and served_at - refused_at >= int(retry_after) >= 1, responses

for key, model, kind, code in [
    ("sk-initech", "echo", openai.RateLimitError, "rate_limit_exceeded"),
    ("sk-wrong", "echo", openai.AuthenticationError, "invalid_api_key"),
    ("sk-acme", "busy", openai.InternalServerError, "unavailable"),
]:
    error = error_of(completions(key, retries=0), model=model)
    assert isinstance(error, kind) and error.code == code, error
