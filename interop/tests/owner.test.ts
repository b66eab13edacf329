// The separate-user boundary between two real users, and the owner's files in others' tools.
import assert from "node:assert/strict";
import { chmod, chown, copyFile, mkdir, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";
import { Home, programPath } from "../support/home.ts";
import { daemon, freePort, run, tempDir } from "../support/system.ts";
import { becoming, DAEMON, NOBODY, runAs } from "../support/users.ts";

const [SERVICE, AGENT] = [DAEMON, NOBODY];
const PASSPHRASE = { SOVR_PASSPHRASE: "an interop passphrase", SOVR_BTC_NETWORK: "sandbox" };

const shared = await tempDir("users");
const [sovr, folder] = [join(shared, "sovr"), join(shared, "home")];
await chmod(shared, 0o755);
await copyFile(programPath("sovr"), sovr);

test("an agent under another user pays within its caps, and reaches nothing else", async () => {
  await mkdir(folder, { mode: 0o700 });
  await chown(folder, SERVICE, SERVICE);
  const { env } = await Home.create({ ...PASSPHRASE, HOME: folder, SOVR_MCP_HOME: folder });
  const owner = async <T>(...args: string[]) => {
    const { status, stdout } = await runAs(SERVICE, [sovr, "--json", ...args], env);
    assert.equal(status, 0, stdout);
    return JSON.parse(stdout) as T;
  };
  const { address } = await owner<{ address: string }>("init", "--name", "buyer");
  const { btcAddress: to } = await owner<{ btcAddress: string }>("init", "--name", "shop");
  await owner("faucet", "buyer", "0.01");
  const { key } = await owner<{ key: string }>("key", "add", "agent", "--scopes", "identity,wallet", "--identity", "buyer");
  const listen = `127.0.0.1:${await freePort()}`;
  await daemon("setpriv", becoming(SERVICE, [sovr, "serve", "--listen", listen]), { env, ready: () => fetch(`http://${listen}/healthz`) });

  const call = async (user: number, name: string, args: object = {}) => {
    const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method: "tools/call", params: { name, arguments: args } });
    const { stdout } = await runAs(user, ["curl", "--silent", "--oauth2-bearer", key, "--json", body, `http://${listen}/mcp`]);
    const { result } = JSON.parse(stdout) as { result: { content: [{ text: string }] } };
    return JSON.parse(result.content[0].text) as Partial<Record<string, string>>;
  };
  const protection = async (user: number) => (await call(user, "sovr_identity_status")).protection;
  assert.deepEqual([await protection(AGENT), await protection(SERVICE), await protection(0)], ["separate-user", "model", "model"]);
  assert.match((await runAs(SERVICE, [sovr, "doctor", "--agent-uid", String(AGENT)], env)).stdout, /protection +separate-user/);

  const large = { chain: "btc", to, amount: "0.0008" };
  const { approvalId = "" } = await call(AGENT, "sovr_payment_send", large);
  const identity = join(folder, "identities", address);
  for (const command of [
    [sovr, "approve", approvalId],
    [sovr, "set-autonomy", "buyer", "--mode", "sovereign"],
    [sovr, "mcp", "--identity", "buyer"],
    ["cat", join(identity, "keystore.json")],
    ["touch", join(identity, "sovr-policy.yaml")],
  ]) {
    const { status, stderr } = await runAs(AGENT, command, env);
    assert.ok(status !== 0 && stderr.includes("Permission denied"), `${command.join(" ")}: ${stderr}`);
  }
  assert.equal((await call(AGENT, "sovr_payment_send", large)).code, "APPROVAL_REQUIRED");
  await owner("approve", approvalId);
  assert.ok((await call(AGENT, "sovr_payment_send", { ...large, approvalId })).txid);

  await chmod(folder, 0o755);
  assert.equal(await protection(AGENT), "model");
});

test("without keys, a server answers its own user alone, over IPv4 and IPv6", async () => {
  const definition = { name: "notes", column: { type: "vector", dimensions: 2 }, index: { method: "none", opclass: "vector_l2_ops" } };
  const listing = { jsonrpc: "2.0", id: 1, method: "tools/call", params: { name: "arkivector_list_collections" } };
  for (const [host, own, others] of [["127.0.0.1", SERVICE, [AGENT, 0]], ["[::1]", 0, [AGENT]]] as const) {
    const home = join(shared, `keyless-${own}`);
    await mkdir(home, { mode: 0o700 });
    await chown(home, own, own);
    const { env } = await Home.create({ HOME: home, SOVR_MCP_HOME: home });
    const port = await freePort();
    const origin = `http://${host}:${port}`;
    await daemon("setpriv", becoming(own, [sovr, "serve", "--listen", `${host}:${port}`]), { env, ready: () => fetch(`${origin}/healthz`) });
    const curl = async (user: number, path: string, ...args: string[]) =>
      (await runAs(user, ["curl", "--silent", "--write-out", " %{http_code}", ...args, origin + path])).stdout;
    assert.match(await curl(own, "/v1/collections", "--json", JSON.stringify(definition)), / 201$/);

    for (const other of others) {
      for (const [path, ...args] of [
        ["/v1/collections"],
        ["/v1/collections/notes", "--request", "DELETE"],
        ["/v1/collections/notes/scroll", "--json", "{}"],
        ["/mcp", "--json", JSON.stringify(listing)],
        ["/v1/agents/enroll", "--json", "{}"],
      ] as const) {
        assert.match(await curl(other, path, ...args), /another user's.*sovr key add.* 403$/, path);
      }
      assert.equal(await curl(other, "/readyz"), '{"ready":true,"collections":{}} 200');
    }
    // The kernel lists a closed socket as root's.
    const request = String.raw`DELETE /v1/collections/notes HTTP/1.1\r\nHost: localhost\r\n\r\n`;
    await runAs(AGENT, ["bash", "-c", `for _ in {1..50}; do printf '${request}' >/dev/tcp/${host.replace(/[[\]]/g, "")}/${port}; done`]);
    assert.match(await curl(own, "/v1/collections/notes"), / 200$/);

    const added = await runAs(own, [sovr, "--json", "key", "add", "guest", "--scopes", "read"], env);
    assert.match(await curl(AGENT, "/v1/collections", "--oauth2-bearer", (JSON.parse(added.stdout) as { key: string }).key), /notes.* 200$/);
  }
});

test("systemd accepts the unit, and rates it as well confined", async () => {
  const unit = join(shared, "sovr.service");
  const text = await readFile(join(import.meta.dirname, "../../packaging/sovr.service"), "utf8");
  await writeFile(unit, text.replace("/usr/local/bin/sovr", sovr));
  assert.deepEqual(await run("systemd-analyze", ["verify", unit], {}), { status: 0, stdout: "", stderr: "" });
  const rated = await run("systemd-analyze", ["security", "--offline=true", "--threshold=20", unit], {});
  assert.equal(rated.status, 0, rated.stdout + rated.stderr);
});

test("age and tar open an archive", async () => {
  const [home, archive] = [await Home.create(PASSPHRASE), join(shared, "buyer.age")];
  await home.run("sovr", ["init"]);
  await home.run("sovr", ["backup", "--out", archive]);
  // age takes a passphrase only from a terminal.
  const command = ["--quiet", "--return", "--command", 'age --decrypt "$ARCHIVE" | tar --list', "/dev/null"];
  const { stdout } = await run("script", command, { ARCHIVE: archive }, `${PASSPHRASE.SOVR_PASSPHRASE}\n`);
  assert.match(stdout, /manifest\.json.*spend-ledger\.jsonl/s);
});
