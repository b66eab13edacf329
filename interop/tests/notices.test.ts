// Notices, as a real ntfy server hands them to a phone.
import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:net";
import { test } from "node:test";
import { Home } from "../support/home.ts";
import { Agent } from "../support/mcp.ts";
import { Ntfy } from "../support/ntfy.ts";
import { eventually, serve } from "../support/system.ts";
import { receiveAddress } from "../support/wallet.ts";

const SEND = "sovr_payment_send";
const NAME = "Zoë-購買";
const HIGH = 4;

const ntfy = await (await Ntfy.prepare()).start();

/** A funded identity whose notices go to `url`. */
async function announcing(url: string, consoleUrl = "https://console.example/") {
  const home = await Home.create({ SOVR_PASSPHRASE: "an interop passphrase", SOVR_BTC_NETWORK: "sandbox" });
  const { address } = JSON.parse(await home.run("sovr", ["init", "--name", NAME, "--json"])) as { address: string };
  await home.run("sovr", ["faucet", address, "0.025"]);
  const setCap = (btc: string) =>
    home.setPolicy(address, JSON.stringify({
      spending: { per_tx_max: { btc }, daily_max: { btc: "0.002" }, require_human_above: { btc: "0.0005" } },
      autonomy: { auto_freeze_denials: 1 },
      approval: { notify_url: url, console_url: consoleUrl },
    }));
  await setCap("0.001");
  const agent = await Agent.connect(home);
  const to = await receiveAddress(agent, "btc");
  const ask = async () => (await agent.refusal("APPROVAL_REQUIRED", SEND, { chain: "btc", to, amount: "0.0008", memo: "planted-memo" })).approvalId ?? "";
  return { home, address, agent, to, ask, setCap };
}

test("an approval and an auto-freeze arrive with their title, priority, link and text", async () => {
  const { home, address, to, ask } = await announcing(`http://${ntfy.host}/asks`);
  const id = await ask();
  await ntfy.read("asks", 1);
  await home.run("sovr", ["deny", id]);
  const notices = (await ntfy.read("asks", 2)).map(({ title, priority, click, message }) => ({ title, priority, click, message }));
  const [overview, request] = ["https://console.example/", `https://console.example/requests/${id}`];
  assert.deepEqual(notices, [
    { priority: HIGH, click: request, title: "Approval needed", message: `${NAME} (${address}) waits for your approval of sending 0.0008 BTC to ${to} on btc sandbox.\n${request}` },
    { priority: HIGH, click: overview, title: "Frozen", message: `${NAME} (${address}) was frozen after 1 denials in a row.\n${overview}` },
  ]);
});

test("a stuck payment arrives with its cause and remedy", async () => {
  const { home, agent, to, setCap } = await announcing(`http://${ntfy.host}/stuck`);
  await agent.close();
  const doomed = await Agent.connect(home.with({ SOVR_TEST_FAULT: "crash:send.stored" }));
  await assert.rejects(doomed.call(SEND, { chain: "btc", to, amount: "0.0004", memo: "planted-memo" }));
  await setCap("0.0001");
  await Agent.connect(home.with({ SOVR_TEST_RECONCILE_MS: "200" }));
  const [notice] = await ntfy.read("stuck", 1);
  assert.deepEqual([notice?.title, notice?.priority], ["Payment stuck", HIGH]);
  assert.match(notice?.message ?? "", /^Zoë-購買 .* stuck payment of 0\.0004 BTC .*per_tx_max.*sovr payment cancel [0-9a-f]{16}/);
  assert.doesNotMatch(JSON.stringify(notice), /planted/);
});

test("a secret's use shows its label, and no value, path, query, header or body", async () => {
  const { home, agent } = await announcing(`http://${ntfy.host}/secrets`, "https://me:planted-login@bücher.example/übersicht\n");
  const api = await serve((_, response) => response.end());
  await home.run("sovr", ["secret", "add", "Schlüssel-鍵"], "planted-value");
  await home.run("sovr", ["secret", "grant", "Schlüssel-鍵", "--url", `${api}/v1`, "--method", "POST", "--ask"]);
  const request = { url: `${api}/v1/planted-path?token=planted-query`, method: "POST", headers: { "x-note": "planted-header" }, body: "planted-body" };
  const { approvalId = "" } = await agent.refusal("APPROVAL_REQUIRED", "sovr_fetch", request);
  const [notice] = await ntfy.read("secrets", 1);
  assert.match(notice?.message ?? "", /using the secret "Schlüssel-鍵"/);
  assert.equal(notice?.click, `https://xn--bcher-kva.example/%C3%BCbersicht/requests/${approvalId}`);
  assert.doesNotMatch(JSON.stringify(notice), /planted/);
});

test("a protected topic takes a password or a token, and a refusal says so", async () => {
  await ntfy.admin(["user", "add", "owner"], { NTFY_PASSWORD: "p@ss wörd" });
  await ntfy.admin(["access", "everyone", "private", "read-only"]);
  await ntfy.admin(["access", "owner", "private", "write-only"]);
  const token = /tk_\w+/.exec(await ntfy.admin(["token", "add", "owner"]))?.[0] ?? assert.fail("no token");
  for (const [at, login] of [`owner:${encodeURIComponent("p@ss wörd")}`, `:${token}`].entries()) {
    await (await announcing(`http://${login}@${ntfy.host}/private`)).ask();
    await ntfy.read("private", at + 1);
  }
  for (const [path, advice] of [["private", /403.*USER:PASSWORD/], ["private/", /404.*no slash/]] as const) {
    const { home, ask } = await announcing(`http://${ntfy.host}/${path}`);
    const { stderr } = await home.attempt("sovr", ["deny", await ask()]);
    assert.match(stderr, advice);
    assert.doesNotMatch(stderr, /private/);
  }
});

test("a notice outlasts ntfy's rate limit, also from a command", async () => {
  const strict = await (await Ntfy.prepare({ NTFY_VISITOR_REQUEST_LIMIT_BURST: "1" })).start();
  const { home, ask } = await announcing(`http://${strict.host}/limited`);
  const id = await ask();
  await strict.read("limited", 1);
  assert.equal((await home.attempt("sovr", ["deny", id])).stderr, "");
  assert.equal((await strict.read("limited", 2))[1]?.title, "Frozen");
});

test("a notice that finds ntfy down arrives once it is back", async () => {
  const late = await Ntfy.prepare();
  let tries = 0;
  const down = createServer((socket) => {
    tries += 1;
    socket.destroy();
  }).listen(Number(late.host.split(":")[1]), "127.0.0.1");
  await (await announcing(`http://${late.host}/late`)).ask();
  await eventually(() => (tries ? Promise.resolve() : Promise.reject(new Error("no try yet"))));
  await once(down.close(), "close");
  await late.start();
  assert.equal((await late.read("late", 1))[0]?.title, "Approval needed");
});
