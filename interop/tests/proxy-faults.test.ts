// What users have reported of other credential proxies. Every run also fails if its environment or output holds a key.
import { certificate, company, KeyOwner, PROGRAMS, site, succeeds } from "../support/proxy.ts";
import assert from "node:assert/strict";
import { randomBytes, X509Certificate } from "node:crypto";
import { once } from "node:events";
import { writeFile } from "node:fs/promises";
import { createSecureServer } from "node:http2";
import { join } from "node:path";
import { test } from "node:test";
import { gzipSync } from "node:zlib";
import type { WebSocket } from "ws";
import { AGENT, CLAUDE_CODE } from "../support/clients.ts";
import { gitBackend } from "../support/git-backend.ts";
import { sha256, type Echo } from "../support/site.ts";
import { listen, tempDir } from "../support/system.ts";

const CURL = 'curl -sS -H "Authorization: Bearer $API_KEY"';
const API = "https://api.test/v1";
const PLAIN = `http://127.0.0.1:${site.plainPort}/v1`;

const keys = await KeyOwner.create(CLAUDE_CODE);
const { owner } = keys;
const API_KEY = await keys.grant("API_KEY", ["--url", API], ["--url", PLAIN]);
const repositories = await tempDir("git");
site.route("/acme/", gitBackend(repositories, await keys.grant("GIT_TOKEN", ["--url", "https://git.test/acme"])));
await keys.sovr(["unlock"]);

function assertSwapped(echo: Echo): void {
  assert.deepEqual([site.last.headers.authorization, echo.headers.authorization], [`Bearer ${API_KEY}`, "Bearer [REDACTED]"]);
}

async function openWebSocket(host = "api.test") {
  const connected = once(site.webSockets, "connection");
  const running = keys.start(`node ${PROGRAMS}/with-websocket.ts wss://${host}/v1/live`);
  await running.prints("opened");
  const [peer] = (await connected) as [WebSocket];
  return { running, peer };
}

test("plain HTTP passes, and carries a key where that is granted", async () => {
  assert.equal((await keys.json<Echo>("curl -sS http://other.test/page")).url, "/page");
  for (const way of ["", "--noproxy ''"]) assertSwapped(await keys.json(`${CURL} ${way} ${PLAIN}/page`));
});

test("Host reaches the site without :443", async () => {
  for (const host of ["", "-H 'Host: api.test:443'"]) {
    assertSwapped(await keys.json(`${CURL} ${host} https://api.test:443/v1/page`));
    assert.equal(site.last.headers.host, "api.test");
  }
});

test("a download and a clone of 101 MiB arrive whole", async () => {
  const bytes = randomBytes(101 << 20);
  site.route("/v1/large", (_, response) => response.end(bytes));
  assert.equal(await keys.inside(`${CURL} ${API}/large | sha256sum`), `${sha256(bytes)}  -\n`);

  const repository = join(repositories, "acme/large");
  await owner.outside(`git init --quiet ${repository} && git -C ${repository} config core.compression 0`);
  await writeFile(join(repository, "large"), bytes);
  await owner.outside(`cd ${repository} && git add large && git commit --quiet --message Large`);
  assert.equal(await keys.inside("git clone --quiet https://git.test/acme/large /tmp/large && sha256sum </tmp/large/large"), `${sha256(bytes)}  -\n`);
});

test("a host without a grant shows its own certificate, and gets a placeholder unswapped", async () => {
  const shownBy = async (host: string) => new X509Certificate(await keys.inside(`curl -sS -o /dev/null -w '%{certs}' https://${host}/v1`)).fingerprint256;
  const own = new X509Certificate(certificate.cert).fingerprint256;
  assert.equal(await shownBy("other.test"), own);
  assert.notEqual(await shownBy("api.test"), own);
  await keys.inside(`${CURL} https://other.test/v1`);
  assert.match(site.last.headers.authorization ?? "", /^Bearer sovr-placeholder-/);
});

