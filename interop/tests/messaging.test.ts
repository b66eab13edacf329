// Two agents in separate homes, with nothing in common but a Nostr relay.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { readdir, readFile } from "node:fs/promises";
import { join } from "node:path";
import { describe, test } from "node:test";
import { Home } from "../support/home.ts";
import { Agent, MODERN, SDK, type Flavour } from "../support/mcp.ts";
import { NostrRelay, PAGE_LIMIT, type Software } from "../support/nostr-relays.ts";
import { eventually, type Env } from "../support/system.ts";

interface Card {
  address: string;
  pubkey: string;
  card: string;
}

interface Message {
  peer: string;
  direction: string;
  text: string;
  state: string;
}

interface Finding {
  check: string;
  level: string;
  message: string;
}

interface Party extends Card {
  home: Home;
  agent: Agent;
}

const SOFTWARE: Software[] = ["nostr-relay", "rust-nostr", "sovr relay"];
/** In every text, and so in no file. */
const PLANTED = `planted-${randomUUID()}`;

for (const software of SOFTWARE) {
  describe(software, () => {
    test("agents converse, with a full-size message, receipts, and no text on any disk", async () => {
      const relay = await NostrRelay.start(software);
      const [alice, bob] = await acquainted(relay.url, relay.url);
      // Escaped as JSON, these would take several times their size.
      const largest = PLANTED.padEnd(16 * 1024, '"\\\u0001\n');
      for (const text of [`${PLANTED} héllo 👋`, largest]) {
        await converse(alice, bob, text);
        await converse(bob, alice, text);
      }
      await allDelivered(alice, bob, 2);
      await allDelivered(bob, alice, 2);

      assert.ok((await contents(relay.dir)).includes(bob.pubkey), "the relay's store is searchable");
      for (const dir of [relay.dir, alice.home.dir, bob.home.dir]) {
        assert.ok(!(await contents(dir)).includes(PLANTED), dir);
      }
    });

    test("a backlog of three pages arrives in order while its sender is away", async () => {
      const relay = await NostrRelay.start(software);
      const [alice, bob] = await acquainted(relay.url, relay.url);
      await bob.agent.close();
      const texts = Array.from({ length: 3 * PAGE_LIMIT }, (_, n) => `${PLANTED} ${n}`);
      for (const text of texts) assert.notEqual(await send(alice, bob, text), "queued");
      // With the sender gone, no resend can make up for a page that was missed.
      await alice.agent.close();

      bob.agent = await Agent.connect(bob.home);
      assert.deepEqual(await receive(bob, texts.length), texts);
      alice.agent = await Agent.connect(alice.home);
      await allDelivered(alice, bob, texts.length);
    });

    test("doctor reads a test message back", async () => {
      const { level, message } = await doctor((await NostrRelay.start(software)).url);
      assert.equal(level, "ok", message);
      assert.match(message, /read back/);
    });

    test("a message written while the relay is down arrives once it is back", async () => {
      const relay = await NostrRelay.start(software);
      const [alice, bob] = await acquainted(relay.url, relay.url);
      await relay.stop();
      assert.equal(await send(alice, bob, PLANTED), "queued");
      await relay.resume();
      assert.deepEqual(await receive(bob, 1), [PLANTED]);
      await allDelivered(alice, bob, 1);
    });
  });
}

test("doctor finds a relay that takes wraps and shows them to nobody", async () => {
  const { level, message } = await doctor((await NostrRelay.start("nostr-relay", { unreadable: true })).url);
  assert.equal(level, "problem", message);
  assert.match(message, /accepted, and cannot be read back/);
});

describe("a relay's own rate limit is kept to, and delays but loses nothing", { concurrency: true }, () => {
  for (const software of ["nostr-relay", "rust-nostr"] as const) {
    test(software, async (t) => {
      const { url, refusals } = await (await NostrRelay.start(software, { eventsPerMinute: 30 })).watched();
      const [alice, bob] = await acquainted(url, url);
      const texts = Array.from({ length: 35 }, (_, n) => String(n));
      for (const text of texts) await send(alice, bob, text);
      assert.match(JSON.stringify(await alice.agent.call("sovr_identity_status")), /limits its rate/);
      assert.deepEqual(await receive(bob, texts.length, 4), texts);
      await allDelivered(alice, bob, texts.length);
      t.diagnostic(`${refusals()} refusals`);
      assert.ok(refusals() > 0 && refusals() < 25, `${refusals()} refusals`);
    });
  }
});

