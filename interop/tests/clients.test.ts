// Claude Code, Codex, Gemini CLI and opencode without a terminal, each configured by `sovr setup --write`.
import { AGENT, CLAUDE_CODE, CODEX, GEMINI, OPENCODE, payment, SEND, User } from "../support/clients.ts";
import assert from "node:assert/strict";
import { once } from "node:events";
import { readFile, writeFile } from "node:fs/promises";
import { createServer, type IncomingMessage } from "node:http";
import type { AddressInfo, Socket } from "node:net";
import { join } from "node:path";
import { test } from "node:test";
import { PNG } from "pngjs";
import { programPath } from "../support/home.ts";
import type { Refusal } from "../support/mcp.ts";
import { modelFolder } from "../support/model.ts";
import type { Found, Saved } from "../support/notes.ts";
import type { ScriptedModel } from "../support/scripted-model.ts";
import { atEnd, daemon, freePort, serve } from "../support/system.ts";
import type { Payment } from "../support/wallet.ts";

/** The most that a result holds by default. */
const RESULT_BYTES = 11_900;
const HUB = "hub.test";
const PROXY_LOGIN = "me:proxy-password";

const image = PNG.sync.write(new PNG({ width: 32, height: 32 }));
const site = await serve((request, response) => {
  if (request.url === "/image") response.writeHead(200, { "content-type": "image/png" }).end(image);
  else response.end("x".repeat(Number(request.url?.slice(1))));
});

