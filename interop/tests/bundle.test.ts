// The MCP bundle, started as its manifest says.
import assert from "node:assert/strict";
import { test } from "node:test";
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { buildBundle, installBundle } from "../support/bundle.ts";
import { Home } from "../support/home.ts";
import { atEnd } from "../support/system.ts";

test("the bundle starts although its files have lost their run bit", async () => {
  const [home, name] = [await Home.create({ SOVR_PASSPHRASE: "an interop passphrase" }), "Ann's $HOME helper"];
  for (const each of ["other", name]) await home.run("sovr", ["init", "--name", each]);
  const launch = await installBundle(await buildBundle(), name);

  const client = new Client({ name: "sovr-interop", version: "1" });
  atEnd(() => client.close());
  await client.connect(new StdioClientTransport({ ...launch, env: home.env }));
  const { structuredContent } = await client.callTool({ name: "sovr_identity_status", arguments: {} });
  assert.partialDeepStrictEqual(structuredContent, { name, unlocked: true });
});
