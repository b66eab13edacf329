// One `sovr serve`, and a client for its REST routes.
import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { programPath, type Home } from "./home.ts";
import { daemon, freePort } from "./system.ts";

export interface Reply<T> {
  status: number;
  body: T & { code?: string; retryable?: boolean };
}

export class Replica {
  /** All that it has printed or answered. */
  readonly said: string[] = [];
  readonly #origin: string;
  #pid = 0;
  #kill = () => Promise.resolve();

  private constructor(origin: string) {
    this.#origin = origin;
  }

  static async start(home: Home, flags: string[] = []): Promise<Replica> {
    const address = `127.0.0.1:${await freePort()}`;
    const replica = new Replica(`http://${address}`);
    replica.#kill = await daemon(programPath("sovr"), ["serve", "--listen", address, ...flags], {
      env: home.env,
      output: replica.said,
      signal: "SIGKILL",
      started: (pid) => (replica.#pid = pid),
      ready: () => replica.send("/healthz"),
    });
    return replica;
  }

  kill(): Promise<void> {
    return this.#kill();
  }

  /** The processor time that it has used, in hundredths of a second. */
  async ticks(): Promise<number> {
    const [user, system] = (await readFile(`/proc/${this.#pid}/stat`, "utf8")).split(" ").slice(13);
    return Number(user) + Number(system);
  }

  /** A POST if there is a body, and otherwise a GET. */
  async send<T>(path: string, key?: string, body?: object, more: Record<string, string> = {}): Promise<Reply<T>> {
    const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }), ...more };
    const response = await fetch(this.#origin + path, { headers, ...(body && { method: "POST", body: JSON.stringify(body) }) });
    const text = await response.text();
    this.said.push(text);
    return { status: response.status, body: JSON.parse(text) as Reply<T>["body"] };
  }

  /** Starts a POST, and gives a function that hangs up on it. */
  begin(path: string, key: string, body: object): () => void {
    const headers = { "Content-Type": "application/json", Authorization: `Bearer ${key}` };
    const controller = new AbortController();
    fetch(this.#origin + path, { method: "POST", headers, body: JSON.stringify(body), signal: controller.signal }).catch(() => undefined);
    return () => {
      controller.abort();
    };
  }

  async delete(path: string, key: string, expected = 204): Promise<void> {
    const { status } = await fetch(this.#origin + path, { method: "DELETE", headers: { Authorization: `Bearer ${key}` } });
    assert.equal(status, expected);
  }

  async ok<T>(path: string, key?: string, body?: object, more?: Record<string, string>): Promise<T> {
    const reply = await this.send<T>(path, key, body, more);
    assert.ok(reply.status < 300, `${path}: ${JSON.stringify(reply)}`);
    return reply.body;
  }
}