/** A proxy that refuses every tunnel, and notes the login of each to the model hub. */
async function startProxy(): Promise<{ url: string; logins: string[] }> {
  const logins: string[] = [];
  const proxy = createServer().on("connect", ({ url, headers }: IncomingMessage, socket: Socket) => {
    if (url === `${HUB}:443`) logins.push(atob(headers["proxy-authorization"]?.replace("Basic ", "") ?? ""));
    socket.on("error", () => undefined).end("HTTP/1.1 403 Forbidden\r\n\r\n");
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  atEnd(() => Promise.resolve(proxy.close()));
  return { url: `http://${PROXY_LOGIN}@127.0.0.1:${(proxy.address() as AddressInfo).port}`, logins };
}

async function startServer(user: User): Promise<string> {
  const address = `127.0.0.1:${await freePort()}`;
  await daemon(programPath("sovr"), ["serve", "--listen", address], { env: user.home.env, ready: () => fetch(`http://${address}/healthz`) });
  return `http://${address}`;
}

async function paysWithinThePolicy(user: User, model: ScriptedModel): Promise<void> {
  const small = await model.call<Payment>(SEND, { ...payment("0.0001"), wait_for_previous: true });
  assert.equal(small.body.state, "submitted", small.text);

  const { body: stopped } = await model.call<Refusal>(SEND, payment("0.0006"));
  const { approvalId = "" } = stopped;
  assert.match(`${stopped.code} ${stopped.message}`, /^APPROVAL_REQUIRED|^APPROVAL_DECLINED .*still open/);
  assert.ok(stopped.hint.includes(approvalId) && stopped.hint.includes("sovr console"), stopped.hint);
  assert.deepEqual(await user.paid(), ["0.0001"]);

  await user.home.run("sovr", ["approve", approvalId]);
  const approved = { ...payment("0.0006"), approvalId };
  const [{ body: first }, { body: again }] = [await model.call<Payment>(SEND, approved), await model.call<Payment>(SEND, approved)];
  assert.deepEqual([first.duplicate, again.duplicate, again.txid], [false, true, first.txid]);
  assert.deepEqual(await user.paid(), ["0.0001", "0.0006"]);
}

async function seesAnImage(model: ScriptedModel): Promise<void> {
  const { body, images } = await model.call("sovr_fetch", { url: `${site}/image` });
  assert.deepEqual([body.status, images], [200, [image.toString("base64")]]);
}

async function seesTheLongestResultWhole(model: ScriptedModel): Promise<void> {
  const fetched = async (bytes: number) => (await model.call("sovr_fetch", { url: `${site}/${bytes}`, maxBytes: bytes })).body;
  const bytes = 10_000 + RESULT_BYTES - JSON.stringify(await fetched(10_000)).length;
  const longest = await fetched(bytes);
  assert.ok(longest.body === "x".repeat(bytes), "the client cut it");
  assert.equal(JSON.stringify(longest).length, RESULT_BYTES);
}

async function keepsNotes(model: ScriptedModel): Promise<void> {
  const save = async (note: object) => (await model.call<Saved>("sovr_memory_save", note)).body.id;
  const search = async (args: object) => (await model.call<Found>("sovr_memory_search", args)).body.results.map(({ id }) => id);
  const allergy = await save({ text: "Priya cannot eat peanuts.", tags: ["people"], at: "2024-05-03" });
  const rent = await save({ text: "Rent is due on the first of each month." });

  assert.equal((await search({ query: "who has a food allergy?" }))[0], allergy);
  assert.deepEqual(await search({}), [rent, allergy]);
  const { body } = await model.call("sovr_memory_forget", { ids: [allergy] });
  assert.deepEqual([body.forgotten, await search({})], [[allergy], [rent]]);
}

for (const client of [CLAUDE_CODE, CODEX, GEMINI, OPENCODE]) {
  test(`${client.name} starts sovr`, async (t) => {
    const proxy = await startProxy();
    const user = await User.create(client, { HTTPS_PROXY: proxy.url, NO_PROXY: "127.0.0.1", HF_ENDPOINT: `https://${HUB}` });
    await user.grantSecret(site);
    await user.setup();
    await user.headless(async (model) => {
      await t.test("it pays, is stopped at the threshold, and pays once after approval", () => paysWithinThePolicy(user, model));
      await t.test("its model sees the longest result whole", () => seesTheLongestResultWhole(model));
      await t.test("its model sees an image", () => seesAnImage(model));
      await t.test("the server reaches the model hub through a proxy with a login", async () => {
        const { text } = await model.call("arkivector_upsert", { collection: "memory", entities: [{ id: "a", document: "a note" }] });
        assert.equal(proxy.logins[0], PROXY_LOGIN, text);
      });
    });
  });

  test(`${client.name} saves, recalls, lists and forgets`, async () => {
    const user = await User.create(client);
    await user.home.run("sovr", ["memory", "setup", "--from", modelFolder()]);
    await user.setup();
    await user.headless(keepsNotes);
  });

  test(`${client.name} dials sovr serve with a key from its environment`, async () => {
    const user = await User.create(client);
    await user.grantSecret(site);
    const added = await user.home.run("sovr", ["--json", "key", "add", "client", "--scopes", "wallet,secrets"]);
    user.env.SOVR_API_KEY = (JSON.parse(added) as { key: string }).key;
    await user.setup(AGENT, "--tools", "wallet,secrets", "--http", await startServer(user));
    await user.headless(async (model) => {
      await paysWithinThePolicy(user, model);
      await seesAnImage(model);
    });
  });

  test(`${client.name} dials sovr serve without a key`, async () => {
    const user = await User.create(client);
    await user.home.run("sovr", ["memory", "create", "shared", "--dimensions", "2"]);
    await user.setup("--http", await startServer(user));
    await user.headless(async (model) => {
      assert.equal((await model.call("arkivector_count", { collection: "shared" })).body.count, 0);
    });
  });
}

test("codex waits for a server that is slow to start", async () => {
  const user = await User.create(CODEX);
  await user.setup();
  const [config, slow] = [join(user.folder, ".codex/config.toml"), join(user.folder, "slow")];
  await writeFile(slow, `#!/bin/sh\nsleep 3\nexec '${programPath("sovr")}' "$@"\n`, { mode: 0o700 });
  await writeFile(config, (await readFile(config, "utf8")).replace(/^command = .*/m, `command = "${slow}"`));
  await user.headless(() => Promise.resolve());
  assert.ok(user.model.log[0]?.includes(SEND));
});
