// Two agents, each with a real monero-wallet-rpc, bill and pay each other on a real monerod. The tests run in order.
import assert from "node:assert/strict";
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { Home } from "../support/home.ts";
import { Agent } from "../support/mcp.ts";
import { Monerod, WalletRpc } from "../support/monero.ts";
import { balance, history, pay, type Payment } from "../support/wallet.ts";

interface Vector {
  words: string;
  moneroWords: string;
  networks: { mainnet: { address: string; subaddress: string; integrated: string } };
}

const POLICY = `
spending:
  per_tx_max: { xmr: 2 }
  daily_max: { xmr: 10 }
  require_human_above: { xmr: 1 }
  fee_max: { xmr: 0.05 }
  daily_fee_max: { xmr: 0.2 }
`;
const XMR = 1e12;

const vectors = join(import.meta.dirname, "../../crates/wallet/src/xmr/address/vectors.json");
const [first, second, third] = JSON.parse(await readFile(vectors, "utf8")) as [Vector, Vector, Vector];
const node = await Monerod.start();
const [alice, bob] = await Promise.all([party(first), party(second)]);
const mine = (blocks: number) => node.mine(blocks, third.networks.mainnet.address);
// Rewards lock for 60 blocks, and a ring needs 16 unlocked outputs.
await node.mine(80, alice.address);

test("the wallet that setup creates has the right key, which setup does not show", async () => {
  for (const { rpc, vector, shown } of [alice, bob]) {
    const key = async (key_type: string) => (await rpc.call<{ key: string }>("query_key", { key_type })).key;
    assert.equal(await key("mnemonic"), vector.moneroWords);
    assert.ok(shown.includes(vector.networks.mainnet.address));
    assert.ok(!shown.includes(await key("spend_key")) && !shown.includes(await key("view_key")));
  }
});

test("one agent pays another's invoice, once, and a block settles it", async () => {
  type Invoice = { invoiceId: string; invoice: string; address: string };
  const { invoiceId, invoice, address } = await bob.agent.call<Invoice>("sovr_invoice_create", {
    chain: "xmr",
    amount: "0.5",
  });
  // A restored identity skips the subaddresses that forgotten invoices may have.
  const { addresses } = await bob.rpc.call<{ addresses: { address: string }[] }>("get_address");
  assert.equal(addresses[1]?.address, second.networks.mainnet.subaddress);
  assert.ok(addresses.slice(151, 200).some((known) => known.address === address));
  const settled = async () => (await bob.agent.call<{ settled: boolean }>("sovr_invoice_status", { invoiceId })).settled;

  const payment = await alice.agent.call<Payment>("sovr_invoice_pay", { invoice });
  assert.equal(payment.state, "submitted");
  assert.equal(await node.poolSize(), 1);
  assert.deepEqual(await balance(bob.agent, "xmr"), { confirmed: 0, unconfirmed: XMR / 2 });
  assert.equal(await settled(), false);

  await mine(1);
  assert.equal(await settled(), true);
  assert.deepEqual(await balance(bob.agent, "xmr"), { confirmed: XMR / 2, unconfirmed: 0 });
  const again = await alice.agent.call<Payment>("sovr_invoice_pay", { invoice });
  assert.deepEqual([again.txid, again.state, again.duplicate], [payment.txid, "confirmed", true]);
  for (const { agent } of [alice, bob]) {
    assert.ok((await history(agent, "xmr")).some(({ txid, confirmed }) => txid === payment.txid && confirmed));
  }
});

test("what was received is locked for ten blocks, and a restarted wallet is reopened", async () => {
  const order = { chain: "xmr", to: first.networks.mainnet.integrated, amount: "0.1" };
  const refusal = await bob.agent.refusal("INSUFFICIENT_FUNDS", "sovr_payment_send", order);
  assert.match(JSON.stringify(refusal), /0\.5 XMR is locked for 9 more blocks/);
  await mine(9);
  await bob.rpc.restart();
  await bob.agent.refusal("INSUFFICIENT_FUNDS", "sovr_payment_send", { ...order, amount: "0.499999" });
  const { state, fee } = await pay(bob.agent, order);
  assert.equal(state, "submitted");
  const change = 0.4 * XMR - Math.round(Number(fee) * XMR);
  assert.deepEqual(await balance(bob.agent, "xmr"), { confirmed: 0, unconfirmed: change });
  await mine(1);
});

test("nothing is relayed before the owner approves, and two payments share a block", async () => {
  const order = { chain: "xmr", to: bob.address, amount: "1.5" };
  const { approvalId = "" } = await alice.agent.refusal("APPROVAL_REQUIRED", "sovr_payment_send", order);
  assert.equal(await node.poolSize(), 0);
  await pay(alice.agent, { ...order, amount: "0.2" });
  await alice.home.run("sovr", ["approve", approvalId]);
  assert.equal((await pay(alice.agent, { ...order, approvalId })).state, "submitted");
  assert.equal(await node.poolSize(), 2);
  await mine(1);
});

test("a payment that was stored but not relayed counts as spent, and the next server relays it", async () => {
  const order = { chain: "xmr", to: bob.address, amount: "0.7" };
  await alice.agent.close();
  const failing = await Agent.connect(alice.home.with({ SOVR_TEST_FAULT: "fail:send.stored" }));
  assert.equal((await balance(failing, "xmr")).unconfirmed, 0);
  const payment = await pay(failing, order);
  assert.equal(payment.state, "unknown");
  assert.ok((await balance(failing, "xmr")).unconfirmed > 0);
  assert.equal(await node.poolSize(), 0);
  await failing.close();

  await alice.rpc.restart();
  alice.agent = await Agent.connect(alice.home);
  // Reopening the wallet can take longer than a repeated call waits for news.
  let again = await pay(alice.agent, order);
  for (let tries = 0; again.state === "unknown" && tries < 5; tries++) again = await pay(alice.agent, order);
  assert.deepEqual([again.txid, again.state, await node.poolSize()], [payment.txid, "submitted", 1]);
  await mine(1);
});

