// Nostr relays on loopback, each with its store in a folder of its own.
import assert from "node:assert/strict";
import { once } from "node:events";
import { readFile, writeFile } from "node:fs/promises";
import { connect, createServer as createTcpServer, type AddressInfo } from "node:net";
import { join } from "node:path";
import { pipeline } from "node:stream";
import { createServer } from "node:tls";
import { programPath } from "./home.ts";
import { daemon, freePort, run, tempDir } from "./system.ts";

export type Software = "nostr-relay" | "rust-nostr" | "sovr relay";

/** The third-party relays answer a request with at most this many events. */
export const PAGE_LIMIT = 100;

/** What a relay's operator may turn on. */
export interface Options {
  /** Its own rate limit: rust-nostr refills it evenly, and nostr-relay counts a sliding minute. */
  eventsPerMinute?: number;
  /** nostr-relay only: anyone may write, and reading takes a role that no key has. */
  unreadable?: boolean;
}

// It wants a login for both reading and writing, so that a real relay judges ours.
// With a rate limit it wants none, since it is then reached under another URL.
const RUST_NOSTR = `
import asyncio, sys
from nostr_sdk import *
from nostr_sdk.nostr_sdk import uniffi_set_event_loop

async def main(port, folder, rate):
    uniffi_set_event_loop(asyncio.get_running_loop())
    builder = (
        LocalRelayBuilder().addr("127.0.0.1").port(int(port))
        .database(await NostrLmdb.open(folder))
        .max_filter_limit(${PAGE_LIMIT})
        .rate_limit(RateLimit(max_reqs=20, notes_per_minute=int(rate or 100_000)))
    )
    if not rate:
        builder = builder.nip42(LocalRelayBuilderNip42(mode=LocalRelayBuilderNip42Mode.BOTH))
    relay = builder.build()
    await relay.run()
    await asyncio.Event().wait()

asyncio.run(main(*sys.argv[1:]))
`;

export class NostrRelay {
  readonly url: string;
  readonly dir: string;
  readonly #port: number;
  readonly #command: [string, string[]];
  #stop?: () => Promise<void>;

  private constructor(port: number, dir: string, command: [string, string[]]) {
    this.url = `ws://127.0.0.1:${port}`;
    this.dir = dir;
    this.#port = port;
    this.#command = command;
  }

  static async start(software: Software, options: Options = {}): Promise<NostrRelay> {
    const [port, dir] = [await freePort(), await tempDir("nostr")];
    const relay = new NostrRelay(port, dir, await command(software, port, dir, options));
    await relay.resume();
    return relay;
  }

  /** Puts TLS in front of the relay. Returns its `wss` URL, and the file of its self-signed certificate. */
  async behindTls(): Promise<{ url: string; certificate: string }> {
    const [key, certificate] = [join(this.dir, "key.pem"), join(this.dir, "certificate.pem")];
    const request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost".split(" ");
    const extensions = ["subjectAltName=DNS:localhost", "basicConstraints=CA:FALSE"].flatMap((x) => ["-addext", x]);
    const made = await run("openssl", [...request, ...extensions, "-keyout", key, "-out", certificate], {});
    assert.equal(made.status, 0, made.stderr);
    const server = createServer({ key: await readFile(key), cert: await readFile(certificate) }, (client) => {
      pipeline(client, connect(this.#port, "127.0.0.1"), client, () => undefined);
    });
    await once(server.listen(0, "127.0.0.1").unref(), "listening");
    return { url: `wss://localhost:${(server.address() as AddressInfo).port}`, certificate };
  }

  /** Gives another URL for the relay, and a count of the refusals for rate that have come through it. */
  async watched(): Promise<{ url: string; refusals: () => number }> {
    let said = "";
    const server = createTcpServer((client) => {
      const relay = connect(this.#port, "127.0.0.1").on("data", (bytes: Buffer) => (said += bytes.toString("latin1")));
      pipeline(client, relay, client, () => undefined);
    });
    await once(server.listen(0, "127.0.0.1").unref(), "listening");
    const url = `ws://127.0.0.1:${(server.address() as AddressInfo).port}`;
    return { url, refusals: () => said.split("rate-limited").length - 1 };
  }

  async stop(): Promise<void> {
    await this.#stop?.();
  }

  async resume(): Promise<void> {
    const ready = async () => {
      const socket = connect(this.#port, "127.0.0.1");
      await once(socket, "connect");
      socket.destroy();
    };
    this.#stop = await daemon(...this.#command, { env: { HOME: this.dir }, ready });
  }
}

async function command(software: Software, port: number, dir: string, options: Options): Promise<[string, string[]]> {
  const { eventsPerMinute, unreadable = false } = options;
  switch (software) {
    case "sovr relay":
      return [programPath("sovr"), ["relay", "--listen", `127.0.0.1:${port}`, "--data", join(dir, "events.db")]];
    case "rust-nostr":
      return ["nostr-sdk-python", ["-c", RUST_NOSTR, String(port), dir, String(eventsPerMinute ?? "")]];
    case "nostr-relay": {
      const checks = ["is_not_too_large", "is_signed", "is_recent"];
      const config = {
        storage: {
          "sqlalchemy.url": `sqlite+aiosqlite:///${join(dir, "events.db")}`,
          validators: checks.map((name) => `nostr_relay.validators.${name}`),
        },
        verification: { nip05_verification: "disabled" },
        gunicorn: { bind: `127.0.0.1:${port}`, workers: 1, graceful_timeout: 1 },
        authentication: {
          enabled: unreadable,
          relay_urls: [`ws://127.0.0.1:${port}`],
          actions: { save: "a", query: "r" },
        },
        rate_limits: eventsPerMinute ? { ip: { EVENT: `${eventsPerMinute}/minute` } } : {},
        max_limit: PAGE_LIMIT,
        max_event_size: 65536,
      };
      await writeFile(join(dir, "relay.yaml"), JSON.stringify(config));
      return ["nostr-relay", ["-c", join(dir, "relay.yaml"), "serve"]];
    }
  }
}
