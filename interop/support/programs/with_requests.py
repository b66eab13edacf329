"""Sends a key in each usual way, and prints what the site echoes."""

import json
from os import environ

import requests

SITE = "https://api.test"

with requests.Session() as session:
    bearer = {"Authorization": f"Bearer {environ['API_KEY']}"}
    pair = {"X-Api-Key": environ["PAIR_KEY"], "X-Api-Secret": environ["PAIR_SECRET"]}
    replies = [
        session.post(f"{SITE}/v1/notes", headers=bearer, data=b"a note"),
        session.get(f"{SITE}/pair", headers=pair),
        session.get(f"{SITE}/maps", params={"q": "Zürich", "key": environ["MAPS_KEY"]}),
        session.get(f"{SITE}/bot{environ['BOT_TOKEN']}/me"),
        session.get(f"{SITE}/mail", auth=("api", environ["MAIL_KEY"])),
    ]
for reply in replies:
    reply.raise_for_status()
print(json.dumps([reply.json() for reply in replies]))
