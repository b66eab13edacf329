// Second and late taps in `sovr console`, in a real Chromium on a slow link.
import assert from "node:assert/strict";
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { suite, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import type { Locator, Page } from "playwright-core";
import { startChromium } from "../support/chromium.ts";
import { startConsole } from "../support/console.ts";
import { Home } from "../support/home.ts";
import { Agent } from "../support/mcp.ts";
import { tempDir } from "../support/system.ts";
import { pay, receiveAddress } from "../support/wallet.ts";

const GAPS_MS = [150, 350, 600];
const LATENCY_MS = 50;
const MINUTE_MS = 60_000;
const DEVICES = {
  phone: { viewport: { width: 390, height: 844 }, hasTouch: true, isMobile: true },
  desktop: { viewport: { width: 1180, height: 900 }, hasTouch: false, isMobile: false },
};

const clock = join(await tempDir("taps"), "clock");
const home = await Home.create({ SOVR_PASSPHRASE: "an interop passphrase", SOVR_BTC_NETWORK: "sandbox", SOVR_TEST_CLOCK: clock });
const sovr = (...args: string[]) => home.run("sovr", args);
const { address } = JSON.parse(await sovr("init", "--name", "buyer", "--json")) as { address: string };
await sovr("faucet", "buyer", "0.025");
const caps = { per_tx_max: { btc: "0.001" }, daily_max: { btc: "0.02" }, require_human_above: { btc: "0.0005" } };
await home.setPolicy(address, JSON.stringify({ spending: caps, autonomy: { auto_freeze_denials: 0 } }));
let agent = await Agent.connect(home);
const to = await receiveAddress(agent, "btc");
const browser = await startChromium();

let [shift, asked] = [0, 0];

function passMinutes(minutes: number): Promise<void> {
  shift += minutes * MINUTE_MS;
  return writeFile(clock, `${shift} ${shift}`);
}

async function ask() {
  const request = { chain: "btc", to, amount: ((60_000 + ++asked) / 1e8).toFixed(8) };
  const { approvalId: id = "" } = await agent.refusal("APPROVAL_REQUIRED", "sovr_payment_send", request);
  const file = home.identityFile(address, `pending-approvals/${id}.json`);
  return {
    id,
    status: async () => (JSON.parse(await readFile(file, "utf8")) as { status: string }).status,
    use: () => pay(agent, { ...request, approvalId: id }),
  };
}

/** Two requests, of which the top one lapses ten minutes earlier. Older ones are gone. */
async function askTwice() {
  await passMinutes(61);
  const top = await ask();
  await passMinutes(10);
  return [top, await ask()] as const;
}

/** After a freeze, which locks the agent. */
async function thaw(): Promise<void> {
  for (const who of ["buyer", "@home"]) await sovr("unfreeze", who);
  await agent.close();
  agent = await Agent.connect(home);
}

const isFrozen = () => readFile(home.identityFile(address, "FREEZE.json")).then(() => true, () => false);
const card = (page: Page, { id }: { id: string }) => page.locator(`[data-approval="${id}"]`);
const button = (within: Page | Locator, name: string) => within.getByRole("button", { name, exact: true });

/**
 * A logged-in browser. With `stopTime`, the page's clock moves only by `wait`, so that a gap is
 * exact on a busy machine too.
 */
async function logIn(device: keyof typeof DEVICES, stopTime = false) {
  const link = await startConsole(home);
  const page = await browser.newPage(DEVICES[device]);
  const posts: string[] = [];
  await page.goto(link);
  await button(page, "Log in").click();
  await page.getByRole("heading", { name: "All agents" }).waitFor();
  page.on("request", (request) => request.method() === "POST" && posts.push(new URL(request.url()).pathname));
  const devtools = await page.context().newCDPSession(page);
  await devtools.send("Network.enable");
  const setLink = (latency: number, offline = false) =>
    devtools.send("Network.emulateNetworkConditions", { offline, latency, downloadThroughput: -1, uploadThroughput: -1 });
  await setLink(LATENCY_MS);
  if (stopTime) await page.clock.pauseAt(Date.now() + MINUTE_MS);
  const wait = (ms: number) => (stopTime ? page.clock.runFor(ms) : sleep(ms));

  /** Lets time pass in small steps until `target` is there. */
  async function until(target: Locator): Promise<void> {
    for (let steps = 0; !(await target.isVisible()); steps++) {
      assert.ok(steps < 2000, `${target.toString()} never appeared`);
      await wait(20);
      await sleep(10);
    }
  }

  /** A finger that stays over this spot, whatever comes to lie there. */
  async function aim(target: Locator): Promise<() => Promise<void>> {
    if (!stopTime) await target.scrollIntoViewIfNeeded();
    const box = (await target.boundingBox()) ?? assert.fail("it is not shown");
    const [x, y] = [box.x + box.width / 2, box.y + box.height / 2];
    return () => (DEVICES[device].hasTouch ? page.touchscreen.tap(x, y) : page.mouse.click(x, y));
  }

  async function ready(target: Locator): Promise<Locator> {
    await until(target);
    if (stopTime) await wait(1200);
    await until(target.and(page.locator(':enabled:not([aria-disabled="true"])')));
    return target;
  }

  async function tapTwice(target: Locator, gap: number): Promise<void> {
    const tap = await aim(await ready(target));
    await Promise.all([tap(), sleep(gap).then(tap)]);
    // Whatever the second tap began has now reached the console.
    await sleep(300);
  }

  async function open(path: string): Promise<void> {
    await page.goto(new URL(path, link).href);
    posts.length = 0;
  }

  return { page, posts, setLink, wait, until, aim, ready, tapTwice, open };
}

for (const device of ["phone", "desktop"] as const) {
  suite(`on a ${device}`, () => {
    test("Freeze and Freeze all, tapped twice, leave it frozen", async (t) => {
      const { page, tapTwice, open } = await logIn(device);
      t.after(() => page.close().then(thaw));
      for (const [path, name, shown] of [["/agents/buyer", "Freeze", "It signs and sends nothing"], ["/", "Freeze all", "Secrets are frozen"]] as const) {
        for (const gap of GAPS_MS) {
          for (const who of ["buyer", "@home"]) await sovr("unfreeze", who);
          await open(path);
          await tapTwice(button(page, name), gap);
          assert.ok(await isFrozen(), `${name}, ${gap} ms apart`);
          await page.getByText(shown).or(page.getByText("Keep frozen")).waitFor();
        }
      }
    });

    for (const [name, status, outcome, latency] of [["Deny", "denied", "Denied", LATENCY_MS], ["Approve", "approved", "Approved", 120]] as const) {
      test(`${name}, tapped twice, decides one request, which keeps its place`, async (t) => {
        const { page, posts, setLink, tapTwice, open } = await logIn(device);
        t.after(() => page.close());
        await setLink(latency);
        for (const gap of GAPS_MS) {
          const [top, next] = await askTwice();
          await open("/");
          const place = await card(page, next).boundingBox();
          await tapTwice(button(card(page, top), name), gap);
          assert.equal(await next.status(), "pending", `${gap} ms apart`);
          assert.equal(posts.length, 1);
          await card(page, top).getByText(outcome, { exact: true }).waitFor();
          assert.equal(await top.status(), status);
          assert.deepEqual(await card(page, next).boundingBox(), place);
        }
      });
    }

    test("a tap just after the top request is decided elsewhere, or expires, does nothing", async (t) => {
      const { page, posts, wait, until, aim, ready, open } = await logIn(device, true);
      t.after(() => page.close());
      for (const [name, end, outcome] of [
        ["Approve", (id: string) => sovr("deny", id), /Denied.*Decided elsewhere/],
        ["Deny", (id: string) => sovr("approve", id), /Withdraw.*Approved.*Decided elsewhere/],
        ["Approve", () => passMinutes(6), /Expired/],
      ] as const) {
        for (const gap of GAPS_MS) {
          const [top, next] = await askTwice();
          await open("/");
          const tap = await aim(await ready(button(card(page, top), name)));
          const place = await card(page, next).boundingBox();
          await end(top.id);
          await until(card(page, top).filter({ hasText: outcome }));
          await wait(gap);
          await tap();
          await ready(button(card(page, next), "Deny"));
          assert.deepEqual([posts, await next.status()], [[], "pending"], `${name}, ${gap} ms late`);
          assert.deepEqual(await card(page, next).boundingBox(), place);
        }
      }
    });

    test("a request that has just arrived or moved takes no tap, and then takes one", async (t) => {
      const { page, posts, setLink, wait, until, aim, ready, open } = await logIn(device, true);
      t.after(() => page.close());
      for (const gap of GAPS_MS) {
        await passMinutes(61);
        await open("/");
        await ready(button(page, "Freeze all"));
        const request = await ask();
        const [approve, deny] = [button(card(page, request), "Approve"), button(card(page, request), "Deny")];
        await until(approve);
        await wait(gap);
        await (await aim(approve))();
        await ready(approve);

        // The warning above the page pushes everything down.
        await setLink(LATENCY_MS, true);
        await until(page.getByText("The console does not answer"));
        await wait(gap);
        for (const moved of [deny, button(page, "Freeze all")]) await (await aim(moved))();
        await setLink(LATENCY_MS);
        await until(page.locator("body:has(#offline[hidden])"));
        const tap = await aim(await ready(deny));
        assert.deepEqual(posts, [], `${gap} ms late`);
        await tap();
        await until(card(page, request).getByText("Denied"));
      }
    });

    test("unfreezing asks first, and a second tap does not answer", async (t) => {
      const { page, posts, wait, until, aim, ready, open } = await logIn(device, true);
      t.after(() => page.close().then(thaw));
      for (const [at, gap] of GAPS_MS.entries()) {
        await sovr("freeze", "--all");
        await open(at % 2 ? "/agents/buyer" : "/");
        await (await aim(await ready(button(page, at % 2 ? "Unfreeze" : "Unfreeze secrets"))))();
        await page.waitForURL(/unfreeze/);
        await wait(gap);
        const tap = await aim(button(page, "Yes, unfreeze"));
        // However long a run of taps lasts.
        for (let taps = 0; taps < 10; taps++) await tap().then(() => wait(gap));
        await ready(button(page, "Yes, unfreeze"));
        assert.deepEqual([posts, await isFrozen()], [[], true], `${gap} ms apart`);
        await tap();
        await until(button(page, at % 2 ? "Freeze" : "Freeze all"));
        assert.equal(await isFrozen(), at % 2 === 0);
      }
    });

    test("End, tapped twice, ends one login", async (t) => {
      const { page, posts, wait, aim, ready, open } = await logIn(device, true);
      t.after(() => page.close());
      for (let others = 0; others <= GAPS_MS.length; others++) {
        const link = new URL(await startConsole(home));
        await fetch(link, { method: "POST", headers: { origin: link.origin }, body: link.searchParams });
      }
      const rows = page.locator("[data-login]");
      for (const gap of GAPS_MS) {
        await open("/logins");
        const before = await rows.count();
        const tap = await aim(await ready(button(rows.filter({ hasNotText: "This browser" }).first(), "End")));
        await Promise.all([page.waitForEvent("load"), tap()]);
        await wait(gap);
        await tap();
        await ready(button(page, "End all"));
        assert.deepEqual([posts.length, await rows.count()], [1, before - 1], `${gap} ms apart`);
      }
      await (await aim(button(page, "End all")))();
      await page.getByText("You are not logged in").waitFor();
      assert.deepEqual(JSON.parse(await sovr("console", "logins", "--json")), { logins: [] });
    });
  });
}

test("by keyboard, no second or late key reaches another button", async (t) => {
  const { page, posts, wait, until, ready, open } = await logIn("desktop", true);
  t.after(() => page.close());
  for (const [at, gap] of GAPS_MS.entries()) {
    const key = at % 2 ? "Space" : "Enter";
    let [top, next] = await askTwice();
    await open("/");
    await (await ready(button(card(page, top), "Approve"))).focus();
    await page.keyboard.press(key);
    await until(button(card(page, top), "Withdraw"));
    await wait(gap);
    for (const pressed of [key, "Tab", key]) await page.keyboard.press(pressed);
    assert.equal(await page.locator(":focus").textContent(), "Withdraw");
    await ready(button(card(page, top), "Withdraw"));
    assert.deepEqual([posts, await top.status(), await next.status()], [["/do/approve"], "approved", "pending"]);

    // Tab was meant to lead from Deny to Approve, and now leads to the next request.
    [top, next] = await askTwice();
    await open("/");
    await (await ready(button(card(page, top), "Deny"))).focus();
    await sovr("deny", top.id);
    await until(card(page, top).getByText("Denied"));
    await wait(gap);
    for (const pressed of ["Tab", key]) await page.keyboard.press(pressed);
    await ready(button(card(page, next), "Deny"));
    assert.deepEqual(posts, []);
    await page.keyboard.press(key);
    await until(card(page, next).getByText("Denied"));
  }
});

test("an approval can be withdrawn until it is used, also after a reload", async (t) => {
  const { page, setLink, open } = await logIn("phone");
  t.after(() => page.close());
  await setLink(300);
  const [top, next] = await askTwice();
  await open("/");
  for (const request of [top, next]) {
    await button(card(page, request), "Approve").tap();
    await card(page, request).getByText("Approved").waitFor();
  }
  await page.reload();
  await button(card(page, top), "Withdraw").tap();
  await card(page, top).getByText("Withdrawn").waitFor();
  await assert.rejects(top.use(), /APPROVAL_DECLINED/);
  await next.use();
  await card(page, next).getByText("Used", { exact: true }).waitFor();
  assert.equal(await page.locator("#pending button").count(), 0);

  await page.getByRole("link", { name: "Clear closed requests" }).tap();
  await page.locator("section", { hasText: "Earlier requests" }).getByText("Withdrawn").waitFor();
  assert.equal(await page.locator(".request").count(), 0);
});

test("a tap before the script has loaded sends nothing", async (t) => {
  const { page, posts, aim, open } = await logIn("phone");
  t.after(() => page.close());
  await page.route("**/console.js", (route) => route.abort());
  await open("/");
  await (await aim(button(page, "Freeze all")))();
  await page.getByRole("link", { name: "Logins" }).tap();
  await page.getByRole("heading", { name: "Logins" }).waitFor();
  assert.deepEqual(posts, []);
});

test("a decision that does not arrive says so, and can be made again", async (t) => {
  const { page, open } = await logIn("phone");
  t.after(() => page.close());
  const [top] = await askTwice();
  await open("/");
  await page.route("**/do/deny", (route) => route.abort(), { times: 1 });
  await button(card(page, top), "Deny").tap();
  await card(page, top).getByRole("alert").getByText("No answer came").waitFor();
  await button(card(page, top), "Deny").tap();
  await card(page, top).getByText("Denied").waitFor();
});

for (const command of ["init", "passwd"]) {
  test(`an open page is logged out by \`sovr owner ${command}\``, async () => {
    const [passphrase, file] = ["the owner's own passphrase", `${clock}-owner`];
    await writeFile(file, passphrase);
    const page = await browser.newPage(DEVICES.phone);
    await page.goto(await startConsole(home));
    if (command === "passwd") await page.getByLabel("Owner's passphrase").fill(passphrase);
    await button(page, "Log in").tap();
    await page.getByRole("heading", { name: "All agents" }).waitFor();
    await home.with({ SOVR_NEW_PASSPHRASE: "the owner's second one" }).run("sovr", ["owner", command, "--owner-passphrase-file", file]);
    await page.getByText("You are not logged in").waitFor();
  });
}
