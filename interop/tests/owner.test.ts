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
