// Keychain custody against a real gnome-keyring.
import assert from "node:assert/strict";
import { readdir, readFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";
import { Home } from "../support/home.ts";
import { Keyring } from "../support/keyring.ts";
import { Agent, type Refusal } from "../support/mcp.ts";

interface Status {
  unlocked: boolean;
  address?: string;
  custody?: string;
  identities: unknown[];
}

const CREATE = { custody: "keychain", autoUnlock: true };

test("the passphrase is in the keyring, and in no result or file", async () => {
  const { home, passphrase, transcript } = await created();
  assert.ok(passphrase.length >= 32, "192 bits take at least 32 characters");
  assert.ok(!transcript.includes(passphrase));
  for (const entry of await readdir(home.dir, { recursive: true, withFileTypes: true })) {
    if (entry.isFile())
      assert.ok(!(await readFile(join(entry.parentPath, entry.name))).includes(passphrase), entry.name);
  }
});

test("a server unlocks itself after it and the keyring restart", async () => {
  const { home, keyring, address } = await created();
  await keyring.logIn();
  await unlocksItself(home, address, "keychain");
});

test("passwd moves an identity out of the keychain and back", async () => {
  const { home, keyring, address } = await created();
  const chosen = "the operator's passphrase";
  await home.with({ SOVR_NEW_PASSPHRASE: chosen }).run("sovr", ["passwd", "--custody", "env"]);
  const withVariable = home.with({ SOVR_PASSPHRASE: chosen });
  await unlocksItself(withoutBus(withVariable), address, "env");
  assert.equal((await statusOf(home)).unlocked, false);

  await withVariable.run("sovr", ["passwd", "--custody", "keychain"]);
  assert.equal((await keyring.passphrases(address)).length, 1);
  await unlocksItself(home, address, "keychain");
});

test("a locked keyring keeps its passphrase, and works again once unlocked", async () => {
  const { home, keyring, address, passphrase } = await created();
  await keyring.lock();
  await staysLocked(home, address);
  await keyring.logIn();
  assert.deepEqual(await keyring.passphrases(address), [passphrase]);
  await unlocksItself(home, address, "keychain");
});

test("a missing item is not replaced until the owner restores the words", async () => {
  const { home, keyring, address } = await created();
  const { words } = JSON.parse(await home.runOnTerminal("backup --json")) as { words: string };
  await keyring.remove(address);
  assert.match((await staysLocked(home, address)).hint, /sovr restore/);
  assert.deepEqual(await keyring.passphrases(address), []);

  await home.run("sovr", ["restore"], `${words}\n`);
  await unlocksItself(home, address, "keychain");
});

test("without a bus nothing changes", async () => {
  const { home, keyring, address, passphrase } = await created();
  await staysLocked(withoutBus(home), address);
  assert.deepEqual(await keyring.passphrases(address), [passphrase]);
  await unlocksItself(home, address, "keychain");
});

test("no identity is made when the keyring cannot take its passphrase", async () => {
  const keyring = await Keyring.start();
  await keyring.lock();
  const locked = await Home.create(keyring.env);
  for (const home of [locked, withoutBus(locked)]) {
    const agent = await Agent.connect(home);
    assert.match((await agent.refusal("UNAVAILABLE", "sovr_identity_create", CREATE)).message, /keychain/);
    assert.deepEqual((await agent.call<Status>("sovr_identity_status")).identities, []);
  }
});

test("the keyring opens a sealed request, which a locked one keeps from being approved", async () => {
  const { home, keyring } = await created();
  const url = "http://127.0.0.1:1/v1";
  await home.run("sovr", ["secret", "add", "api"], "a planted value");
  await home.run("sovr", ["secret", "grant", "api", "--url", url, "--ask"]);
  const agent = await Agent.connect(home);
  const { approvalId = "" } = await agent.refusal("APPROVAL_REQUIRED", "sovr_fetch", { url: `${url}?token=heron` });
  await keyring.lock();
  assert.doesNotMatch(await home.run("sovr", ["approvals"]), /heron/);
  assert.match((await home.attempt("sovr", ["approve", approvalId])).stderr, /cannot be approved unseen/);
  await keyring.logIn();
  assert.match(await home.run("sovr", ["approve", approvalId]), /\?token=heron/);
  await agent.close();
});

async function created() {
  const keyring = await Keyring.start();
  const home = await Home.create(keyring.env);
  const agent = await Agent.connect(home);
  const { address } = await agent.call<{ address: string }>("sovr_identity_create", CREATE);
  await agent.call("sovr_identity_status");
  await agent.close();
  const [passphrase, ...others] = await keyring.passphrases(address);
  assert.ok(passphrase);
  assert.deepEqual(others, []);
  return { home, keyring, address, passphrase, transcript: agent.transcript };
}

function withoutBus(home: Home): Home {
  return home.with({ DBUS_SESSION_BUS_ADDRESS: `unix:path=${join(home.dir, "no-bus")}` });
}

async function statusOf(home: Home): Promise<Status> {
  const agent = await Agent.connect(home);
  const status = await agent.call<Status>("sovr_identity_status");
  await agent.close();
  return status;
}

async function unlocksItself(home: Home, address: string, custody: string): Promise<void> {
  const status = await statusOf(home);
  assert.deepEqual([status.unlocked, status.address, status.custody], [true, address, custody]);
}

/** Self-unlock, the unlock tool and `passwd` all fail, and the keystore keeps its bytes. */
async function staysLocked(home: Home, address: string): Promise<Refusal> {
  const keystore = home.identityFile(address, "keystore.json");
  const before = await readFile(keystore);
  const agent = await Agent.connect(home);
  assert.equal((await agent.call<Status>("sovr_identity_status")).unlocked, false);
  const refusal = await agent.refusal("UNAVAILABLE", "sovr_identity_unlock", { address });
  assert.match(refusal.message, /keychain/);
  await agent.close();
  assert.equal((await home.attempt("sovr", ["passwd", "--custody", "keychain"])).status, 1);
  assert.deepEqual(await readFile(keystore), before);
  return refusal;
}
