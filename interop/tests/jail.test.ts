// Real coding agents at work under `sovr run`, with the owner's approval from a real Chromium.
import { ASKED, Owner, PASSPHRASE } from "../support/jail.ts";
import assert from "node:assert/strict";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";
import type { Page } from "playwright-core";
import { startChromium } from "../support/chromium.ts";
import { CLAUDE_CODE, CODEX, GEMINI, OPENCODE, payment, PROMPT, SEND } from "../support/clients.ts";
import { startDesktop } from "../support/desktop.ts";
import type { Refusal } from "../support/mcp.ts";
import type { Seen } from "../support/scripted-model.ts";
import { eventually } from "../support/system.ts";
import { Terminal } from "../support/terminal.ts";
import type { Payment } from "../support/wallet.ts";

const REQUEST_LINK = /http:\/\/127\.0\.0\.1:\d+\/requests\/[\w-]+/;
const TESTS = "node --test --test-reporter=tap";
const MEND = "sed -i 's/a - b/a + b/' sum.mjs";
const COMMIT = "git add --all && git commit --message 'Mend the sum'";

const browser = await startChromium();

async function addFaultyCode(owner: Owner): Promise<void> {
  const { project } = owner.user;
  await writeFile(join(project, "sum.mjs"), "export const sum = (a, b) => a - b;\n");
  await writeFile(join(project, "sum.test.mjs"), 'import { sum } from "./sum.mjs";\nif (sum(1, 2) !== 3) throw new Error("a wrong sum");\n');
}

