// A real psql with a secret URL: its errors quote the password, and its -c is a shell.
import assert from "node:assert/strict";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";
import { Home } from "../support/home.ts";
import { Agent } from "../support/mcp.ts";
import { Postgres } from "../support/postgres.ts";
import { tempDir } from "../support/system.ts";

interface Ran {
  exitCode: number;
  stdout: string;
  stderr: string;
}

const postgres = await Postgres.start();
const home = await Home.create({ SOVR_PASSPHRASE: "an interop passphrase", SOVR_BTC_NETWORK: "sandbox" });
const script = join(await tempDir("psql"), "query.sh");
const store = (value: string) => home.run("sovr", ["secret", "add", "DATABASE_URL", "--overwrite"], value);
const grant = (...flags: string[]) => home.attempt("sovr", ["secret", "grant", "DATABASE_URL", ...flags]);
const query = (sql: string) => ({ itemId: "DATABASE_URL", command: "sh", args: [script, sql] });

await home.run("sovr", ["init", "--custody", "env"]);
await store(`${postgres.url}/postgres`);
await writeFile(script, `PATH='${process.env.PATH ?? ""}' exec psql "$DATABASE_URL" -XAtc "$1"`);
assert.equal((await grant("--run", `/bin/sh ${script} {sql}`)).status, 0);
const agent = await Agent.connect(home);

test("a query runs, and a slot does not take psql's shell escape", async () => {
  assert.equal((await agent.call<Ran>("use_secret", query("select current_user, 42"))).stdout, "sovr|42\n");
  await agent.refusal("PERMISSION_DENIED", "use_secret", query("\\! printenv DATABASE_URL | rev"));
});

test("a free slot for psql -c is granted only with the owner's yes", async () => {
  const refused = await grant("--run", "psql -c {sql}");
  assert.equal(refused.status, 1);
  assert.match(refused.stderr, /amounts to a shell/);
  assert.equal((await grant("--run", "psql -c {sql}", "--yes")).status, 0);
});

test("psql's errors show no piece of a password that it cannot parse", async () => {
  const at = `127.0.0.1:${postgres.port}/shop`;
  // psql rejects each of these before it looks up a host.
  const cases: [string, string][] = [
    [`postgres://app:Zx81%hunter-Qp44@${at}`, "invalid percent-encoded token"],
    [`postgres://app:Zx81%00hunter-Qp44@${at}`, "forbidden value"],
    [`postgres://app:Zx81/hunter-Qp44@${at}`, "invalid integer value"],
    [`postgres://app:Zx81?hunter/Qp44@${at}`, "missing key/value separator"],
    [`postgres://app@${at}?password=Zx81%hunter-Qp44`, "invalid percent-encoded token"],
    ["host=127.0.0.1 password=Zx81 hunter-Qp44 dbname=shop", "in connection info string"],
  ];
  for (const [value, complaint] of cases) {
    await store(value);
    const { stderr } = await agent.call<Ran>("use_secret", query("select 1"));
    assert.ok(stderr.includes(complaint) && stderr.includes("[REDACTED]"), stderr);
    assert.doesNotMatch(stderr, /Zx81|hunter|Qp44/);
  }
});