test("hundreds of tunnels open, fifty at a time, and none is refused", async () => {
  // Otherwise curl reads the whole bundle for each connection, which takes most of the time.
  const parallel = "--insecure --parallel --parallel-immediate --parallel-max 50 -H 'Connection: close' -o /dev/null -w '%{http_connect} %{http_code}\\n'";
  for (const [host, count] of [["other.test", 300], ["api.test", 100]] as const) {
    assert.equal(await keys.inside(`${CURL} ${parallel} 'https://${host}/v1/[1-${count}]'`), "200 200\n".repeat(count));
  }
});

test("each event of a stream arrives before the next is sent", async () => {
  const running = keys.start(`${CURL} --no-buffer ${API}/events`);
  const stream = await site.events("/v1/events");
  assert.equal(site.last.headers.authorization, `Bearer ${API_KEY}`);
  // Some end as the key begins, which a scrubber is tempted to hold back.
  const events = ["first", "yes", "ask", "c2st", "100%", "last"].map((data) => `data: ${data}\n\n`);
  for (const event of events) {
    stream.write(event);
    await running.prints(event);
  }
  stream.end();
  assert.equal(await succeeds(running), events.join(""));
});

test("replies are scrubbed: in headers, under gzip, and across two writes", async () => {
  site.route("/v1/careless", (_, response) => {
    const headers = { "content-encoding": "gzip", location: `/next?key=${API_KEY}`, "set-cookie": "session=1" };
    response.writeHead(401, headers).end(gzipSync(`Bad key: ${API_KEY}.`));
  });
  const reply = await keys.inside(`${CURL} --compressed --include ${API}/careless`);
  assert.match(reply, /^location: \/next\?key=\[REDACTED\]\r$.*\r\n\r\nBad key: \[REDACTED\]\.$/ims);
  assert.doesNotMatch(reply, /set-cookie/i);

  const running = keys.start(`${CURL} --no-buffer ${API}/halves`);
  const stream = await site.events("/v1/halves");
  stream.write(`data: first\n\ndata: ${API_KEY.slice(0, 20)}`);
  await running.prints("first");
  stream.end(`${API_KEY.slice(20)}\n\n`);
  assert.equal(await succeeds(running), "data: first\n\ndata: [REDACTED]\n\n");
});

for (const [kind, host] of [["a tunnel", "other.test"], ["an intercepted request", "api.test"]] as const) {
  test(`${kind} goes through the company's proxy, whose password stays outside`, async () => {
    company.log.length = 0;
    assert.match(await keys.inside(`${CURL} --fail --verbose https://${host}/v1/page 2>&1`), /CONNECT/);
    assert.deepEqual([company.log, site.last.headers["proxy-authorization"]], [[`CONNECT ${host}:443`], undefined]);
    assert.equal(site.last.headers.authorization === `Bearer ${API_KEY}`, host === "api.test");
  });
}

// The older one sends `POST https://…` to the proxy in the clear, and the newer one opens a tunnel.
for (const name of ["axios-1.13", "axios"]) {
  test(`${name} needs no proxy settings`, async () => {
    const post = `node ${PROGRAMS}/with-axios.ts ${name}`;
    assertSwapped(await keys.json(`${post} ${API}/notes`));
    assert.equal((await keys.json<Echo>(`${post} https://other.test/notes`)).sha256, sha256("a note"));
  });
}

test("chunked uploads of curl and Node's fetch arrive whole", async () => {
  const bytes = randomBytes(5 << 20);
  await writeFile(join(owner.user.project, "upload"), bytes);
  for (const command of [`${CURL} --upload-file - ${API}/upload <upload`, `node ${PROGRAMS}/with-fetch.ts ${API}/upload upload`]) {
    const echo = await keys.json<Echo>(command);
    assertSwapped(echo);
    assert.deepEqual([echo.sha256, site.last.headers["transfer-encoding"]], [sha256(bytes), "chunked"]);
  }
});

