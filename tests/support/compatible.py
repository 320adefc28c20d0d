"""Candidates that reach the stand-in through OpenAI's API, and replies in the forms that other servers give."""

import json

from tallystick.testing import Answer


def served_by(api, **more):
    return {"provider": "openai", "model": "qwen3", "base_url": f"{api.url}/v1", **more}


def asking(api, **more):
    return served_by(api, **{"prompt": "{{ question }}"} | more)


def completion(finish_reason="stop", usage=None, **message):
    choice = {"message": {"role": "assistant", **message}, "finish_reason": finish_reason}
    return Answer({"choices": [choice], "usage": usage})


def chunks(*deltas, finish_reason="stop"):
    choices = [*({"delta": each} for each in deltas), {"delta": {}, "finish_reason": finish_reason}]
    return Answer("".join(f"data: {json.dumps({'choices': [each]})}\n\n" for each in choices).encode())


def function_call(name, arguments, **more):
    return {"type": "function", "function": {"name": name, "arguments": arguments}, **more}
