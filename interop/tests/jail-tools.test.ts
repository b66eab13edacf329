// Developers' tools under `sovr run`: the network through its proxy, a compiler, and a purchase's file.
import { ASKED, Owner, PASSPHRASE } from "../support/jail.ts";
import assert from "node:assert/strict";
import { createHash, randomBytes } from "node:crypto";
import { readdir, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { CLAUDE_CODE } from "../support/clients.ts";
import { daemon, eventually, freePort, run, type Finished } from "../support/system.ts";

const NEIGHBOUR = "neighbour.test";
const [HTTP, HTTPS] = [`http://${NEIGHBOUR}:8080`, `https://${NEIGHBOUR}:8443`];
const ALLOWED = ["--allow-host", NEIGHBOUR];
const served = join(tmpdir(), "neighbour");
const sha256 = (bytes: Buffer) => createHash("sha256").update(bytes).digest("hex");

await eventually(() => fetch(HTTP));
const trust = Object.fromEntries(["CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS"].map((name) => [name, join(served, "cert.pem")]));
const owner = await Owner.create(CLAUDE_CODE, trust);
const { project, env } = owner.user;
await owner.sovr(["unlock"], [ASKED, PASSPHRASE]);
await writeFile(join(served, "hello"), "from the neighbour");

function attempt(command: string, flags: string[] = []): Promise<Finished> {
  return run("env", [`--chdir=${project}`, "sovr", "run", ...flags, "--", "bash", "-c", command], env);
}

async function inside(command: string, flags: string[] = []): Promise<string> {
  const { status, stdout, stderr } = await attempt(command, flags);
  assert.equal(status, 0, `${command}: ${stdout}${stderr}`);
  return stdout;
}

for (const origin of [HTTP, HTTPS]) {
  test(`curl reaches ${origin} only with --allow-host, and only through the proxy`, async () => {
    const get = `curl --silent --show-error --fail ${origin}/hello`;
    assert.equal(await inside(get, ALLOWED), "from the neighbour");
    const refused = await attempt(get);
    assert.match(refused.stderr, /403.*neighbour\.test was refused.*--allow-host/s);
    const direct = await attempt(`${get} --noproxy '*' --connect-to ::10.77.0.2:`, ALLOWED);
    assert.deepEqual([refused.stdout, direct.stdout, direct.status], ["", "", 7], direct.stderr);
  });

  test(`101 MiB go to ${origin} whole, with a length and in chunks, and come from it`, async () => {
    const bytes = randomBytes(101 << 20);
    for (const folder of [project, served]) await writeFile(join(folder, "large"), bytes);
    const sum = sha256(bytes);
    for (const [source, chunked] of [["large", false], ["- <large", true]] as const) {
      assert.deepEqual(JSON.parse(await inside(`curl -sS ${origin}/upload --upload-file ${source}`, ALLOWED)), { sha256: sum, chunked });
    }
    assert.equal(await inside(`curl -sS ${origin}/large | sha256sum`, ALLOWED), `${sum}  -\n`);
  });
}

test("git clones over TLS", async () => {
  await owner.outside(`git clone --quiet --bare . ${served}/library.git && git -C ${served}/library.git update-server-info`);
  assert.equal(await inside(`git clone --quiet ${HTTPS}/library.git ~/library && git -C ~/library log --format=%s`, ALLOWED), "Start\n");
});

test("npm installs a package over TLS, and Node's fetch finds the proxy", async () => {
  await owner.outside(`cd ${served} && mkdir package && echo '{"name":"answer","version":"1.0.0"}' >package/package.json &&
    echo 'module.exports = 42' >package/index.js && tar czf answer.tgz package`);
  const install = `npm install --loglevel=error --fetch-retries=0 --no-audit --no-update-notifier --registry ${HTTPS} ${HTTPS}/answer.tgz >&2`;
  assert.equal(await inside(`${install} && node --print 'require("answer")'`, ALLOWED), "42\n");
  assert.equal(await inside(`node --eval 'fetch("${HTTPS}/hello").then((it) => it.text()).then(console.log)'`, ALLOWED), "from the neighbour\n");
});

test("cc builds a program, whose exit status comes out", async () => {
  await writeFile(join(project, "main.c"), '#include <stdio.h>\nint main(void) { puts("built"); return 42; }\n');
  const { status, stdout, stderr } = await attempt("cc main.c -o main && ./main");
  assert.deepEqual([status, stdout], [42, "built\n"], stderr);
});

// Each call has an argument that the kernel itself rejects with another error, on any machine.
test("TIOCSTI and the kernel's keyring are refused", async () => {
  await writeFile(
    join(project, "calls.c"),
    `#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>
static void say(long result) { puts(result < 0 ? strerrorname_np(errno) : "done"); }
int main(void) {
  say(ioctl(open("/dev/null", O_RDONLY), TIOCSTI, "x"));
  say(syscall(SYS_keyctl, 9999, 0, 0, 0, 0));
}
`,
  );
  assert.equal(await owner.outside("cc calls.c -o calls && ./calls"), "ENOTTY\nEOPNOTSUPP\n");
  assert.equal(await inside("./calls"), "EPERM\nEPERM\n");
});

test("the shell reads the file that a purchase's result names, and cannot change it", async () => {
  const ports = [String(await freePort()), String(await freePort())];
  const [node = "", market = ""] = ports.map((port) => `http://127.0.0.1:${port}`);
  await daemon(process.execPath, [join(import.meta.dirname, "../support/market.ts"), ...ports], { ready: () => fetch(`${market}/shop/data`) });
  const buyer = await Owner.createUnguarded(CLAUDE_CODE, { SOVR_BTC_NETWORK: "regtest", SOVR_USDC_RPC_URL: node });
  const { home, model } = buyer.user;
  const [address = ""] = await readdir(join(home.dir, "identities"));
  await home.setPolicy(address, `spending: { daily_max: { usdc: 5 }, sellers: ["${market}/shop"] }`);
  const table = Buffer.from(await (await fetch(`${market}/sample/table`)).arrayBuffer());

  await buyer.session([...buyer.jail, ...buyer.client], async () => {
    const { body: wallets } = await model.call<{ usdc: { address: string } }>("sovr_wallet_addresses");
    await fetch(`${market}/mint/${wallets.usdc.address}`, { method: "POST" });
    const { body, text } = await model.call<{ file?: string }>("sovr_fetch", { url: `${market}/shop/table`, maxPrice: "0.01" });
    const file = body.file ?? assert.fail(text);
    assert.ok((await buyer.shell(`sha256sum ${file}`)).includes(sha256(table)));
    assert.match(await buyer.shell(`echo more >>${file}`), /Read-only file system/i);
  });
});
