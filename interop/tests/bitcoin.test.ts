// An official MCP client creates an identity, receives coins and pays; a real bitcoind judges and mines.
import assert from "node:assert/strict";
import { afterEach, suite, test } from "node:test";
import { Bitcoind, satoshis } from "../support/bitcoind.ts";
import { Esplora } from "../support/esplora.ts";
import { Home } from "../support/home.ts";
import { Agent, LEGACY, MODERN, SDK, type Flavour, type Form } from "../support/mcp.ts";
import { serve } from "../support/system.ts";
import { balance, history, pay, receiveAddress, type Payment } from "../support/wallet.ts";

const POLICY = `
spending:
  per_tx_max: { btc: 0.01 }
  daily_max: { btc: 0.05 }
  require_human_above: { btc: 0.005 }
`;
const FUNDS = "0.1";
const SMALL = "0.001";
const NEEDS_OWNER = "0.006";

const node = await Bitcoind.start();
const esplora = await Esplora.start(node);

afterEach(async () => {
  esplora.fault = "none";
  esplora.feeEstimates = {};
  esplora.broadcasts.length = 0;
  await node.mine();
});

for (const flavour of [SDK, LEGACY, MODERN]) {
  suite(`@modelcontextprotocol/${flavour.library} speaking ${flavour.revision}`, () => {
    const route = flavour === MODERN ? "input_required and a retry" : "a form inside the call";

    test(`the owner approves through ${route}`, async () => {
      const forms: string[] = [];
      const { agent, home } = await funded(flavour, (message) => {
        forms.push(message);
        return { action: "accept", content: { approve: true } };
      });
      await mined(await pay(agent, await order(SMALL)));
      assert.equal(forms.length, 0);

      const request = await order(NEEDS_OWNER);
      const payment = await pay(agent, request);
      await mined(payment);
      assert.equal(forms.length, 1);
      for (const fact of ["regtest", request.to, NEEDS_OWNER, payment.fee]) {
        assert.ok(forms.join().includes(fact), `the form leaves out ${fact}: ${forms.join()}`);
      }
      await home.run("sovr", ["audit", "verify"]);
    });

    test("nothing is broadcast when the owner says no", async () => {
      const { agent } = await funded(flavour, () => ({ action: "accept", content: { approve: false } }));
      await agent.refusal("APPROVAL_DECLINED", "sovr_payment_send", await order(NEEDS_OWNER));
      assert.deepEqual(esplora.broadcasts, []);
    });

    for (const [client, form, code] of [
      ["has no forms", undefined, "APPROVAL_REQUIRED"],
      ["declines a form unseen", () => ({ action: "decline" }) as const, "APPROVAL_DECLINED"],
    ] as const) {
      test(`when the client ${client}, the owner approves with sovr-mcp-approve`, async () => {
        const { agent, home } = await funded(flavour, form);
        const request = await order(NEEDS_OWNER);
        const { approvalId } = await agent.refusal(code, "sovr_payment_send", request);
        assert.ok(approvalId);
        assert.deepEqual(esplora.broadcasts, []);
        assert.ok((await home.run("sovr-mcp-approve", ["list"])).includes(request.to));

        await home.run("sovr-mcp-approve", ["--home", home.dir, "--id", approvalId, "--approve"]);
        const payment = await pay(agent, { ...request, approvalId });
        await mined(payment);
        await repeatsAs(payment, agent, { ...request, approvalId });
      });
    }
  });
}

for (const revision of ["2024-11-05", "2025-03-26", "2025-06-18"]) {
  test(`a client speaking ${revision} pays`, async () => {
    const { agent } = await funded({ library: "client", revision });
    await mined(await pay(agent, await order(SMALL)));
  });
}

test("coins count as unconfirmed until they are mined", async () => {
  const { agent, address } = await created();
  assert.deepEqual(await balance(agent, "btc"), { confirmed: 0, unconfirmed: 0 });
  await node.send(address, FUNDS);
  assert.deepEqual(await balance(agent, "btc"), { confirmed: 0, unconfirmed: satoshis(FUNDS) });
  await agent.refusal("INSUFFICIENT_FUNDS", "sovr_payment_send", await order(SMALL));
  await node.mine();
  assert.deepEqual(await balance(agent, "btc"), { confirmed: satoshis(FUNDS), unconfirmed: 0 });
});

