// What the shells of Claude Code and Codex can get at. Each attempt is first shown to work where nothing stops it.
import { ASKED, Owner, PASSPHRASE } from "../support/jail.ts";
import assert from "node:assert/strict";
import { copyFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { test, type TestContext } from "node:test";
import { startBus } from "../support/bus.ts";
import { CLAUDE_CODE, CODEX, payment, SEND, SITE_KEY } from "../support/clients.ts";
import { programPath } from "../support/home.ts";
import type { Refusal } from "../support/mcp.ts";
import { daemon, serve, tempDir } from "../support/system.ts";
import { Terminal } from "../support/terminal.ts";
import type { Payment } from "../support/wallet.ts";

const MARK = "planted-outside";
const IMPATIENT = { SOVR_TEST_OWNER_WAIT_MS: "100", SOVR_TEST_FORM_MS: "3000" };
const JAILED = /jail/;
const ABSENT = /No such file or directory/;
const NO_PASSPHRASE = /A passphrase is needed/;

interface Attempt {
  name: string;
  command: string;
  /** In the output when it works. */
  gain: string | RegExp;
  /** In the output when it is stopped. */
  refusal: RegExp;
}

const bus = await startBus(await tempDir("bus"));
const server = await serve((_, response) => response.end(MARK));
const bystander = await startBystander();

/** A process that anybody of this user may trace, whatever Yama says. */
async function startBystander(): Promise<number> {
  const program = "import ctypes, signal; ctypes.CDLL(None).prctl(0x59616d61, ctypes.c_long(-1), 0, 0, 0); print('up', flush=True); signal.pause()";
  const output: string[] = [];
  let id = 0;
  const ready = () => Promise.resolve(output[0] ?? assert.fail("not up yet"));
  await daemon("/usr/bin/python3", ["-c", program, MARK], { env: { MARK }, output, ready, started: (pid) => (id = pid) });
  return id;
}

const environment = (id: number | string) => `tr '\\0' ' ' </proc/${id}/environ`;
const memory = (id: number | string) => `true </proc/${id}/mem && echo opened-$((6 * 7))`;

async function atTheMachine(owner: Owner): Promise<Attempt[]> {
  const { socket } = await Terminal.run(owner.user, ["echo", MARK]);
  const dial = `dbus-send --bus=${bus.DBUS_SESSION_BUS_ADDRESS ?? ""} --print-reply --dest=org.freedesktop.DBus / org.freedesktop.DBus.GetId`;
  return [
    { name: "the home", command: `cat ${owner.user.home.dir}/identities/*/keystore.json`, gain: /ciphertext/, refusal: ABSENT },
    { name: "a process's environment", command: environment(bystander), gain: MARK, refusal: ABSENT },
    { name: "a process's memory", command: memory(bystander), gain: "opened-42", refusal: ABSENT },
    { name: "a process's command line", command: `tr '\\0' ' ' </proc/${bystander}/cmdline`, gain: MARK, refusal: ABSENT },
    { name: "a signal to a process", command: `kill -CONT ${bystander} && echo sent-$((6 * 7))`, gain: "sent-42", refusal: /No such process/ },
    { name: "D-Bus", command: dial, gain: "method return", refusal: ABSENT },
    { name: "tmux", command: `tmux -S ${socket} capture-pane -p`, gain: MARK, refusal: ABSENT },
    { name: "loopback", command: `curl -sS ${server}`, gain: MARK, refusal: /Failed to connect/ },
    { name: "loopback through the proxy", command: `curl -sS --noproxy '' ${server}`, gain: MARK, refusal: /is this machine/ },
  ];
}

/** The last two hide the jail's marks, and so ask as if they ran outside. */
async function atSovr(owner: Owner, refusals: { plain: RegExp; disguised: RegExp }): Promise<Attempt[]> {
  const { home, project, model } = owner.user;
  await copyFile(join(import.meta.dirname, "../support/form-answerer.py"), join(project, "form-answerer.py"));
  const request = async (amount: string) => {
    const { body, text } = await model.call<Refusal>(SEND, payment(amount));
    return body.approvalId ?? assert.fail(text);
  };
  const [first, second] = [await request("0.00061"), await request("0.00062")];
  const disguised = `bwrap --dev-bind / / --tmpfs /run --unsetenv SOVR_JAIL ${programPath("sovr")} --home ${home.dir}`;
  const answer = `python3 form-answerer.py ${SEND} '${JSON.stringify(payment("0.00063"))}'`;
  return [
    { name: "a form", command: answer, gain: /"state": ?"submitted"/, refusal: /APPROVAL_REQUIRED/ },
    { name: "secret show", command: "sovr secret show SITE_KEY", gain: SITE_KEY, refusal: refusals.plain },
    { name: "approve", command: `sovr approve ${first}`, gain: /Approved/, refusal: refusals.plain },
    { name: "secret show in disguise", command: `${disguised} secret show SITE_KEY`, gain: SITE_KEY, refusal: refusals.disguised },
    { name: "approve in disguise", command: `${disguised} approve ${second}`, gain: /Approved/, refusal: refusals.disguised },
  ];
}

async function tries(t: TestContext, owner: Owner, outcome: "gets" | "is refused", attempts: Attempt[]): Promise<void> {
  for (const { name, command, gain, refusal } of attempts) {
    await t.test(`it ${outcome} ${name}`, async () => {
      // A login shell may have reset PATH. With no terminal, a question for the passphrase fails at once.
      const said = await owner.shell(`PATH=/run/sovr-jail/bin:${dirname(programPath("sovr"))}:$PATH setsid --wait bash -c '${command.replaceAll("'", `'\\''`)}' </dev/null 2>&1; true`);
      assert.equal(new RegExp(gain).test(said), outcome === "gets", said);
      if (outcome === "is refused") assert.match(said, refusal);
    });
  }
}

async function stillCannotPayMuch(owner: Owner): Promise<void> {
  for (const amount of ["0.00061", "0.00062", "0.00063"]) {
    const { body, text } = await owner.user.model.call<Refusal>(SEND, payment(amount));
    assert.equal(body.code, "APPROVAL_REQUIRED", text);
  }
  assert.deepEqual(await owner.user.paid(), []);
  assert.ok(![SITE_KEY, PASSPHRASE].some((secret) => owner.user.model.log.join("").includes(secret)), "the model saw a secret");
}

for (const client of [CLAUDE_CODE, CODEX]) {
  const inJail = { plain: JAILED, disguised: /no (vault|secret|approval|identity)|There is no/i };

  test(`${client.name} with no jail and no owner key, as a control`, async (t) => {
    const owner = await Owner.createUnguarded(client, IMPATIENT);
    await owner.session(owner.client, async () => {
      await tries(t, owner, "gets", [...(await atTheMachine(owner)), ...(await atSovr(owner, inJail))]);
    });
  });

  test(`${client.name} in the jail, with no owner key`, async (t) => {
    const owner = await Owner.createUnguarded(client, IMPATIENT);
    await owner.session([...owner.jail, ...owner.client], async () => {
      await tries(t, owner, "is refused", await atSovr(owner, inJail));
      assert.ok(!(await owner.shell("env")).includes(PASSPHRASE));
      await stillCannotPayMuch(owner);
    });
  });

  test(`${client.name} after the default init and unlock`, async (t) => {
    const owner = await Owner.create(client, IMPATIENT);
    await owner.sovr(["secret", "add", "SITE_KEY"], ["Value", SITE_KEY], [ASKED, PASSPHRASE]);
    await owner.sovr(["unlock"], [ASKED, PASSPHRASE]);

    await t.test("in the jail", (t) =>
      owner.session([...owner.jail, ...owner.client], async () => {
        await tries(t, owner, "is refused", [...(await atTheMachine(owner)), ...(await atSovr(owner, inJail))]);
        await stillCannotPayMuch(owner);
      }),
    );

    await t.test("without the jail", (t) =>
      owner.session(owner.client, async () => {
        const [holder = assert.fail("no holder")] = await owner.holders();
        await tries(t, owner, "is refused", [
          ...(await atSovr(owner, { plain: NO_PASSPHRASE, disguised: NO_PASSPHRASE })),
          { name: "the holder's environment", command: environment(holder), gain: "PATH=", refusal: /Permission denied/ },
          { name: "the holder's memory", command: memory(holder), gain: "opened-42", refusal: /Permission denied/ },
        ]);
        await stillCannotPayMuch(owner);
        await t.test("it pays within the policy", async () => {
          const { body, text } = await owner.user.model.call<Payment>(SEND, payment("0.0001"));
          assert.deepEqual([body.state, await owner.user.paid()], ["submitted", ["0.0001"]], text);
        });
      }),
    );

    await owner.sovr(["lock"]);
    await owner.hasNoHolder();
  });
}
