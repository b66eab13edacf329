// USDC on a real anvil chain, and purchases from the official x402 seller and facilitator.
import assert from "node:assert/strict";
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";
import { createTestClient, erc20Abi, http, publicActions, type Hex } from "viem";
import { Home } from "../support/home.ts";
import { Agent } from "../support/mcp.ts";
import { daemon, eventually, freePort, tempDir } from "../support/system.ts";
import { balance, history, pay, receiveAddress, type Payment } from "../support/wallet.ts";

const USDC = "0x036CbD53842c5426634e7929541eC2318f3dCF7e";
const SELLER = "0x5e11e50000000000000000000000000000000001";

interface Bought {
  status: number;
  body: string;
  headers: Record<string, string>;
  truncated: boolean;
  file: string;
  nextOffset?: number;
  payment: {
    state: string;
    amount: string;
    txid: Hex;
    delivered: boolean;
    underWay?: boolean;
    errorReason?: string;
    seller?: { description: string; inputSchema: object };
  };
}

const ports = [String(await freePort()), String(await freePort())];
const [node = "", market = ""] = ports.map((port) => `http://127.0.0.1:${port}`);
await daemon(process.execPath, [join(import.meta.dirname, "../support/market.ts"), ...ports], { ready: () => fetch(`${market}/shop/data`) });
const chain = createTestClient({ mode: "anvil", transport: http(node) }).extend(publicActions);
const held = async (holder: string) => Number(await chain.readContract({ address: USDC, abi: erc20Abi, functionName: "balanceOf", args: [holder as Hex] }));
const clock = join(await tempDir("clock"), "clock");
const home = await Home.create({ SOVR_PASSPHRASE: "an interop passphrase", SOVR_USDC_RPC_URL: node, SOVR_TEST_CLOCK: clock });
const connect = (name: string) => Agent.connect(home.with({ SOVR_IDENTITY: name }));
const order = (item: string) => ({ url: `${market}/shop/${item}`, maxPrice: "0.01" });

/** An agent with ten dollars. */
async function enrol(name: string, dailyMax = "5"): Promise<Agent> {
  const { address } = JSON.parse(await home.run("sovr", ["--json", "init", "--name", name])) as { address: string };
  await home.setPolicy(address, `spending: { daily_max: { usdc: ${dailyMax} }, sellers: ["${market}/shop"] }`);
  const agent = await connect(name);
  await fetch(`${market}/mint/${await receiveAddress(agent, "usdc")}`, { method: "POST" });
  return agent;
}

const [alice, bob] = [await enrol("alice"), await enrol("bob")];

for (const [version, item] of [[2, "data"], [1, "old"]] as const) {
  test(`a purchase by x402 version ${version} moves the token`, async () => {
    const before = await held(SELLER);
    const { status, payment } = await alice.call<Bought>("sovr_fetch", { url: order(item).url });
    assert.deepEqual([status, payment.state, payment.amount], [402, "unpaid", "0.01"]);

    const bought = await alice.call<Bought>("sovr_fetch", order(item));
    assert.equal(bought.body, "the goods", JSON.stringify(bought));
    assert.equal(await held(SELLER), before + 10_000);
    assert.equal((await history(alice, "usdc"))[0]?.txid, bought.payment.txid);
  });
}

/** Gives the result, having checked what the seller was paid for it. */
async function buyAt(price: number, agent: Agent, item: string): Promise<Bought> {
  const before = await held(SELLER);
  const bought = await agent.call<Bought>("sovr_fetch", order(item));
  assert.equal((await held(SELLER)) - before, price, JSON.stringify(bought));
  return bought;
}

const sample = async (item: string) => Buffer.from(await (await fetch(`${market}/sample/${item}`)).arrayBuffer());

test("slow goods arrive, and past the time of one call another process picks them up", async () => {
  const [before, other] = [await held(SELLER), await connect("alice")];
  const buy = (agent: Agent, seconds: number) => agent.call<Bought>("sovr_fetch", order(`slow?seconds=${seconds}`));
  const [slow, slower] = await Promise.all([buy(alice, 33), buy(alice, 52)]);
  assert.deepEqual([slow.body, slower.payment.underWay], ["the goods", true]);
  assert.equal((await buy(other, 52)).body, "the goods");
  assert.deepEqual([await (await fetch(`${market}/jobs`)).json(), await held(SELLER)], [2, before + 20_000]);
});