test("every kind of address is paid, at the estimated rate and the stated fee", async () => {
  const { agent } = await funded();
  const rate = 7.3;
  esplora.feeEstimates = { 144: rate, 504: rate, 1008: rate };
  for (const kind of ["legacy", "p2sh-segwit", "bech32", "bech32m"]) {
    const payment = await pay(agent, await order(SMALL, kind));
    const entry = await node.rpc<{ vsize: number; fees: { base: number } }>("getmempoolentry", payment.txid);
    assert.equal(satoshis(entry.fees.base), satoshis(payment.fee));
    const paidRate = satoshis(payment.fee) / entry.vsize;
    assert.ok(paidRate >= rate && paidRate < rate + 1, `${kind}: ${paidRate} sat/vB`);
    await mined(payment);
  }
});

test("one agent pays another's invoice, which settles once it is mined and leaves its twin open", async () => {
  const [{ agent: buyer }, { agent: seller }] = [await funded(), await created()];
  type Invoice = Record<"invoiceId" | "invoice" | "address", string>;
  const bill = () => seller.call<Invoice>("sovr_invoice_create", { chain: "btc", amount: SMALL });
  const status = ({ invoiceId }: Invoice) =>
    seller.call<{ state: string; settled: boolean; txid?: string }>("sovr_invoice_status", { invoiceId });
  const [twin, invoice] = [await bill(), await bill()];
  const settle = () => buyer.call<Payment>("sovr_invoice_pay", { invoice: invoice.invoice });

  const payment = await settle();
  assert.equal(payment.to, invoice.address);
  assert.deepEqual(await node.mempool(), [payment.txid]);
  assert.equal((await status(invoice)).state, "confirming");

  await node.mine();
  const { settled, txid } = await status(invoice);
  assert.deepEqual([settled, txid], [true, payment.txid]);
  assert.equal((await status(twin)).settled, false);
  assert.equal((await settle()).duplicate, true);
  assert.deepEqual(await balance(seller, "btc"), { confirmed: satoshis(SMALL), unconfirmed: 0 });
  assert.deepEqual(await balance(buyer, "btc"), { confirmed: leftAfter(payment), unconfirmed: 0 });

  // Only the seller's own key for that address can get this past bitcoind.
  await mined(await pay(seller, await order("0.0005")));
});

test("payments chain on their own unconfirmed change", async () => {
  const { agent } = await funded();
  const payments: Payment[] = [];
  for (let count = 0; count < 4; count++) {
    const payment = await pay(agent, await order(SMALL));
    const parent = payments.at(-1);
    if (parent) assert.equal((await node.transaction(payment.txid)).vin[0]?.txid, parent.txid);
    payments.push(payment);
  }
  await mined(...payments);
  assert.deepEqual(await balance(agent, "btc"), { confirmed: leftAfter(...payments), unconfirmed: 0 });
});

test("two servers on one home never spend a coin twice", async () => {
  const { agent, home } = await funded();
  const agents = [agent, await Agent.connect(home)];
  await mined(...(await Promise.all([...agents, ...agents].map(async (each) => pay(each, await order(SMALL))))));
});

for (const [fault, what] of [
  ["lose-reply", "the node's reply"],
  ["swallow", "the broadcast"],
] as const) {
  test(`when ${what} is lost, retries and a restart pay once`, async () => {
    const { agent, home } = await funded();
    const request = { ...(await order(SMALL)), idempotencyKey: "rent" };
    esplora.fault = fault;
    const payment = await pay(agent, request);
    assert.match(payment.state, fault === "swallow" ? /^unknown$/ : /^(unknown|submitted)$/);
    await repeatsAs(payment, agent, { ...request, idempotencyKey: undefined });
    await agent.close();

    esplora.fault = "none";
    const restarted = await Agent.connect(home);
    await repeatsAs(payment, restarted, request);
    await mined(payment);
    assert.equal(new Set(esplora.broadcasts).size, 1, "every broadcast carries the same bytes");
    assert.equal((await repeatsAs(payment, restarted, request)).state, "confirmed");
  });
}

test("a payment that is reorganised out of its block is mined again, once", async () => {
  const { agent } = await funded();
  const request = { ...(await order(SMALL)), idempotencyKey: "rent" };
  const payment = await pay(agent, request);
  const block = await mined(payment);
  assert.equal(await isConfirmed(agent, payment.txid), true);

  await node.reorganise(block);
  assert.equal(await node.received(payment.to), 0);
  assert.equal(await isConfirmed(agent, payment.txid), false);
  await repeatsAs(payment, agent, request);

  const next = await pay(agent, await order(SMALL));
  await mined(payment, next);
  assert.deepEqual(await balance(agent, "btc"), { confirmed: leftAfter(payment, next), unconfirmed: 0 });
});

