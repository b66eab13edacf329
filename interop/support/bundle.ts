// The MCP bundle, built by the release script and installed as Claude Desktop installs one.
import assert from "node:assert/strict";
import { chmod, readdir, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { programPath } from "./home.ts";
import { run, tempDir, type Env } from "./system.ts";

export interface Launch {
  command: string;
  args: string[];
}

/** Its programs are scripts that start the real ones, since packing a debug build takes a minute. */
export async function buildBundle(): Promise<string> {
  const folder = await tempDir("release");
  for (const name of ["sovr", "sovr-mcp", "sovr-mcp-approve"] as const) {
    await writeFile(join(folder, name), `#!/bin/sh\nexec '${programPath(name)}' "$@"\n`, { mode: 0o700 });
  }
  const release = join(import.meta.dirname, "../../packaging/release");
  const { status, stdout, stderr } = await run(release, [folder], { ...(process.env as Env), SOVR_BIN: folder });
  assert.equal(status, 0, stderr);
  return stdout.trim().split("\n").at(-1) ?? "";
}

/** Unpacks every file with mode 0600, and gives what the manifest says to start. */
export async function installBundle(bundle: string, identity: string): Promise<Launch> {
  const folder = await tempDir("Claude Extensions");
  assert.equal((await run("unzip", ["-q", bundle, "-d", folder], {})).status, 0);
  for (const entry of await readdir(folder, { recursive: true, withFileTypes: true })) {
    if (entry.isFile()) await chmod(join(entry.parentPath, entry.name), 0o600);
  }
  const manifest = JSON.parse(await readFile(join(folder, "manifest.json"), "utf8")) as { server: { mcp_config: Launch } };
  const filled = (text: string) => text.replaceAll("${__dirname}", folder).replaceAll("${user_config.identity}", identity);
  const { command, args } = manifest.server.mcp_config;
  return { command: filled(command), args: args.map(filled) };
}
