"""What the server is measured beside: a mock upstream that answers at once, and its framework returning a constant.

python -m load.peers upstream|constant PORT
"""

import asyncio
import json
import secrets
import sys

from aiohttp import web


def verifier(task: str, answer: str) -> bool:
    return f"[{task}]" in answer


def completion(text: str) -> dict:
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": text}}
    usage = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
    return {"id": "1", "object": "chat.completion", "created": 0, "model": "mock", "choices": [choice], "usage": usage}


def openai_events(pieces: list[str]) -> list[str]:
    choices = [{"index": 0, "delta": {"content": piece}} for piece in pieces]
    choices.append({"index": 0, "delta": {}, "finish_reason": "stop"})
    return [*(f"data: {json.dumps({'choices': [choice]})}\n\n" for choice in choices), "data: [DONE]\n\n"]


def message(text: str) -> dict:
    content, usage = [{"type": "text", "text": text}], {"input_tokens": 100, "output_tokens": 20}
    return {"type": "message", "role": "assistant", "content": content, "stop_reason": "end_turn", "usage": usage}


def anthropic_events(pieces: list[str]) -> list[str]:
    deltas = [{"type": "text_delta", "text": piece} for piece in pieces]
    events = [
        {"type": "message_start", "message": {**message(""), "content": [], "stop_reason": None}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 20}},
        {"type": "message_stop"},
    ]
    return [f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events]


async def answer(request: web.Request) -> web.StreamResponse:
    """It names who asked and what, and is never the same twice. Who asked is in a field that is no part of the key."""
    body, is_openai = await request.json(), request.path.endswith("completions")
    asker = body.get("metadata", {}).get("user_id", "")
    pieces = [f"<{asker}> ", f"[{body['messages'][-1]['content']}] ", secrets.token_hex(8)]
    if not body.get("stream"):
        return web.json_response((completion if is_openai else message)("".join(pieces)))
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    for event in (openai_events if is_openai else anthropic_events)(pieces):
        await response.write(event.encode())
        await asyncio.sleep(0.005)
    return response


def upstream(port: int) -> None:
    app = web.Application()
    app.add_routes([web.post("/v1/chat/completions", answer), web.post("/v1/messages", answer)])
    web.run_app(app, host="127.0.0.1", port=port, print=None, access_log=None)


def constant(port: int) -> None:
    # Imported here, so that the upstream starts again quickly.
    from fastapi import FastAPI, Request, Response

    from kvmemory.server.config import Limits
    from kvmemory.server.running import listen, server_for

    app, body = FastAPI(), json.dumps(completion("It is 1."))

    @app.post("/v1/chat/completions")
    async def chat(request: Request) -> Response:
        await request.body()
        return Response(body, media_type="application/json")

    server_for(app, Limits()).run([listen("127.0.0.1", port)])


if __name__ == "__main__":
    {"upstream": upstream, "constant": constant}[sys.argv[1]](int(sys.argv[2]))
