// Folders, ports and child processes. Each is released, newest first, when its test file ends.
import { spawn, type ChildProcess } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm } from "node:fs/promises";
import { createServer, type RequestListener } from "node:http";
import type { AddressInfo, Server, Socket } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { after } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

export type Env = Record<string, string>;

export interface Finished {
  status: number | null;
  stdout: string;
  stderr: string;
}

interface DaemonOptions {
  ready: () => Promise<unknown>;
  env?: Env;
  input?: string;
  /** Collects what it prints. */
  output?: string[];
  /** What stops it, if not SIGTERM. */
  signal?: NodeJS.Signals;
  /** Is told its process id. */
  started?: (pid: number) => void;
}

const releases: (() => Promise<unknown>)[] = [];

after(releaseAll);

export async function releaseAll(): Promise<void> {
  for (const release of releases.splice(0).reverse()) await release();
}

export function atEnd(release: () => Promise<unknown>): void {
  releases.push(release);
}

export async function tempDir(name: string): Promise<string> {
  const dir = await mkdtemp(join(tmpdir(), `sovr-${name}-`));
  atEnd(() => rm(dir, { recursive: true, force: true }));
  return dir;
}

/** An HTTP server on a free loopback port. Returns its URL. */
export async function serve(handler: RequestListener): Promise<string> {
  return `http://127.0.0.1:${await listen(createServer(handler))}`;
}

/** Puts any server on a free loopback port. Returns the port. */
export async function listen(server: Server): Promise<number> {
  const open = new Set<Socket>();
  server.on("connection", (socket) => open.add(socket.on("close", () => open.delete(socket))));
  await once(server.listen(0, "127.0.0.1"), "listening");
  atEnd(() => {
    for (const socket of open) socket.destroy();
    return new Promise((closed) => server.close(closed));
  });
  return (server.address() as AddressInfo).port;
}

/** For programs that cannot be told to pick their own port. */
export async function freePort(): Promise<number> {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address() as AddressInfo;
  await once(server.close(), "close");
  return port;
}

/** Runs a program to its end, with only `env` and PATH in its environment. */
export async function run(program: string, args: string[], env: Env, input = ""): Promise<Finished> {
  const child = start(program, args, env, input);
  const [stdout, stderr] = await Promise.all([text(child.stdout), text(child.stderr), once(child, "close")]);
  return { status: child.exitCode, stdout, stderr };
}

/** Starts a server and returns, once `ready` stops throwing, a function that stops it. */
export async function daemon(program: string, args: string[], options: DaemonOptions): Promise<() => Promise<void>> {
  const child = start(program, args, options.env ?? {}, options.input ?? "");
  const output = options.output ?? [];
  for (const stream of [child.stdout, child.stderr]) stream.on("data", (chunk) => output.push(String(chunk)));
  await once(child, "spawn");
  options.started?.(child.pid ?? 0);
  atEnd(() => stop(child, options.signal));
  try {
    await eventually(options.ready);
  } catch (cause) {
    throw new Error(`${program} did not become ready:\n${output.join("")}`, { cause });
  }
  return () => stop(child, options.signal);
}

/** Repeats `attempt` until it stops throwing, for up to a minute. */
export async function eventually<T>(attempt: () => Promise<T>): Promise<T> {
  const deadline = performance.now() + 60_000;
  for (;;) {
    try {
      return await attempt();
    } catch (error) {
      if (performance.now() > deadline) throw error;
      await sleep(100);
    }
  }
}

function start(program: string, args: string[], env: Env, input: string) {
  const child = spawn(program, args, { env: { PATH: process.env.PATH, ...env } });
  // A program may exit without reading its input.
  child.stdin.on("error", () => undefined).end(input);
  return child;
}

async function stop(child: ChildProcess, signal?: NodeJS.Signals): Promise<void> {
  if (child.exitCode !== null || child.signalCode !== null) return;
  child.kill(signal);
  await once(child, "exit");
}
