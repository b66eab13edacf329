// `sovr serve` against the official MCP clients and the protocol's conformance suite.
import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { Client as ClientV2, StreamableHTTPClientTransport as TransportV2 } from "@modelcontextprotocol/client";
import { Client as ClientV1 } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport as TransportV1 } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { Home } from "../support/home.ts";
import { callFromPython, conformance, startServer } from "../support/mcp-http.ts";

const INFO = { name: "sovr-interop", version: "1" };
const PROFILE = { name: "sovr_identity_profile", arguments: {} };
const MODERN = "2026-07-28";

const SCENARIOS = {
  "2025-11-25": ["server-initialize", "ping", "tools-list", "resources-list", "dns-rebinding-protection"],
  [MODERN]: [
    "tools-list",
    "resources-list",
    "dns-rebinding-protection",
    "http-header-validation",
    "sep-2164-resource-not-found",
    "server-sse-multiple-streams",
    "input-required-result-unsupported-methods",
    "server-stateless",
    "caching",
  ],
};

const home = await Home.create({ SOVR_PASSPHRASE: "an interop passphrase", SOVR_BTC_NETWORK: "sandbox" });
const owner = async <T>(...args: string[]) => JSON.parse(await home.run("sovr", ["--json", ...args])) as T;
const { address } = await owner<{ address: string }>("init", "--custody", "env");
const { key } = await owner<{ key: string }>("key", "add", "agent", "--scopes", "identity,write");
const url = await startServer(home);
// The conformance suite sends no key.
const keyless = await startServer(await Home.create({ SOVR_BTC_NETWORK: "sandbox" }));
const requestInit = { headers: { Authorization: `Bearer ${key}` } };

function assertProfile(profile: unknown): void {
  assert.equal((profile as { address: string }).address, address);
}

test("the first TypeScript client acts as its key's identity", async () => {
  const client = new ClientV1(INFO);
  await client.connect(new TransportV1(url, { requestInit }));
  assert.ok((await client.listTools()).tools.some(({ name }) => name === "arkivector_upsert"));
  assertProfile((await client.callTool(PROFILE)).structuredContent);
  await client.close();
});

for (const revision of ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", MODERN]) {
  test(`the second TypeScript client speaks ${revision}`, async () => {
    const negotiation =
      revision === MODERN ? { versionNegotiation: { mode: { pin: revision } } } : { supportedProtocolVersions: [revision] };
    const client = new ClientV2(INFO, negotiation);
    await client.connect(new TransportV2(url, { requestInit }));
    assert.equal(client.getNegotiatedProtocolVersion(), revision);
    assertProfile((await client.callTool(PROFILE)).structuredContent);
    assert.equal((await client.callTool({ name: "sovr_wallet_addresses", arguments: {} })).isError, true);
    await client.close();
  });
}

test("the Python client acts as its key's identity", async () => {
  assertProfile(await callFromPython(url, key, PROFILE.name));
});

const expected = ["--expected-failures", join(import.meta.dirname, "../support/conformance-expected.yaml")];
for (const [revision, scenarios] of Object.entries(SCENARIOS)) {
  for (const scenario of scenarios) {
    test(`conformance ${revision}: ${scenario}`, async () => {
      const { status, stdout, stderr } = await conformance(keyless, revision, scenario, expected);
      assert.equal(status, 0, stdout + stderr);
      assert.match(stdout, /Passed: [1-9]/);
    });
  }
}
