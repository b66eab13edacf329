// The broker against a client that has only fetch and WebCrypto, and the bridge against the official MCP clients.
import assert from "node:assert/strict";
import { subtle, type webcrypto } from "node:crypto";
import { test } from "node:test";
import { Client as ClientV2 } from "@modelcontextprotocol/client";
import { StdioClientTransport as TransportV2 } from "@modelcontextprotocol/client/stdio";
import { Client as ClientV1 } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport as TransportV1 } from "@modelcontextprotocol/sdk/client/stdio.js";
import { Home, programPath } from "../support/home.ts";
import { startServer } from "../support/mcp-http.ts";
import { Agent } from "../support/mcp.ts";
import { atEnd } from "../support/system.ts";

interface Challenge {
  challengeId: string;
  challenge: string;
}

interface Enrolled {
  agentId: string;
  keys: webcrypto.CryptoKeyPair;
}

const INFO = { name: "sovr-interop", version: "1" };
const PROFILE = { name: "sovr_identity_profile", arguments: {} };
const MODERN = "2026-07-28";
const VALUE = "an interop secret";

const home = await Home.create({ SOVR_PASSPHRASE: "an interop passphrase", SOVR_BTC_NETWORK: "sandbox" });
const owner = async <T>(...args: string[]) => JSON.parse(await home.run("sovr", ["--json", ...args])) as T;
const { address } = await owner<{ address: string }>("init", "--custody", "env");
const { id: itemId } = JSON.parse(await home.run("sovr", ["--json", "secret", "add", "token"], VALUE)) as { id: string };
const { origin } = await startServer(home);

async function post<T>(path: string, body: object, token?: string): Promise<T> {
  const headers = { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) };
  const response = await fetch(`${origin}/v1/${path}`, { method: "POST", headers, body: JSON.stringify(body) });
  const reply = (await response.json()) as T & { code: string };
  if (!response.ok) throw new Error(`${response.status} ${reply.code}`);
  return reply;
}

async function enrol(name: string): Promise<Enrolled> {
  const add = ["agent", "add", name, "--bootstrap", "--scopes", "identity,secrets", "--identity", address];
  const { agentId, bootstrapToken } = await owner<{ agentId: string; bootstrapToken: string }>(...add);
  const keys = (await subtle.generateKey("Ed25519", true, ["sign", "verify"])) as webcrypto.CryptoKeyPair;
  const request = { bootstrapToken, publicKey: JSON.stringify(await subtle.exportKey("jwk", keys.publicKey)) };
  assert.equal((await post<{ agent: { id: string } }>("agents/enroll", request)).agent.id, agentId);
  await assert.rejects(post("agents/enroll", request), /403 INVALID_BOOTSTRAP_TOKEN/);
  return { agentId, keys };
}

function challengeFor({ agentId }: Enrolled): Promise<Challenge> {
  return post(`agents/${agentId}/sessions/challenge`, {});
}

async function exchange({ agentId, keys }: Enrolled, { challengeId, challenge }: Challenge): Promise<string> {
  const signature = Buffer.from(await subtle.sign("Ed25519", keys.privateKey, Buffer.from(challenge)));
  const proof = { challengeId, challenge, signature: signature.toString("base64url") };
  return (await post<{ session: { token: string } }>(`agents/${agentId}/sessions/exchange`, proof)).session.token;
}

/** Another user's account, which holds the key as WebCrypto exports it. */
async function accountOf({ agentId, keys }: Enrolled): Promise<Home> {
  const key = JSON.stringify(await subtle.exportKey("jwk", keys.privateKey));
  return Home.create({ ABADGE_API_URL: origin, ABADGE_AGENT_ID: agentId, ABADGE_PRIVATE_KEY: key });
}

test("a WebCrypto client enrols, authenticates, reads what it is granted, and is revoked", async () => {
  const agent = await enrol("reader");
  const token = await exchange(agent, await challengeFor(agent));
  assert.match(token, /^abs_[\w-]{43}$/);
  const read = () => post<{ payload: { fields: object } }>(`access/${itemId}/read`, {}, token);
  await assert.rejects(read(), /403 PERMISSION_DENIED/);
  await owner("secret", "grant", "token", "--to", agent.agentId, "--read");
  assert.deepEqual((await read()).payload.fields, { value: VALUE });
  await owner("agent", "rm", agent.agentId);
  await assert.rejects(read(), /401 UNAUTHORIZED/);
});

test("a challenge is good once, for its own agent and key", async () => {
  const [agent, other] = [await enrol("first"), await enrol("second")];
  const challenge = await challengeFor(agent);
  await assert.rejects(exchange(other, challenge), /403 AGENT_CHALLENGE_NOT_FOUND/);
  await assert.rejects(exchange({ ...agent, keys: other.keys }, challenge), /403 PERMISSION_DENIED/);
  await exchange(agent, challenge);
  await assert.rejects(exchange(agent, challenge), /403 AGENT_CHALLENGE_NOT_FOUND/);
});

test("sovr-mcp authenticates with a key that WebCrypto made", async () => {
  const enrolled = await enrol("server");
  await owner("secret", "grant", "token", "--to", enrolled.agentId, "--any-command");
  const agent = await Agent.connect(await accountOf(enrolled));
  const { items } = await agent.call<{ items: { id: string }[] }>("list_items");
  assert.equal(items[0]?.id, itemId);
});

test("both official clients reach the broker's identity through the bridge, on every revision", async () => {
  const { env } = await accountOf(await enrol("bridge"));
  const bridge = { command: programPath("sovr"), args: ["mcp", "--connect", origin], env };
  const assertProfile = (result: Record<string, unknown>) => {
    assert.equal((result.structuredContent as { address: string }).address, address);
  };

  const first = new ClientV1(INFO);
  atEnd(() => first.close());
  await first.connect(new TransportV1(bridge));
  assertProfile(await first.callTool(PROFILE));

  for (const revision of ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", MODERN]) {
    const negotiation =
      revision === MODERN ? { versionNegotiation: { mode: { pin: revision } } } : { supportedProtocolVersions: [revision] };
    const client = new ClientV2(INFO, negotiation);
    atEnd(() => client.close());
    await client.connect(new TransportV2(bridge));
    assert.equal(client.getNegotiatedProtocolVersion(), revision);
    assertProfile(await client.callTool(PROFILE));
  }
});
