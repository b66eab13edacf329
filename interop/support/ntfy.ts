// A real ntfy server on loopback.
import assert from "node:assert/strict";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { daemon, eventually, freePort, run, tempDir, type Env } from "./system.ts";

/** ntfy takes the test for a visitor of its own, whose reading is not rate limited. */
const READER = "127.0.0.2";

export interface Notice {
  title: string;
  message: string;
  priority: number;
  click: string;
}

export class Ntfy {
  readonly host: string;
  readonly #env: Env;

  private constructor(host: string, env: Env) {
    this.host = host;
    this.#env = env;
  }

  /** It does not run yet. `settings` are ntfy's own variables. */
  static async prepare(settings: Env = {}): Promise<Ntfy> {
    const [dir, host] = [await tempDir("ntfy"), `127.0.0.1:${await freePort()}`];
    const config = join(dir, "server.yml");
    const limits = { "behind-proxy": true, "visitor-request-limit-exempt-hosts": READER };
    await writeFile(config, JSON.stringify({ "listen-http": host, "auth-file": join(dir, "users.db"), ...limits }));
    return new Ntfy(host, { HOME: dir, NTFY_CONFIG_FILE: config, ...settings });
  }

  async start(): Promise<this> {
    await daemon("ntfy", ["serve"], { env: this.#env, ready: () => fetch(`http://${this.host}/v1/health`) });
    return this;
  }

  /** Runs one of ntfy's commands for users, tokens and access. */
  async admin(args: string[], env: Env = {}): Promise<string> {
    const { status, stdout, stderr } = await run("ntfy", args, { ...this.#env, ...env });
    assert.equal(status, 0, stderr);
    return stdout + stderr;
  }

  /** Waits until the topic has this many notices. */
  read(topic: string, count: number): Promise<Notice[]> {
    return eventually(async () => {
      const response = await fetch(`http://${this.host}/${topic}/json?poll=1`, { headers: { "x-forwarded-for": READER } });
      const lines = (await response.text()).split("\n").filter(Boolean);
      assert.equal(response.status, 200);
      assert.equal(lines.length, count);
      return lines.map((line) => JSON.parse(line) as Notice);
    });
  }
}
