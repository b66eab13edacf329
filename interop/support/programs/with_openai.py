"""Prints each piece of a streamed answer as it comes, or the error."""

import openai

client = openai.OpenAI(max_retries=0)
messages = [{"role": "user", "content": "Count"}]
try:
    for chunk in client.chat.completions.create(model="any", messages=messages, stream=True):
        print(chunk.choices[0].delta.content, flush=True)
except openai.PermissionDeniedError as error:
    print(f"denied: {error.message}")