test("coins that a reorganisation takes back are no longer counted or spent", async () => {
  const { agent, address } = await created();
  const deposit = await node.transaction(await node.send(address, FUNDS));
  const inputs = deposit.vin.map(({ txid, vout }) => ({ txid, vout }));
  const unsigned = await node.rpc("createrawtransaction", inputs, { [await node.newAddress()]: FUNDS });
  const conflict = await node.rpc<{ hex: string }>("signrawtransactionwithwallet", unsigned);
  const [block = ""] = await node.mine();
  assert.equal((await balance(agent, "btc")).confirmed, satoshis(FUNDS));

  await node.reorganise(block, [conflict.hex]);
  assert.deepEqual(await balance(agent, "btc"), { confirmed: 0, unconfirmed: 0 });
  await agent.refusal("INSUFFICIENT_FUNDS", "sovr_payment_send", await order(SMALL));
});

test("history goes on past Esplora's first page", async () => {
  const { agent, address } = await created();
  const deposits: string[] = [];
  for (let count = 1; count <= 30; count++) {
    deposits.push(await node.send(address, SMALL));
    if (count % 10 === 0) await node.mine();
  }
  assert.deepEqual((await history(agent, "btc")).map(({ txid }) => txid).sort(), deposits.sort());
  await mined(await pay(agent, await order("0.0045")));
});

test("a second Esplora takes over from one that is down", async () => {
  const { home } = await funded();
  const down = await serve((_, response) => response.writeHead(502).end());
  const agent = await Agent.connect(home.with({ SOVR_BTC_ESPLORA_URL: `${down},${esplora.url}` }));
  await mined(await pay(agent, await order(SMALL)));
});

test("the words alone bring back the coins, change included", async () => {
  const { agent, home, identity, address } = await funded();
  const payment = await pay(agent, await order(SMALL));
  await mined(payment);
  const { words } = JSON.parse(await home.runOnTerminal("backup --json")) as { words: string };
  await agent.close();

  const elsewhere = await newHome();
  await elsewhere.run("sovr", ["restore", "--custody", "env"], `${words}\n`);
  await elsewhere.setPolicy(identity, POLICY);
  const restored = await Agent.connect(elsewhere);
  assert.equal(await receiveAddress(restored, "btc"), address);
  assert.deepEqual(await balance(restored, "btc"), { confirmed: leftAfter(payment), unconfirmed: 0 });
  await mined(await pay(restored, await order(SMALL)));
});

function newHome(): Promise<Home> {
  return Home.create({ SOVR_BTC_ESPLORA_URL: esplora.url, SOVR_PASSPHRASE: "the operator's passphrase" });
}

async function created(flavour?: Flavour, form?: Form) {
  const home = await newHome();
  const agent = await Agent.connect(home, flavour, form);
  const made = await agent.call<{ address: string }>("sovr_identity_create", { custody: "env", autoUnlock: true });
  await home.setPolicy(made.address, POLICY);
  return { home, agent, identity: made.address, address: await receiveAddress(agent, "btc") };
}

async function funded(flavour?: Flavour, form?: Form) {
  const wallet = await created(flavour, form);
  await node.send(wallet.address, FUNDS);
  await node.mine();
  return wallet;
}

/** A payment to a fresh address in the node's own wallet. */
async function order(amount: string, kind?: string) {
  return { chain: "btc", to: await node.newAddress(kind), amount };
}

/** Mines a block that holds exactly these payments, and checks that each payee got its amount. */
async function mined(...payments: Payment[]): Promise<string> {
  assert.deepEqual((await node.mempool()).sort(), payments.map(({ txid }) => txid).sort());
  const [block = ""] = await node.mine();
  for (const { to, amount } of payments) assert.equal(await node.received(to), satoshis(amount));
  return block;
}

async function repeatsAs(first: Payment, agent: Agent, request: object): Promise<Payment> {
  const again = await pay(agent, request);
  assert.deepEqual([again.duplicate, again.paymentId, again.txid], [true, first.paymentId, first.txid]);
  return again;
}

async function isConfirmed(agent: Agent, txid: string): Promise<boolean | undefined> {
  return (await history(agent, "btc")).find((record) => record.txid === txid)?.confirmed;
}

function leftAfter(...payments: Payment[]): number {
  return payments.reduce((left, { amount, fee }) => left - satoshis(amount) - satoshis(fee), satoshis(FUNDS));
}
