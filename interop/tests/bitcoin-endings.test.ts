// Every payment ends, under a real bitcoind's rules for eviction, replacement and reorganisation.
import assert from "node:assert/strict";
import { test } from "node:test";
import { Bitcoind, satoshis } from "../support/bitcoind.ts";
import { Esplora } from "../support/esplora.ts";
import { Home } from "../support/home.ts";
import { Agent } from "../support/mcp.ts";
import { balance, pay, receiveAddress, type Payment } from "../support/wallet.ts";

const POLICY = "spending: { per_tx_max: { btc: 0.01 }, daily_max: { btc: 0.05 }, fee_max: { btc: 0.001 } }";
const FUNDS = "0.1";
const SMALL = "0.001";
const FINAL_DEPTH = 6;

const node = await Bitcoind.start(["-maxmempool=5"]);
const esplora = await Esplora.start(node);

test("the owner's bump replaces a payment, and whichever version is mined is the one payment", async () => {
  for (const winner of ["old", "new"]) {
    const { agent, home } = await funded();
    const [request, first] = await paid(agent);
    const { hex } = await node.transaction(first.txid);
    const bumped = await owner(home, "payment", "bump", first.paymentId);
    assert.deepEqual(await node.mempool(), [bumped.txid]);
    assert.ok(satoshis(bumped.fee) > satoshis(first.fee));

    if (winner === "old") await node.rpc("generateblock", await node.newAddress(), [hex]);
    await node.mine(FINAL_DEPTH);
    const [mined, again] = [winner === "old" ? first : bumped, await pay(agent, request)];
    assert.deepEqual([again.state, again.paymentId, again.txid], ["confirmed", first.paymentId, mined.txid]);
    assert.equal(await node.received(request.to), satoshis(SMALL));
    assert.equal((await balance(agent, "btc")).confirmed, satoshis(FUNDS) - satoshis(SMALL) - satoshis(mined.fee));
  }
});

test("the owner cancels a chain of payments from its end, and nobody is paid", async () => {
  const { agent, home } = await funded();
  const [[firstRequest, first], [lastRequest, last]] = [await paid(agent), await paid(agent)];
  const early = await home.attempt("sovr", ["payment", "cancel", first.paymentId, "--yes"]);
  assert.ok(early.status === 1 && early.stderr.includes(last.txid), early.stderr);
  await owner(home, "payment", "cancel", last.paymentId);
  const cancelled = await owner(home, "payment", "cancel", first.paymentId);
  assert.equal((await node.mempool()).length, 1);

  await node.mine(FINAL_DEPTH);
  assert.equal((await pay(agent, firstRequest)).state, "cancelled");
  assert.match((await pay(agent, lastRequest)).state, /^(cancelled|failed)$/);
  assert.deepEqual([await node.received(first.to), await node.received(last.to)], [0, 0]);
  const confirmed = satoshis(FUNDS) - satoshis(cancelled.fee);
  assert.deepEqual(await balance(agent, "btc"), { confirmed, unconfirmed: 0 });
});

test("the owner sweeps the wallet, with its invoices' coins and unconfirmed change", async () => {
  const { agent, home } = await funded();
  const invoice = await agent.call<{ address: string }>("sovr_invoice_create", { chain: "btc", amount: SMALL });
  await node.send(invoice.address, SMALL);
  await node.mine();
  const [, spent] = await paid(agent);

  const to = await node.newAddress();
  const swept = await owner(home, "send", "--chain", "btc", "--to", to, "--amount", "all");
  await node.mine();
  assert.equal(await node.received(to), satoshis(FUNDS) - satoshis(spent.fee) - satoshis(swept.fee));
  assert.deepEqual(await balance(agent, "btc"), { confirmed: 0, unconfirmed: 0 });
});

