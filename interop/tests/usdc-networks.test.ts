// One identity on two real anvil chains, by configuration alone.
import assert from "node:assert/strict";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";
import { createTestClient, erc20Abi, http, publicActions, type Hex } from "viem";
import { Home } from "../support/home.ts";
import { Agent } from "../support/mcp.ts";
import { daemon, eventually, freePort } from "../support/system.ts";
import { pay, receiveAddress, type Payment } from "../support/wallet.ts";

const USDC = "0x036CbD53842c5426634e7929541eC2318f3dCF7e";
const SELLER = "0x5e11e50000000000000000000000000000000001";
/** How far anvil's `finalized` is behind. */
const FINAL_DEPTH = 64;

async function start(chainId: number) {
  const ports = [String(await freePort()), String(await freePort())];
  const [node = "", market = ""] = ports.map((port) => `http://127.0.0.1:${port}`);
  const program = [join(import.meta.dirname, "../support/market.ts"), ...ports];
  await daemon(process.execPath, program, { env: { CHAIN_ID: String(chainId) }, ready: () => fetch(`${market}/shop/data`) });
  return { node, market, chain: createTestClient({ mode: "anvil", transport: http(node) }).extend(publicActions) };
}

const networks = [await start(84532), await start(31337)] as const;
const [first, second] = networks;
const SECOND = `eip155:31337:${USDC}`;
const payee = (n: number) => `0x${String(n).repeat(40)}`;

/** What each chain says that an address holds. */
function held(holder: string): Promise<number[]> {
  const call = { address: USDC, abi: erc20Abi, functionName: "balanceOf", args: [holder as Hex] } as const;
  return Promise.all(networks.map(async ({ chain }) => Number(await chain.readContract(call))));
}

async function comesToHold(holder: string, expected: number[]): Promise<void> {
  await eventually(async () => {
    assert.deepEqual(await held(holder), expected);
  });
}

/** Ten dollars on each network, in a home of its own. */
async function enrol(): Promise<{ home: Home; agent: Agent; address: string }> {
  const home = await Home.create({ SOVR_PASSPHRASE: "an interop passphrase", SOVR_USDC_RPC_URL: first.node, SOVR_TEST_RECONCILE_MS: "200" });
  const made = JSON.parse(await home.run("sovr", ["--json", "init"])) as { address: string };
  const otherNetworks = [{ network: "local", chainId: 31337, rpcUrl: second.node, token: USDC }];
  await writeFile(home.identityFile(made.address, "sovr-wallet.json"), JSON.stringify({ usdc: { otherNetworks } }));
  const sellers = JSON.stringify(networks.map(({ market }) => `${market}/shop`));
  await home.setPolicy(made.address, `spending: { daily_max: { usdc: 9 }, fee_max: { usdc: 0.01 }, daily_fee_max: { usdc: 0.1 }, sellers: ${sellers} }`);
  const agent = await Agent.connect(home);
  const address = await receiveAddress(agent, "usdc");
  for (const { market } of networks) await fetch(`${market}/mint/${address}`, { method: "POST" });
  return { home, agent, address };
}

const [alice, bob] = [await enrol(), await enrol()];

test("a payment goes to the network that it names, or else to the first, and is followed there", async () => {
  await pay(alice.agent, { chain: "usdc", to: payee(1), amount: "1" });
  const { paymentId } = await pay(alice.agent, { chain: "usdc", network: "local", to: payee(1), amount: "2" });
  await comesToHold(payee(1), [1_000_000, 2_000_000]);
  assert.deepEqual(await held(alice.address), [9_000_000, 8_000_000]);

  await second.chain.mine({ blocks: FINAL_DEPTH + 1 });
  await eventually(async () => {
    const { payments } = JSON.parse(await alice.home.run("sovr", ["--json", "payment", "list"])) as { payments: (Payment & { final: boolean })[] };
    assert.deepEqual(payments.filter((payment) => payment.final).map((payment) => payment.paymentId), [paymentId]);
  });
});

test("the balance, status and doctor show both", async () => {
  interface Balance { network: string; confirmedBase: string; otherNetworks?: Balance[] }
  const balance = await alice.agent.call<Balance>("sovr_wallet_balance", { chain: "usdc" });
  const all = [balance, ...(balance.otherNetworks ?? [])];
  assert.deepEqual(all.map(({ network }) => network), ["base-sepolia", SECOND]);
  assert.deepEqual(all.map(({ confirmedBase }) => Number(confirmedBase)), await held(alice.address));
  assert.match(await alice.home.run("sovr", ["status"]), new RegExp(`usdc base-sepolia[^]*9 USDC[^]*usdc ${SECOND}[^]*8 USDC`));
  const { stdout } = await alice.home.attempt("sovr", ["doctor"]);
  for (const served of [`base-sepolia, served by ${first.node}`, `${SECOND}, served by ${second.node}`]) assert.ok(stdout.includes(served), stdout);
});

test("an invoice is paid once, on its own network", async () => {
  const bill = { chain: "usdc", network: "local", amount: "3" };
  const { invoice, invoiceId } = await bob.agent.call<{ invoice: string; invoiceId: string }>("sovr_invoice_create", bill);
  await alice.agent.call("sovr_invoice_pay", { invoice });
  assert.ok((await alice.agent.call<Payment>("sovr_invoice_pay", { invoice })).duplicate);
  await comesToHold(bob.address, [10_000_000, 13_000_000]);
  assert.ok((await bob.agent.call<{ settled: boolean }>("sovr_invoice_status", { invoiceId })).settled);
});

test("each official seller is paid on the network of its offer", async () => {
  for (const [{ market }, expected] of [[second, [0, 10_000]], [first, [10_000, 10_000]]] as const) {
    const bought = await alice.agent.call<{ body: string }>("sovr_fetch", { url: `${market}/shop/data`, maxPrice: "0.01" });
    assert.equal(bought.body, "the goods", JSON.stringify(bought));
    assert.deepEqual(await held(SELLER), expected);
  }
});

test("the owner empties one network and leaves the other", async () => {
  await bob.home.run("sovr", ["send", "--chain", "usdc", "--network", "local", "--to", payee(2), "--amount", "all", "--yes"]);
  await comesToHold(bob.address, [10_000_000, 0]);
});