test("a WebSocket that offers compression opens without it, and its messages are scrubbed", async () => {
  const tunnelled = await openWebSocket("other.test");
  tunnelled.peer.close(1000);
  assert.match(await succeeds(tunnelled.running), /opened with \[permessage-deflate/);

  const { running, peer } = await openWebSocket();
  assert.equal(site.last.headers.authorization, `Bearer ${API_KEY}`);
  peer.send(`in two frames: ${API_KEY.slice(0, 20)}`, { fin: false });
  peer.send(API_KEY.slice(20), { fin: true });
  await running.prints("in two frames");
  const bytes = randomBytes(200_000);
  peer.send(bytes);
  assert.deepEqual((await once(peer, "message"))[0], bytes);
  peer.close(1000);
  assert.equal(await succeeds(running), "opened with []\nin two frames: [REDACTED]\nclosed with 1000\n");
});

test("without a jail, a client that waits for the 407 logs in on the same connection", async () => {
  const curl = `${CURL} --proxy-anyauth --verbose -w 'connections: %{num_connects}' ${API}/page 2>&1`;
  assert.match(await keys.inside(curl, ["--no-jail"]), /< HTTP\/1\.1 407.*Bearer \[REDACTED\].*connections: 1$/s);
  // git does so by default.
  await owner.outside(`git clone --quiet --bare . ${repositories}/acme/web.git`);
  assert.match(await keys.inside("git ls-remote https://git.test/acme/web.git", ["--no-jail"]), /\tHEAD$/m);
});

test("a placeholder within Basic is swapped, as the password or as the user", async () => {
  const mail = await keys.grant("MAIL_KEY", ["--url", "https://api.test/mail", "--basic", "api"]);
  const pay = await keys.grant("PAY_KEY", ["--url", "https://api.test/pay", "--basic", "{}"]);
  for (const [path, login, sent] of [["mail", "api:$MAIL_KEY", `api:${mail}`], ["pay", "$PAY_KEY:", `${pay}:`]] as const) {
    const echo = await keys.json<Echo>(`curl -sS --user "${login}" https://api.test/${path}`);
    assert.equal(site.last.headers.authorization, `Basic ${btoa(sent)}`);
    assert.match(echo.headers.authorization ?? "", /\[REDACTED\]/);
  }
});

test("gRPC is refused clearly on a granted host, and works on another", async () => {
  const server = createSecureServer(certificate).on("stream", (stream) => {
    stream.respond({ "content-type": "application/grpc" }, { waitForTrailers: true });
    stream.pipe(stream).on("wantTrailers", () => {
      stream.sendTrailers({ "grpc-status": "0" });
    });
  });
  company.routes.set("rpc.test:443", await listen(server));
  const call = `sdk-python ${PROGRAMS}/with_grpc.py`;
  assert.equal(await keys.inside(`${call} rpc.test`), "hello\n");

  const { stdout, stderr } = await keys.start(`${call} api.test`).ended();
  assert.match(stderr, /^sovr: .*(gRPC|HTTP\/2).*api\.test|^sovr: .*api\.test.*(gRPC|HTTP\/2)/ms);
  assert.match(stdout, /^(UNAVAILABLE|UNIMPLEMENTED) .*sovr/s);
});

// Last, since it ends the holder.
test("a freeze cuts an open stream and an open WebSocket", async () => {
  const { running: socket, peer } = await openWebSocket();
  const curl = keys.start(`${CURL} --no-buffer ${API}/endless; echo "curl ended with $?"; ${CURL} ${API}/after`);
  const stream = await site.events("/v1/endless");
  stream.write("data: before\n\n");
  await curl.prints("before");
  const closed = [once(stream, "close"), once(peer, "close")];

  await keys.sovr(["freeze", AGENT]);
  await socket.prints("closed with");
  await curl.prints("curl ended");
  // A cut must not pass for the stream's end.
  assert.match((await curl.ended()).stdout, /curl ended with [1-9]/);
  assert.doesNotMatch((await socket.ended()).stdout, /closed with 1000/);
  await Promise.all(closed);
  assert.equal(site.last.url, "/v1/endless");
});
