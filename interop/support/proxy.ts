// An owner whose keys are granted for servers of our own, and who reaches those through a company's proxy.
import { Owner, PASSPHRASE } from "./jail.ts";
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { readFile, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { issue, newAuthority } from "./authority.ts";
import type { Client } from "./clients.ts";
import { CompanyProxy } from "./company.ts";
import { Site } from "./site.ts";
import { eventually, tempDir, type Finished } from "./system.ts";

export const PLACEHOLDER = /^sovr-placeholder-[0-9a-f]{32}$/;
/** Programs that know nothing of sovr. */
export const PROGRAMS = join(import.meta.dirname, "programs");
/** What shows them to a jail, with their packages. */
export const SHOW_PROGRAMS = ["--allow-read", dirname(import.meta.dirname)];

const HOSTS = ["api", "aws", "git", "login", "model", "other", "rpc"].map((name) => `${name}.test`);
/** Ends a run that hangs, so that the other tests still report. */
const LIMIT_MS = 120_000;

const authority = await newAuthority();
export const certificate = await issue(authority, [...HOSTS, "localhost", "127.0.0.1"]);
export const site = await Site.start(certificate);
export const company = await CompanyProxy.start();
for (const host of HOSTS) company.routes.set(`${host}:443`, site.port).set(`${host}:80`, site.plainPort);

await eventually(() => fetch("http://neighbour.test:8080"));
const folder = await tempDir("owner");
const [roots, passphrase] = [join(folder, "roots.pem"), join(await tempDir("passphrase"), "passphrase")];
await writeFile(roots, authority.cert + (await readFile(join(tmpdir(), "neighbour/cert.pem"), "utf8")));
await writeFile(passphrase, PASSPHRASE, { mode: 0o600 });

const values = [company.password];

/** A value that no program under `sovr run` may hold. */
export function newKey(): string {
  const key = `sk-${randomBytes(20).toString("hex")}`;
  values.push(key);
  return key;
}

export function assertHasNoKey(text: string): void {
  const decoded = text.replace(/[\w+/-]{24,}/g, (word) => Buffer.from(word, "base64").toString("latin1"));
  for (const value of values) assert.ok(!text.includes(value) && !decoded.includes(value), `${value} is in:\n${text}`);
}

/** A command under `sovr run`. */
export interface Running {
  /** Waits until it has printed this. */
  prints(text: string): Promise<void>;
  type(line: string): void;
  /** Fails if its environment or its output held a key. */
  ended(): Promise<Finished>;
}

export class KeyOwner {
  readonly owner: Owner;
  #runs = 0;

  private constructor(owner: Owner) {
    this.owner = owner;
  }

  static async create(client: Client): Promise<KeyOwner> {
    const proxies = { HTTPS_PROXY: company.url, HTTP_PROXY: company.url, NO_PROXY: "127.0.0.1,neighbour.test" };
    return new KeyOwner(await Owner.create(client, { SSL_CERT_FILE: roots, ...proxies }));
  }

  /** Runs one of the owner's commands, which must succeed. */
  sovr(args: string[], input?: string): Promise<string> {
    return this.owner.user.home.run("sovr", ["--owner-passphrase-file", passphrase, ...args], input);
  }

  /** Stores a new key, makes each grant, and gives the value. */
  async grant(label: string, ...grants: string[][]): Promise<string> {
    const key = newKey();
    await this.sovr(["secret", "add", label], key);
    for (const terms of grants) await this.sovr(["secret", "grant", label, ...terms]);
    return key;
  }

  start(command: string, flags: string[] = []): Running {
    const { project, env } = this.owner.user;
    const environment = join(project, `environment-${++this.#runs}`);
    const script = `set -o pipefail; export AWS_EC2_METADATA_DISABLED=true; env >${environment}; ${command}`;
    const args = ["run", ...(flags.includes("--no-jail") ? [] : SHOW_PROGRAMS), ...flags, "--", "bash", "-c", script];
    const child = spawn("sovr", args, { cwd: project, env: { PATH: process.env.PATH, ...env }, timeout: LIMIT_MS });
    let [stdout, stderr] = ["", ""];
    child.stdout.setEncoding("utf8").on("data", (text: string) => (stdout += text));
    child.stderr.setEncoding("utf8").on("data", (text: string) => (stderr += text));
    child.stdin.on("error", () => undefined);
    const closed = once(child, "close");
    return {
      async prints(text) {
        while (!stdout.includes(text)) {
          const isOver = await Promise.race([once(child.stdout, "data").then(() => false), closed.then(() => true)]);
          assert.ok(!isOver || stdout.includes(text), `${command} ended without printing ${text}:\n${stdout}${stderr}`);
        }
      },
      type: (line) => child.stdin.write(`${line}\n`),
      async ended() {
        child.stdin.end();
        await closed;
        assertHasNoKey(stdout + stderr + (await readFile(environment, "utf8").catch(() => assert.fail(`it never started: ${stderr}`))));
        return { status: child.exitCode, stdout, stderr };
      },
    };
  }

  /** Runs a command that must succeed, and gives what it printed. */
  inside(command: string, flags: string[] = []): Promise<string> {
    return succeeds(this.start(command, flags));
  }

  /** The same for a command that prints JSON. */
  async json<T>(command: string, flags: string[] = []): Promise<T> {
    return JSON.parse(await this.inside(command, flags)) as T;
  }
}

export async function succeeds(running: Running): Promise<string> {
  const { status, stdout, stderr } = await running.ended();
  assert.equal(status, 0, stdout + stderr);
  return stdout;
}
