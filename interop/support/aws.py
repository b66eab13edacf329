"""usage: aws.py PORT CERTIFICATE KEY_FILE, with credentials as JSON on stdin.

A little of S3, Lambda and DynamoDB. botocore recomputes each request's signature, and each request
that passes is printed as a line of JSON.
"""

import base64
import hashlib
import io
import json
import re
import ssl
import sys
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit
from xml.sax.saxutils import escape

from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

AUTHORIZATION = re.compile(
    r"AWS4-HMAC-SHA256 Credential=(.+?)/\d{8}/(.+?)/(.+?)/aws4_request, ?"
    r"SignedHeaders=(.+?), ?Signature=(\w+)"
)
TRAILER = "STREAMING-UNSIGNED-PAYLOAD-TRAILER"

credentials = Credentials(**json.load(sys.stdin))
objects: dict[str, bytes] = {}
parts: dict[int, bytes] = {}


def read_chunks(stream) -> tuple[bytes, dict[str, str]]:
    """HTTP's chunks and S3's are framed alike. Also gives the trailers."""
    pieces = []
    while size := int(stream.readline(), 16):
        pieces.append(stream.read(size))
        stream.readline()
    trailers = {}
    while line := stream.readline().strip():
        name, _, value = line.decode().partition(":")
        trailers[name] = value
    return b"".join(pieces), trailers


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self) -> None:
        if self.headers["Transfer-Encoding"] == "chunked":
            body, _ = read_chunks(self.rfile)
        else:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            region, service = self.verify(body)
            if self.headers["X-Amz-Content-SHA256"] == TRAILER:
                body, trailers = read_chunks(io.BytesIO(body))
                checksum = base64.b64encode(zlib.crc32(body).to_bytes(4)).decode()
                assert trailers == {"x-amz-checksum-crc32": checksum}, "another checksum"
        except AssertionError as fault:
            message = f"<Message>{escape(str(fault))}</Message>"
            self.reply(403, f"<Error><Code>SignatureDoesNotMatch</Code>{message}</Error>".encode())
            return
        seen = {"scope": f"{region}/{service}", "method": self.command, "url": self.path}
        sys.stdout.write(json.dumps({**seen, "range": self.headers["Range"]}) + "\n")
        sys.stdout.flush()
        if service == "s3":
            self.s3(body)
        elif service == "lambda":
            self.reply(200, body)
        else:
            item = json.dumps({"Item": json.loads(body)["Key"]}).encode()
            self.reply(200, item, {"x-amz-crc32": zlib.crc32(item)})

    do_GET = do_HEAD = do_POST = do_PUT = answer

    def verify(self, body: bytes) -> tuple[str, str]:
        found = AUTHORIZATION.fullmatch(self.headers.get("Authorization", ""))
        assert found, "no signature"
        key_id, region, service, names, signature = found.groups()
        assert key_id == credentials.access_key, "another key id"
        assert self.headers["X-Amz-Security-Token"] == credentials.token, "another session token"
        signed = names.split(";")
        needed = {name.lower() for name in self.headers if name.lower().startswith("x-amz-")}
        assert {"host", *needed} <= {*signed}, "a header is unsigned"
        assert all(name in self.headers for name in signed), "a signed header is missing"
        digest = hashlib.sha256(body).hexdigest()
        allowed = [digest, TRAILER, "UNSIGNED-PAYLOAD"] if service == "s3" else [digest, None]
        assert self.headers["X-Amz-Content-SHA256"] in allowed, "another body"

        url = f"https://{self.headers['Host']}{self.path}"
        request = AWSRequest(self.command, url, {name: self.headers[name] for name in signed}, body)
        request.context["timestamp"] = self.headers["X-Amz-Date"]
        signer = (S3SigV4Auth if service == "s3" else SigV4Auth)(credentials, service, region)
        # A server takes the headers that the client names, not those that botocore would choose.
        signer.headers_to_sign = lambda request: request.headers
        text = signer.string_to_sign(request, signer.canonical_request(request))
        assert signer.signature(text, request) == signature, "another signature"
        return region, service

    def s3(self, body: bytes) -> None:
        url = urlsplit(self.path)
        query = parse_qs(url.query, keep_blank_values=True)
        key = unquote(url.path).removeprefix("/photos/")
        tag = {"ETag": '"tag"'}
        if "list-type" in query:
            listed = "".join(
                f"<Contents><Key>{escape(name)}</Key><Size>{len(data)}</Size></Contents>"
                for name, data in objects.items()
                if name.startswith(query["prefix"][0])
            )
            self.reply(200, f"<ListBucketResult>{listed}</ListBucketResult>".encode())
        elif "uploads" in query:
            self.reply(200, b"<Result><UploadId>an+upload/1=</UploadId></Result>")
        elif "partNumber" in query:
            parts[int(query["partNumber"][0])] = body
            self.reply(200, b"", tag)
        elif "uploadId" in query:
            objects[key] = b"".join(parts.pop(number) for number in sorted(parts))
            self.reply(200, b"<CompleteMultipartUploadResult/>")
        elif self.command == "PUT":
            objects[key] = body
            self.reply(200, b"", tag)
        elif wanted := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
            size = len(objects[key])
            first, last = int(wanted[1]), min(int(wanted[2] or size), size - 1)
            piece = objects[key][first : last + 1]
            self.reply(206, piece, {"Content-Range": f"bytes {first}-{last}/{size}", **tag})
        else:
            self.reply(200, objects[key], tag)

    def reply(self, status: int, body: bytes, headers: dict | None = None) -> None:
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_) -> None:
        pass


server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(sys.argv[2], sys.argv[3])
server.socket = context.wrap_socket(server.socket, server_side=True)
print("listening", flush=True)
server.serve_forever()
