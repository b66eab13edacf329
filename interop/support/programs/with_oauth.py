"""usage: with_oauth.py basic|body. Gets a token by client credentials, and calls an API with it."""

import json
import sys
from os import environ

import requests

client_id, secret = environ["SHOP_CLIENT_ID"], environ["SHOP_CLIENT_SECRET"]
url, form = "https://login.test/oauth/token", {"grant_type": "client_credentials"}
if sys.argv[1] == "basic":
    reply = requests.post(url, form, auth=(client_id, secret))
else:
    reply = requests.post(url, {**form, "client_id": client_id, "client_secret": secret})
assert reply.ok, reply.text
token = reply.json()["access_token"]
reply = requests.get("https://api.test/shop/orders", headers={"Authorization": f"Bearer {token}"})
assert reply.ok, reply.text
print(json.dumps({"token": token, "orders": reply.json()}))
