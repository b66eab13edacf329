// secretjs reads what sovr sends to Secret Network. No real node is involved.
import assert from "node:assert/strict";
import { test } from "node:test";
import { MsgSend } from "secretjs/dist/protobuf/cosmos/bank/v1beta1/tx.js";
import { MsgExecuteContract } from "secretjs/dist/protobuf/secret/compute/v1beta1/msg.js";
import { Home } from "../support/home.ts";
import { Agent } from "../support/mcp.ts";
import { CODE_HASH, HEIGHT, SecretLcd, SEQUENCE, type Decoded } from "../support/secret-lcd.ts";
import { addressToBytes, Wallet } from "../support/secretjs.ts";
import { pay, receiveAddress, type Payment } from "../support/wallet.ts";

const POLICY = "spending: { per_tx_max: { scrt: 10 }, daily_max: { scrt: 20 } }";
const CONTRACT = new Wallet().address;
const BOB = new Wallet().address;

test("a payment to a name decodes, verifies and pays the address that the contract gave", async () => {
  const { agent, address, lcd } = await start();
  const payment = await pay(agent, { chain: "scrt", to: "bob.sovr", amount: "1.5", memo: "für Tee" });
  assert.deepEqual(lcd.queries, [`${CODE_HASH}{"resolve":{"name":"bob.sovr"}}`]);

  const { body, auth } = signed(lcd, payment, address);
  assert.equal(body.memo, "für Tee");
  assert.deepEqual(auth.fee?.amount, [{ denom: "uscrt", amount: "5000" }]);
  assert.deepEqual(MsgSend.decode(message(body, "/cosmos.bank.v1beta1.MsgSend")), {
    from_address: address,
    to_address: BOB,
    amount: [{ denom: "uscrt", amount: "1500000" }],
  });
});

test("a registration decodes, verifies and decrypts", async () => {
  const { agent, address, lcd } = await start();
  const payment = await agent.call<Payment>("sovr_name_register", { name: "alice" });

  const { body } = signed(lcd, payment, address);
  const call = MsgExecuteContract.decode(message(body, "/secret.compute.v1beta1.MsgExecuteContract"));
  assert.deepEqual([...call.sender], [...addressToBytes(address)]);
  assert.deepEqual([...call.contract], [...addressToBytes(CONTRACT)]);
  assert.deepEqual(call.sent_funds, [{ denom: "uscrt", amount: "1000000" }]);
  assert.equal(await lcd.decrypt(Uint8Array.from(call.msg)), `${CODE_HASH}{"register":{"name":"alice.sovr"}}`);
});

/** An agent restored from words that secretjs made, at the address that secretjs derives from them. */
async function start(): Promise<{ agent: Agent; address: string; lcd: SecretLcd }> {
  const lcd = await SecretLcd.start((query) =>
    query.includes('"price"') ? { amount: "1000000" } : { address: query.includes("bob.sovr") ? BOB : null },
  );
  const home = await Home.create({
    SOVR_SCRT_LCD_URL: lcd.url,
    SOVR_SCRT_CONTRACT_NAMES: CONTRACT,
    SOVR_PASSPHRASE: "a passphrase for one test",
  });
  const { address, mnemonic } = new Wallet();
  await home.run("sovr", ["restore", "--custody", "env"], mnemonic);
  await home.setPolicy(address, POLICY);
  const agent = await Agent.connect(home);
  assert.equal(await receiveAddress(agent, "scrt"), address);
  return { agent, address, lcd };
}

function signed(lcd: SecretLcd, payment: Payment, address: string): Decoded {
  const tx = lcd.broadcasts.at(0);
  assert.ok(tx);
  assert.deepEqual([payment.state, payment.txid, tx.signer], ["submitted", tx.hash, address]);
  assert.equal(tx.body.timeout_height, String(HEIGHT + 100));
  assert.equal(tx.auth.signer_infos.at(0)?.sequence, SEQUENCE);
  return tx;
}

function message({ messages }: Decoded["body"], type: string): Uint8Array {
  assert.deepEqual(
    messages.map((any) => any.type_url),
    [type],
  );
  return Buffer.concat(messages.map((any) => any.value));
}
