// The approval form on the screens of Claude Code and Codex, in a window of 80 columns.
import { AGENT, CLAUDE_CODE, CODEX, PAYEE, payment, PROMPT, SEND, SITE_KEY, User, type Client } from "../support/clients.ts";
import assert from "node:assert/strict";
import { test } from "node:test";
import type { Refusal } from "../support/mcp.ts";
import { serve } from "../support/system.ts";
import { Terminal } from "../support/terminal.ts";
import type { Payment } from "../support/wallet.ts";

/** As long as a Bitcoin address gets. */
const LONG_PAYEE = "bcrt1qrp33g0q5c5txsp9arysrx4k6zdkfs4nce4xj0gdcccefvpysxf3qzf4jry";

interface Screens {
  client: Client;
  args: string[];
  form: string | RegExp;
  /** From the form to where Enter says yes: each key, and what shows once it has taken effect. */
  yes: [key: string, shown: string | RegExp][];
}

const SCREENS: Screens[] = [
  {
    client: CLAUDE_CODE,
    args: [PROMPT, "--permission-mode", "default", "--allowedTools", "mcp__sovr"],
    form: /❯ Approve\*: +No/,
    yes: [["Space", /Approve\*: +Yes/], ["Down", "❯ Accept"]],
  },
  { client: CODEX, args: [PROMPT], form: "› 2. False", yes: [["Up", "› 1. True"]] },
];

function deciding(amount: string, payee: string): (string | RegExp)[] {
  return [`${amount} BTC`, "on sandbox", payee, /Fee 0\.0+[1-9]\d* BTC/, `"${AGENT}"`];
}

for (const { client, args, form, yes } of SCREENS) {
  test(`${client.name} in a terminal`, async (t) => {
    const authorizations: unknown[] = [];
    const site = await serve(({ headers }, response) => {
      authorizations.push(headers.authorization);
      response.end();
    });
    const user = await User.create(client);
    t.after(() => user.endProcesses());
    await user.grantSecret(site, "--ask");
    await user.setup();
    const terminal = await Terminal.open(user, args);

    async function sayYes(): Promise<void> {
      for (const [key, shown] of yes) {
        await terminal.press(key);
        await terminal.shows(shown);
      }
    }

    /** Calls a tool, does `first`, and then presses Enter until the call has ended. */
    async function answer<T = Refusal>(tool: string, args: object, first: () => Promise<unknown>): Promise<T> {
      const call = user.model.call<T>(tool, args);
      const ended = call.then(() => true, () => true);
      await first();
      do await terminal.press("Enter");
      while (!(await Promise.race([ended, Promise.resolve(false)])));
      await terminal.drain();
      return (await call).body;
    }

    await t.test("it shows a payment's deciding fields, and pressing only Enter pays nothing", async () => {
      const { code } = await answer(SEND, payment("0.0006", LONG_PAYEE), () => terminal.shows(form, ...deciding("0.0006", `NEW payee ${LONG_PAYEE}`)));
      assert.deepEqual([code, await user.paid()], ["APPROVAL_DECLINED", []]);
    });

    await t.test("nor does Enter that is held down before the form comes up", async () => {
      const { code } = await answer(SEND, payment("0.0006"), () => terminal.press("Enter"));
      assert.deepEqual([code, await user.paid()], ["APPROVAL_DECLINED", []]);
    });

    await t.test("saying yes pays once", async () => {
      const paid = await answer<Payment>(SEND, payment("0.0007"), () => terminal.shows(form, ...deciding("0.0007", `NEW payee ${PAYEE}`)).then(sayYes));
      const { body: again } = await user.model.call<Payment>(SEND, payment("0.0007"));
      assert.deepEqual([paid.state, again.txid, await user.paid()], ["submitted", paid.txid, ["0.0007"]]);
    });

    await t.test("a yes does not carry over to the next form, whose payee is known", async () => {
      await answer(SEND, payment("0.0008"), () => terminal.shows(form, ...deciding("0.0008", `Known payee ${PAYEE}`)));
      assert.deepEqual(await user.paid(), ["0.0007"]);
    });

    await t.test("it shows the deciding fields of a secret's use, which only a yes allows", async () => {
      const request = (order: number) => ({ method: "POST", url: `${site}/v1/orders/${order}?notify=all`, body: "x".repeat(3000) });
      const shown = (order: number) => terminal.shows(form, '"SITE_KEY"', `POST ${request(order).url}`, "3000 bytes");
      await answer("sovr_fetch", request(1), () => shown(1));
      assert.deepEqual(authorizations, []);
      await answer("sovr_fetch", request(2), () => shown(2).then(sayYes));
      assert.deepEqual(authorizations, [`Bearer ${SITE_KEY}`]);
    });

    await t.test("a URL that cannot fit points to the full view", async () => {
      const parts = ['"SITE_KEY"', "May not fit; see `sovr approvals`", `GET ${site}/long`];
      await answer("sovr_fetch", { url: `${site}/${"long/".repeat(300)}` }, () => terminal.shows(form, ...parts));
    });
  });
}
