// USDC on a real anvil chain, and purchases from the official x402 seller and facilitator.
import assert from "node:assert/strict";
import { writeFile } from "node:fs/promises";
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
  payment: { state: string; amount: string; txid: Hex };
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

test("transfers follow each other, and an invoice is settled by its receipt", async () => {
  const to = await receiveAddress(bob, "usdc");
  await Promise.all(["0.1", "0.2"].map((amount) => pay(alice, { chain: "usdc", to, amount })));
  const create = () => bob.call<{ invoice: string; invoiceId: string }>("sovr_invoice_create", { chain: "usdc", amount: "1.5" });
  const [twin, { invoice, invoiceId }] = [await create(), await create()];
  const paid = await alice.call<Payment>("sovr_invoice_pay", { invoice });
  await bob.call("sovr_message_wait", { types: ["receipt"], cursor: "0" });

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