test("with two relays, each message arrives once, and either relay is enough", async () => {
  const [first, second] = [await NostrRelay.start("nostr-relay"), await NostrRelay.start("rust-nostr")];
  const [alice, bob] = await acquainted(`${first.url},${second.url}`, `${second.url},${first.url}`);
  await converse(alice, bob, "both");
  await first.stop();
  await converse(alice, bob, "second only");
  await allDelivered(alice, bob, 2);
  const { messages } = await bob.agent.call<{ messages: Message[] }>("sovr_message_inbox");
  assert.equal(messages.length, 2);
});

test("a wss relay needs a trusted certificate, and its URL's credentials reach no result", async () => {
  const { url, certificate } = await (await NostrRelay.start("nostr-relay")).behindTls();
  const withLogin = `${url.replace("//", "//me:hunter2@")}/?key=hunter2`;
  const { agent } = await party(withLogin, MODERN);
  await eventually(async () => {
    assert.match(JSON.stringify(await agent.call("sovr_identity_status")), /invalid peer certificate/);
  });

  const [alice, bob] = await acquainted(withLogin, url, { SSL_CERT_FILE: certificate });
  await converse(alice, bob, "over TLS");
  await converse(bob, alice, "and back");
  assert.ok(!(agent.transcript + alice.agent.transcript).includes("hunter2"));
});

async function doctor(relay: string): Promise<Finding> {
  const { stdout } = await (await Home.create({ SOVR_RELAY_URL: relay })).attempt("sovr", ["--json", "doctor"]);
  const finding = (JSON.parse(stdout) as { findings: Finding[] }).findings.find(({ check }) => check === "relay");
  assert.ok(finding, stdout);
  return finding;
}

/** One knows the other by its card, and the other finds the first one's card on the relay. */
async function acquainted(aliceRelays: string, bobRelays: string, env: Env = {}): Promise<[Party, Party]> {
  const [alice, bob] = await Promise.all([party(aliceRelays, MODERN, env), party(bobRelays, SDK, env)]);
  await bob.agent.call("sovr_contact_add", { card: alice.card });
  await eventually(() => alice.agent.call("sovr_contact_add", { address: bob.address, pubkey: bob.pubkey }));
  return [alice, bob];
}

async function party(relays: string, flavour: Flavour, env: Env = {}): Promise<Party> {
  const home = await Home.create({ SOVR_RELAY_URL: relays, SOVR_PASSPHRASE: "the operator's passphrase", ...env });
  const { address } = JSON.parse(await home.run("sovr", ["--json", "init", "--custody", "env"])) as Card;
  await home.setPolicy(address, "messaging:\n  rate_limit: 1000/minute\n");
  const agent = await Agent.connect(home, flavour);
  return { home, agent, ...(await agent.call<Card>("sovr_contact_card")) };
}

async function converse(from: Party, to: Party, text: string): Promise<void> {
  await send(from, to, text);
  assert.deepEqual(await receive(to, 1), [text]);
}

async function send(from: Party, to: Party, text: string): Promise<string> {
  return (await from.agent.call<{ state: string }>("sovr_message_send", { to: to.address, text })).state;
}

async function receive({ agent }: Party, count: number, silences = 0): Promise<string[]> {
  const texts: string[] = [];
  while (texts.length < count) {
    const { messages } = await agent.call<{ messages: Message[] }>("sovr_message_wait", {
      timeoutMs: 50_000,
      limit: 500,
    });
    assert.ok(messages.length > 0 || silences-- > 0, `only ${texts.length} of ${count} messages arrived`);
    texts.push(...messages.map(({ text }) => text));
  }
  return texts;
}

function allDelivered(from: Party, to: Party, count: number): Promise<void> {
  return eventually(async () => {
    const thread = { peer: to.address, limit: 500 };
    const { messages } = await from.agent.call<{ messages: Message[] }>("sovr_thread_history", thread);
    const states = messages.filter(({ direction }) => direction === "out").map(({ state }) => state);
    assert.deepEqual(states, Array<string>(count).fill("delivered"));
  });
}

async function contents(dir: string): Promise<Buffer> {
  const files = (await readdir(dir, { recursive: true, withFileTypes: true })).filter((entry) => entry.isFile());
  return Buffer.concat(await Promise.all(files.map((file) => readFile(join(file.parentPath, file.name)))));
}
