"""Streams one chat completion with the official OpenAI client, and prints how it ended."""

import sys

from openai import DefaultHttpxClient, OpenAI


def main(address: str, model: str) -> None:
    client = OpenAI(
        base_url=f"http://{address}/v1",
        api_key="none",
        max_retries=0,
        http_client=DefaultHttpxClient(trust_env=False),
    )
    chunks = list(
        client.chat.completions.create(
            model=model,
            messages=[{"role": "user", "content": "Hello"}],
            max_tokens=100,
            stream=True,
            stream_options={"include_usage": True},
        )
    )
    usage = chunks[-1].usage
    print(usage and usage.completion_tokens, chunks[-2].choices[0].finish_reason)


if __name__ == "__main__":
    main(*sys.argv[1:])
