// A running `sovr console`.
import assert from "node:assert/strict";
import { programPath, type Home } from "./home.ts";
import { daemon } from "./system.ts";

/** Gives its link. */
export async function startConsole(home: Home): Promise<string> {
  const output: string[] = [];
  const link = () => /http:\S+/.exec(output.join(""))?.[0] ?? assert.fail("no link yet");
  await daemon(programPath("sovr"), ["console", "--listen", "127.0.0.1:0"], { env: home.env, output, ready: () => fetch(link()) });
  return link();
}
