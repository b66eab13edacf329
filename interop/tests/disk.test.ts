// A home on a file system that is really full.
import assert from "node:assert/strict";
import { readdir } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";
import { Home, programPath } from "../support/home.ts";
import { Agent } from "../support/mcp.ts";
import { run, tempDir } from "../support/system.ts";

const SANDBOX = { SOVR_PASSPHRASE: "an interop passphrase", SOVR_BTC_NETWORK: "sandbox" };

// The mount is private to this script, and ends with it.
const ON_A_FULL_DISK = `
  mount -t tmpfs -o size=8m,mode=700 full "$DISK" && cp -a "$SOVR_MCP_HOME/." "$DISK" || exit 9
  while printf '%s\\n' 'a line' >>"$DISK/filler"; do cat /dev/zero >>"$DISK/filler"; done 2>/dev/null
  exec "$@" --home "$DISK"`;

test("a backup to another disk is whole while the home's is full", async () => {
  const home = await Home.create(SANDBOX);
  const made = await home.run("sovr", ["--json", "init", "--name", "buyer"]);
  const { btcAddress: to } = JSON.parse(made) as { btcAddress: string };
  await home.run("sovr", ["faucet", "buyer", "0.01"]);
  await home.run("sovr", ["secret", "add", "TOKEN"], "a planted value");
  const agent = await Agent.connect(home);
  await agent.call("sovr_payment_send", { chain: "btc", to, amount: "0.0004" });
  const { invoiceId } = await agent.call<{ invoiceId: string }>("sovr_invoice_create", { chain: "btc", amount: "0.0002" });
  await agent.close();

  const [disk, elsewhere] = [await tempDir("full"), await tempDir("backup")];
  const archive = join(elsewhere, "buyer.age");
  const backup = [programPath("sovr"), "backup", "--vault", "--out", archive];
  const args = ["--mount", "--map-root-user", "sh", "-c", ON_A_FULL_DISK, "sh", ...backup];
  const { status, stderr } = await run("unshare", args, { ...home.env, DISK: disk, TMPDIR: disk });
  assert.equal(status, 0, stderr);
  assert.match(stderr, /not on record.*No space left on device/);
  assert.deepEqual(await readdir(elsewhere), ["buyer.age"]);

  const restored = await Home.create(SANDBOX);
  await restored.run("sovr", ["restore", "--from", archive]);
  await restored.run("sovr", ["audit", "verify", "buyer"]);
  assert.match(await restored.run("sovr", ["status", "buyer"]), /0\.0004 BTC spent/);
  assert.match(await restored.run("sovr", ["secret", "list"]), /TOKEN/);
  const invoice = await (await Agent.connect(restored)).call<{ state: string }>("sovr_invoice_status", { invoiceId });
  assert.equal(invoice.state, "unpaid");
});