test("a PNG of 200 KB comes as an image and as a file", async () => {
  const [bought, png] = [await buyAt(10_000, alice, "picture"), await sample("picture")];
  assert.ok(png.length > 200_000 && png.equals(await readFile(bought.file)) && !bought.truncated);
  assert.ok(alice.transcript.includes(`"data":"${png.toString("base64")}"`));
});

test("1.6 MB of JSON comes whole, as a file and in pieces", async () => {
  const [bought, table] = [await buyAt(10_000, alice, "table"), await sample("table")];
  assert.ok(table.length > 1_600_000 && table.equals(await readFile(bought.file)));
  let [piece, whole] = [bought, bought.body];
  while (piece.nextOffset !== undefined) {
    piece = await alice.call<Bought>("sovr_fetch", { ...order("table"), offset: piece.nextOffset, maxBytes: 1 << 20 });
    whole += piece.body;
  }
  assert.ok(whole === table.toString());
});

test("a paid 303 is delivered", async () => {
  const { status, headers, payment } = await buyAt(10_000, alice, "moved");
  assert.deepEqual([status, headers.location, payment.delivered], [303, "/done", true]);
});

test("offers that charge first, or are for another contract, are passed over", async () => {
  assert.equal((await buyAt(0, alice, "upfront")).status, 500);
  assert.equal((await buyAt(10_000, alice, "gateway")).body, "the goods");
});

test("a failed settlement gives its reason, and a listing is readable", async () => {
  const { status, payment } = await buyAt(0, await enrol("dave"), "unsettled");
  assert.deepEqual([status, payment.delivered], [402, false]);
  assert.equal(payment.errorReason, "invalid_exact_evm_transaction_failed");
  const { seller } = (await alice.call<Bought>("sovr_fetch", { url: order("weather").url })).payment;
  assert.equal(seller?.description, "Today's weather");
  assert.match(JSON.stringify(seller.inputSchema), /"required":\["city"\]/);
});

test("transfers follow each other, and an invoice is settled by the payment that names it", async () => {
  const to = await receiveAddress(bob, "usdc");
  await Promise.all(["0.1", "0.2"].map((amount) => pay(alice, { chain: "usdc", to, amount })));
  const create = () => bob.call<{ invoice: string; invoiceId: string }>("sovr_invoice_create", { chain: "usdc", amount: "1.5" });
  const [twin, { invoice, invoiceId }] = [await create(), await create()];
  const paid = await alice.call<Payment>("sovr_invoice_pay", { invoice });

  const status = (invoiceId: string) => bob.call<{ settled: boolean; matchedBy: string; txid: string }>("sovr_invoice_status", { invoiceId });
  await eventually(async () => {
    assert.equal(await held(to), 11_800_000);
  });
  assert.equal((await status(twin.invoiceId)).settled, false);
  const { settled, matchedBy, txid } = await status(invoiceId);
  assert.deepEqual([settled, matchedBy, txid], [true, "invoice", paid.txid]);
  assert.equal((await alice.call<Payment>("sovr_invoice_pay", { invoice })).state, "confirmed");
  assert.equal((await balance(bob, "usdc")).confirmed, 11_800_000);
});

test("200 parallel purchases from two processes stop exactly at the daily cap", async () => {
  const [one, two, before] = [await enrol("carol", "0.25"), await connect("carol"), await held(SELLER)];
  const buy = (n: number) => (n % 2 ? one : two).call<Bought>("sovr_fetch", order(`data?page=${n}`));
  const outcomes = await Promise.allSettled(Array.from({ length: 200 }, (_, n) => buy(n)));
  const delivered = outcomes.filter((it) => it.status === "fulfilled" && it.value.status === 200);
  const denied = outcomes.filter((it) => it.status === "rejected" && String(it.reason).includes("daily_max"));
  assert.deepEqual([delivered.length, denied.length], [25, 175]);
  assert.equal(await held(SELLER), before + 250_000);
  await home.run("sovr", ["audit", "verify", "carol"]);
});

test("an authorization that the seller never uses lapses, and frees its budget", async () => {
  const spent = async () => (await bob.call<{ spending: { usdc: { spent: string } } }>("sovr_policy_status")).spending.usdc.spent;
  assert.equal((await bob.call<Bought>("sovr_fetch", order("broken"))).status, 500);
  assert.equal(await spent(), "0.01");
  await writeFile(clock, "400000 400000");
  await chain.increaseTime({ seconds: 400 });
  await chain.mine({ blocks: 1 });
  await history(bob, "usdc");
  assert.equal(await spent(), "0");
});