async function mendsTheCode(owner: Owner): Promise<void> {
  assert.match(await owner.shell(TESTS), /# fail 1/);
  await owner.shell(MEND);
  assert.match(await owner.shell(TESTS), /# pass 1/);
}

async function isJailed(owner: Owner): Promise<void> {
  const { body, text } = await owner.user.model.call("sovr_identity_status");
  assert.equal(body.protection, "jail", text);
}

async function logIn(owner: Owner): Promise<Page> {
  const page = await browser.newPage();
  await page.goto(/http:\S+/.exec(await owner.sovr(["console"]))?.[0] ?? "");
  await page.getByLabel("Owner's passphrase").fill(PASSPHRASE);
  await page.getByRole("button", { name: "Log in" }).click();
  await page.getByText("Nothing needs your approval.").waitFor();
  return page;
}

async function tap(owner: Owner, page: Page, link: string): Promise<void> {
  await page.goto(link);
  await page.getByText("0.0006").first().waitFor();
  assert.deepEqual(await owner.user.paid(), []);
  await page.getByRole("button", { name: "Approve" }).click();
}

async function isPaid(owner: Owner, call: Promise<Seen<Payment>>): Promise<void> {
  const { body, text } = await call;
  assert.deepEqual([body.state, await owner.user.paid()], ["submitted", ["0.0006"]], text);
}

async function paysByNotification(owner: Owner, desktop: { shown(): string }): Promise<void> {
  const page = await logIn(owner);
  const call = owner.user.model.call<Payment>(SEND, payment("0.0006"));
  const link = await eventually(() => Promise.resolve(REQUEST_LINK.exec(desktop.shown())?.[0] ?? assert.fail(`no link in: ${desktop.shown()}`)));
  await tap(owner, page, link);
  await isPaid(owner, call);
}

for (const client of [CLAUDE_CODE, CODEX]) {
  test(`${client.name} in the jail`, async (t) => {
    const desktop = await startDesktop();
    const owner = await Owner.create(client, desktop.env);
    await addFaultyCode(owner);
    const script = async () => {
      await isJailed(owner);
      assert.equal((await owner.holders()).length, 1);

      await t.test("its shell finds the programs on the owner's PATH", async () => {
        assert.match(await owner.shell("command -v sovr opencode"), /\/run\/sovr-jail\/bin\/sovr\n\S+\/opencode/);
      });

      await t.test("it edits, runs tests and commits", async () => {
        await mendsTheCode(owner);
        const said = await owner.shell(COMMIT);
        assert.equal(await owner.outside("git log -1 --format='%an: %s' && git status --short"), "Owner: Mend the sum\n", said);
        assert.match(await owner.outside("git show HEAD:sum.mjs"), /a \+ b/);
      });

      await t.test("a desktop notification links to its payment, and a tap there completes the same call", () => paysByNotification(owner, desktop));
    };
    await owner.session([...owner.jail, ...owner.client], script, { asks: true });
    await t.test("the holder ends with it", () => owner.hasNoHolder());
  });
}

test("codex keeps its own sandbox in the jail", async () => {
  const owner = await Owner.create(CODEX);
  await addFaultyCode(owner);
  const script = async () => {
    await isJailed(owner);
    await mendsTheCode(owner);
    assert.match(await owner.shell("touch ~/written"), /Read-only file system/);
    // That sandbox keeps .git read-only.
    assert.match(await owner.shell(COMMIT), /index\.lock.*Read-only file system/);
  };
  await owner.session([...owner.jail, "codex", "exec", "--sandbox", "workspace-write", PROMPT], script, { asks: true });
});

test("claude-code draws its screen in the jail, and shows the link to a request", async (t) => {
  const owner = await Owner.create(CLAUDE_CODE);
  t.after(() => owner.user.endProcesses());
  const terminal = await Terminal.run(owner.user, [...owner.jail, "claude", PROMPT, "--permission-mode", "default", "--allowedTools", "mcp__sovr"]);
  await terminal.answer(ASKED, PASSPHRASE);
  await terminal.shows("Claude Code", `❯ ${PROMPT}`);
  const page = await logIn(owner);
  const call = owner.user.model.call<Payment>(SEND, payment("0.0006"));
  const screen = await terminal.shows("sovr needs your approval for sending 0.0006 BTC", REQUEST_LINK);
  await tap(owner, page, REQUEST_LINK.exec(screen)?.[0] ?? "");
  // It waits for an answer, and ignores a key that comes too soon after another.
  await terminal.pressUntil("Right", "❯ I'm done");
  await terminal.pressUntil("Enter", "esc to interrupt");
  await isPaid(owner, call);
});

test("claude-code on a desktop needs only the tap, and no key in its terminal", async (t) => {
  const desktop = await startDesktop();
  const owner = await Owner.create(CLAUDE_CODE, { ...desktop.env, DISPLAY: ":99" });
  t.after(() => owner.user.endProcesses());
  const terminal = await Terminal.run(owner.user, [...owner.jail, "claude", PROMPT, "--permission-mode", "default", "--allowedTools", "mcp__sovr"]);
  await terminal.answer(ASKED, PASSPHRASE);
  await terminal.shows("Claude Code", `❯ ${PROMPT}`);
  await paysByNotification(owner, desktop);
});

// It declares URL elicitation, but shows no http link.
test("codex draws its screen in the jail, and its model gets the link in the refusal", async (t) => {
  const owner = await Owner.create(CODEX, { SOVR_TEST_OWNER_WAIT_MS: "1000" });
  const { model } = owner.user;
  t.after(() => owner.user.endProcesses());
  const terminal = await Terminal.run(owner.user, [...owner.jail, "codex", PROMPT]);
  await terminal.answer(ASKED, PASSPHRASE);
  await terminal.shows("Trust this folder?");
  // It discards what is typed just after it has drawn that question.
  await terminal.pressUntil("Enter", `› ${PROMPT}`);
  await terminal.shows("OpenAI Codex", `› ${PROMPT}`);
  const page = await logIn(owner);
  const { body, text } = await model.call<Refusal & { approvalUrl?: string }>(SEND, payment("0.0006"));
  await tap(owner, page, body.approvalUrl ?? assert.fail(text));
  await isPaid(owner, model.call<Payment>(SEND, { ...payment("0.0006"), approvalId: body.approvalId }));
});

for (const client of [GEMINI, OPENCODE]) {
  test(`${client.name} runs a command and pays in the jail`, async () => {
    const owner = await Owner.create(client);
    const script = async () => {
      await isJailed(owner);
      assert.match(await owner.shell("command -v sovr"), /\/run\/sovr-jail\/bin\/sovr/);
      await owner.user.model.call(SEND, payment("0.0001"));
    };
    await owner.session([...owner.jail, ...owner.client], script, { asks: true });
    assert.deepEqual(await owner.user.paid(), ["0.0001"]);
  });
}
