// `sovr serve`, and the programs that talk MCP to it: the Python client and the conformance suite.
import assert from "node:assert/strict";
import { join } from "node:path";
import { programPath, type Home } from "./home.ts";
import { daemon, freePort, run, type Finished } from "./system.ts";

/** Returns the URL of its MCP endpoint. */
export async function startServer(home: Home): Promise<URL> {
  const address = `127.0.0.1:${await freePort()}`;
  const ready = () => fetch(`http://${address}/healthz`);
  await daemon(programPath("sovr"), ["serve", "--listen", address], { env: home.env, ready });
  return new URL(`http://${address}/mcp`);
}

/** Calls one tool, and returns its structured content. */
export async function callFromPython(url: URL, key: string, tool: string): Promise<unknown> {
  const script = join(import.meta.dirname, "mcp_http.py");
  const { status, stdout, stderr } = await run("mcp-python", [script, url.href, tool], {}, key);
  assert.equal(status, 0, stderr);
  return JSON.parse(stdout);
}

export function conformance(url: URL, revision: string, scenario: string, more: string[] = []): Promise<Finished> {
  const program = join(import.meta.dirname, "../node_modules/.bin/conformance");
  return run(program, ["server", "--url", url.href, "--scenario", scenario, "--spec-version", revision, ...more], {});
}