test("paying one's own invoice settles nothing", async () => {
  const bill = { chain: "xmr", amount: "0.3" };
  const { invoiceId, address } = await alice.agent.call<{ invoiceId: string; address: string }>("sovr_invoice_create", bill);
  await pay(alice.agent, { ...bill, to: address });
  await mine(1);
  assert.equal((await alice.agent.call<{ settled: boolean }>("sovr_invoice_status", { invoiceId })).settled, false);
});

test("a payment whose block is undone is sent again", async () => {
  const order = { chain: "xmr", to: bob.address, amount: "0.11", idempotencyKey: "undone" };
  const { txid } = await pay(alice.agent, order);
  await mine(1);
  assert.equal((await pay(alice.agent, order)).state, "confirmed");
  await alice.agent.close();
  await node.undoBlock();
  await mine(2);
  alice.agent = await Agent.connect(alice.home);
  assert.deepEqual([(await pay(alice.agent, order)).state, await node.poolSize()], ["submitted", 1]);
  await mine(1);
  const last = await pay(alice.agent, order);
  assert.deepEqual([last.txid, last.state], [txid, "confirmed"]);
});

// The wallet waits 500 s before it says that its node has dropped a transaction.
if (process.env.SOVR_INTEROP_SLOW) {
  test("an evicted payment is sent again", async () => {
    const order = { chain: "xmr", to: bob.address, amount: "0.12", idempotencyKey: "evicted" };
    const { txid } = await pay(alice.agent, order);
    await node.flushPool();
    while ((await node.poolSize()) === 0) await sleep(5000);
    await mine(1);
    const last = await pay(alice.agent, order);
    assert.deepEqual([last.txid, last.state], [txid, "confirmed"]);
  });
}

test("a payment that no node has is cancelled by the owner, or fails once its coin is spent", async () => {
  const unsent = async (amount: string) => {
    const order = { chain: "xmr", to: bob.address, amount, idempotencyKey: amount };
    const failing = await Agent.connect(alice.home.with({ SOVR_TEST_FAULT: "fail:send.stored" }));
    const { paymentId } = await pay(failing, order);
    await failing.close();
    return { order, paymentId };
  };
  await alice.agent.close();
  const before = await bobsTotal();
  const cancelled = await unsent("0.13");
  await alice.home.run("sovr", ["payment", "cancel", cancelled.paymentId, "--yes"]);
  await mine(1);
  const outspent = await unsent("0.14");
  await alice.rpc.call("sweep_all", { address: alice.address, subaddr_indices_all: true });
  await mine(10);

  alice.agent = await Agent.connect(alice.home);
  assert.equal((await pay(alice.agent, cancelled.order)).state, "cancelled");
  assert.equal((await pay(alice.agent, outspent.order)).state, "failed");
  assert.equal(await bobsTotal(), before);
});

test("a new wallet from the words finds every subaddress, pays no invoice again, and is swept", async () => {
  const bill = { chain: "xmr", amount: "0.15" };
  const { invoice } = await alice.agent.call<{ invoice: string }>("sovr_invoice_create", bill);
  await bob.agent.call("sovr_invoice_pay", { invoice });
  // Past the wallet's lookahead of 200 in all, and within it at each step.
  const made: string[] = [];
  for (let batch = 0; batch < 4; batch++) {
    made.push((await bob.rpc.call<{ address: string }>("create_address", { count: 64 })).address);
  }
  const last = await bob.rpc.call<{ address: string }>("create_address");
  const destinations = [made[2], last.address].map((address) => ({ address, amount: XMR }));
  await alice.rpc.call("transfer", { destinations });
  await mine(10);

  const restored = await party(second);
  assert.equal((await balance(restored.agent, "xmr")).confirmed, await bobsTotal());
  assert.match(JSON.stringify(await restored.agent.refusal("UNAVAILABLE", "sovr_invoice_pay", { invoice })), /may have paid/);

  const passphrase = `${restored.home.dir}-owner`;
  await writeFile(passphrase, "the owner's own passphrase", { mode: 0o600 });
  const asOwner = (...args: string[]) => restored.home.run("sovr", [...args, "--owner-passphrase-file", passphrase]);
  await asOwner("owner", "init");
  await asOwner("send", "--chain", "xmr", "--to", first.networks.mainnet.integrated, "--amount", "all", "--yes");
  await mine(1);
  assert.equal(await bobsTotal(), 0);
});

async function bobsTotal(): Promise<number> {
  const { confirmed, unconfirmed } = await balance(bob.agent, "xmr");
  return confirmed + unconfirmed;
}

async function party(vector: Vector) {
  const rpc = await WalletRpc.start(node);
  const home = await Home.create({ SOVR_XMR_WALLET_RPC_URL: rpc.url, SOVR_PASSPHRASE: "interop passphrase" });
  const restored = await home.run("sovr", ["restore", "--custody", "env", "--json"], vector.words);
  await home.setPolicy((JSON.parse(restored) as { address: string }).address, POLICY);
  const shown = await home.run("sovr", ["xmr", "setup"]);
  return { vector, rpc, home, shown, address: vector.networks.mainnet.address, agent: await Agent.connect(home) };
}
