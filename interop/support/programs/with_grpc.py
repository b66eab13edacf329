"""usage: with_grpc.py HOST. Makes one call, and prints the answer or the error."""

import sys

import grpc

with grpc.secure_channel(f"{sys.argv[1]}:443", grpc.ssl_channel_credentials()) as channel:
    try:
        print(channel.unary_unary("/Echo/Say")(b"hello", timeout=20).decode())
    except grpc.RpcError as error:
        print(error.code().name, error.details())
