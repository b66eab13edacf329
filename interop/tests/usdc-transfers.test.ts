// USDC transfers on a real anvil chain that keeps the transactions of only 20 blocks.
import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { createTestClient, erc20Abi, http, parseGwei, publicActions, type Hex } from "viem";
import { Home } from "../support/home.ts";
import { Agent } from "../support/mcp.ts";
import { daemon, eventually, freePort } from "../support/system.ts";
import { balance, pay, receiveAddress, type Payment } from "../support/wallet.ts";

const USDC = "0x036CbD53842c5426634e7929541eC2318f3dCF7e";
/** How far anvil's `finalized` is behind. */
const FINAL_DEPTH = 64;

interface Invoice {
  invoice: string;
  invoiceId: string;
}

interface Status {
  state: string;
  matchedBy: string;
  txid?: string;
}

const ports = [String(await freePort()), String(await freePort())];
const [node = "", market = ""] = ports.map((port) => `http://127.0.0.1:${port}`);
const program = [join(import.meta.dirname, "../support/market.ts"), ...ports, "--transaction-block-keeper", "20"];
await daemon(process.execPath, program, { ready: () => fetch(`${market}/shop/data`) });
const chain = createTestClient({ mode: "anvil", transport: http(node) }).extend(publicActions);
const held = async (holder: string) => Number(await chain.readContract({ address: USDC, abi: erc20Abi, functionName: "balanceOf", args: [holder as Hex] }));
const payee = (n: number) => `0x${String(n).repeat(40)}`;

/** Ten dollars in a home of its own. Its servers follow their payments only when a call repeats one. */
async function enrol(): Promise<{ home: Home; agent: Agent; address: string }> {
  const home = await Home.create({ SOVR_PASSPHRASE: "an interop passphrase", SOVR_USDC_RPC_URL: node, SOVR_TEST_RECONCILE_MS: "3600000" });
  const made = JSON.parse(await home.run("sovr", ["--json", "init"])) as { address: string };
  await home.setPolicy(made.address, "spending: { daily_max: { usdc: 9 }, fee_max: { usdc: 0.01 }, daily_fee_max: { usdc: 0.1 } }");
  const agent = await Agent.connect(home);
  const address = await receiveAddress(agent, "usdc");
  await fetch(`${market}/mint/${address}`, { method: "POST" });
  return { home, agent, address };
}

/** Blocks come only when `work` asks for them. */
async function withoutMining(work: () => Promise<void>): Promise<void> {
  await chain.setAutomine(false);
  await work().finally(() => chain.setAutomine(true));
}

const [alice, bob] = [await enrol(), await enrol()];
const bill = (amount: string) => bob.agent.call<Invoice>("sovr_invoice_create", { chain: "usdc", amount });
const status = ({ invoiceId }: Invoice) => bob.agent.call<Status>("sovr_invoice_status", { invoiceId });
const settle = ({ invoice }: Invoice) => alice.agent.call<Payment>("sovr_invoice_pay", { invoice });

test("of two equal invoices, the one that another home pays is settled, with no relay between them", async () => {
  const [first, second] = [await bill("2"), await bill("2")];
  const { txid } = await settle(second);
  await chain.waitForTransactionReceipt({ hash: txid as Hex, pollingInterval: 20 });
  assert.equal((await status(first)).state, "unpaid");
  const paid = await status(second);
  assert.deepEqual([paid.state, paid.matchedBy, paid.txid], ["settled", "invoice", txid]);

  await chain.mine({ blocks: FINAL_DEPTH });
  assert.equal((await status(second)).state, "settled", "the seller keeps what the node has pruned");
});

test("an invoice whose receipt the node has pruned is not paid again", async () => {
  const [invoice, before] = [await bill("1"), await held(bob.address)];
  const first = await settle(invoice);
  await chain.mine({ blocks: 2 * FINAL_DEPTH });
  await assert.rejects(chain.getTransactionReceipt({ hash: first.txid as Hex }));
  for (let call = 0; call < 2; call++) {
    const again = await settle(invoice);
    assert.deepEqual([again.duplicate, again.txid], [true, first.txid]);
    assert.notEqual(again.state, "failed");
  }
  assert.equal(await held(bob.address), before + 1_000_000);
  assert.match((await bob.agent.call<{ partial: string }>("sovr_invoice_status", { invoiceId: invoice.invoiceId })).partial, /do not add up/);
});

test("a payment that the base fee has passed is replaced, and the next one follows it", async () => {
  const order = { chain: "usdc", to: payee(1), amount: "0.1", idempotencyKey: "raised" };
  await withoutMining(async () => {
    const first = await pay(alice.agent, order);
    await chain.setNextBlockBaseFeePerGas({ baseFeePerGas: parseGwei("20") });
    await chain.mine({ blocks: 1 });
    assert.equal(await held(order.to), 0);

    const next = await pay(alice.agent, { ...order, amount: "0.2", idempotencyKey: "next" });
    await chain.mine({ blocks: 1 });
    const raised = await pay(alice.agent, order);
    assert.deepEqual([raised.paymentId, raised.state, next.state], [first.paymentId, "confirmed", "submitted"]);
    assert.notEqual(raised.txid, first.txid);
    assert.equal(await held(order.to), 300_000);
  });
});

test("a payment that a reorganisation undoes is sent again", async () => {
  const [invoice, id] = [await bill("0.5"), await chain.snapshot()];
  await settle(invoice);
  await eventually(async () => {
    assert.deepEqual([(await settle(invoice)).state, (await status(invoice)).state], ["confirmed", "settled"]);
  });
  await chain.revert({ id });
  await chain.mine({ blocks: 2 });
  assert.equal((await status(invoice)).state, "unpaid");
  await settle(invoice);
  await eventually(async () => {
    assert.equal((await status(invoice)).state, "settled");
  });
});

test("the owner cancels a waiting payment", async () => {
  const order = { chain: "usdc", to: payee(2), amount: "0.1", idempotencyKey: "cancelled" };
  await withoutMining(async () => {
    const { paymentId } = await pay(alice.agent, order);
    await alice.home.run("sovr", ["payment", "cancel", paymentId, "--yes"]);
    await chain.mine({ blocks: 1 });
    await pay(alice.agent, order);
    await chain.mine({ blocks: FINAL_DEPTH });
    assert.deepEqual([(await pay(alice.agent, order)).state, await held(order.to)], ["cancelled", 0]);
  });
});

test("the owner takes everything out", async () => {
  const all = await held(alice.address);
  await alice.home.run("sovr", ["send", "--chain", "usdc", "--to", payee(3), "--amount", "all", "--yes"]);
  await eventually(async () => {
    assert.equal(await held(payee(3)), all);
  });
  assert.deepEqual([all > 0, (await balance(alice.agent, "usdc")).confirmed], [true, 0]);
});