for (const kind of ["legacy", "p2sh-segwit", "bech32", "bech32m"]) {
  test(`a payment fails once its deposit's ${kind} coin has been spent again elsewhere`, async () => {
    const { agent, address } = await created();
    const source = await node.newAddress(kind);
    const txid = await node.send(source, "0.1001");
    const vout = (await node.transaction(txid)).vout.findIndex((output) => output.scriptPubKey.address === source);
    await node.mine();
    const spend = async (to: string) => {
      const unsigned = await node.rpc("createrawtransaction", [{ txid, vout }], { [to]: FUNDS });
      return (await node.rpc<{ hex: string }>("signrawtransactionwithwallet", unsigned)).hex;
    };
    const [deposit, rival] = [await spend(address), await spend(await node.newAddress())];
    await node.rpc("sendrawtransaction", deposit);
    const [block = ""] = await node.mine();
    const [request] = await paid(agent);

    await node.reorganise(block, [rival]);
    assert.equal((await pay(agent, request)).state, "unknown");
    await node.mine(FINAL_DEPTH);
    assert.equal((await pay(agent, request)).state, "failed");
  });
}

test("a payment that a reorganisation takes out of its block, and the node then forgets, is sent again", async () => {
  const { agent } = await funded();
  const [request, payment] = await paid(agent);
  const [block = ""] = await node.mine();
  assert.equal((await pay(agent, request)).state, "confirmed");

  await node.reorganise(block);
  await node.expireMempool();
  assert.ok(!(await node.mempool()).includes(payment.txid));
  assert.equal((await pay(agent, request)).state, "submitted");
  await node.mine(FINAL_DEPTH);
  assert.equal((await pay(agent, request)).state, "confirmed");
  assert.equal(await node.received(payment.to), satoshis(SMALL));
});

// Last, since the node's minimum fee stays high.
test("payments that a full mempool evicts are raised: one alone, and a parent through its child", async () => {
  const [{ agent: single }, { agent: chained }] = [await funded(), await funded()];
  await node.mine(40);
  const [alone, parent, child] = [await paid(single), await paid(chained), await paid(chained)];
  // This can take longer than a server's round, which must not see the evictions before the new estimate.
  esplora.fault = "down";
  await node.overflowMempool(20);
  const left = await node.mempool();
  assert.ok([alone, parent, child].every(([, { txid }]) => !left.includes(txid)));

  [esplora.feeEstimates, esplora.fault] = [{ 6: 30 }, "none"];
  const repeatAll = async () => [
    await pay(single, alone[0]),
    await pay(chained, parent[0]),
    await pay(chained, child[0]),
  ];
  // A call follows its payment for ten seconds, which indexing a full mempool can use up.
  for (let tries = 0; tries < 5; tries += 1) {
    const [raised, mempool] = [await repeatAll(), await node.mempool()];
    if (raised.every(({ txid }) => mempool.includes(txid))) break;
  }
  await node.mine();
  const ends = await repeatAll();
  assert.deepEqual(ends.map(({ state }) => state), ["confirmed", "confirmed", "confirmed"]);
  const isAsFirstSigned = [alone, parent, child].map(([, { txid }], at) => txid === ends[at]?.txid);
  assert.deepEqual(isAsFirstSigned, [false, true, false]);
  for (const { to } of ends) assert.equal(await node.received(to), satoshis(SMALL));
});

async function created() {
  const home = await Home.create({ SOVR_BTC_ESPLORA_URL: esplora.url, SOVR_PASSPHRASE: "the operator's passphrase" });
  const { address } = JSON.parse(await home.run("sovr", ["init", "--custody", "env", "--json"])) as { address: string };
  await home.setPolicy(address, POLICY);
  const agent = await Agent.connect(home);
  return { home, agent, address: await receiveAddress(agent, "btc") };
}

async function funded() {
  const wallet = await created();
  await node.send(wallet.address, FUNDS);
  await node.mine();
  return wallet;
}

/** A payment to a fresh address in the node's own wallet, with the request that repeats it. */
async function paid(agent: Agent) {
  const to = await node.newAddress();
  const request = { chain: "btc", to, amount: SMALL, idempotencyKey: to };
  return [request, await pay(agent, request)] as const;
}

async function owner(home: Home, ...args: string[]): Promise<Payment> {
  return JSON.parse(await home.run("sovr", [...args, "--yes", "--json"])) as Payment;
}
