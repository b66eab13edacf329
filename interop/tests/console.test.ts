// `sovr console` in a real Chromium. With SOVR_SCREENSHOTS=FOLDER it also takes pictures.
import assert from "node:assert/strict";
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";
import jsQR from "jsqr";
import { PNG } from "pngjs";
import { startChromium } from "../support/chromium.ts";
import { startConsole } from "../support/console.ts";
import { Home } from "../support/home.ts";
import { Agent } from "../support/mcp.ts";
import { tempDir } from "../support/system.ts";
import { pay, receiveAddress } from "../support/wallet.ts";

const OWNER = "the owner's own passphrase";
const SEND = "sovr_payment_send";
const DAY_MS = 86_400_000;
const PHONE = { width: 390, height: 844 };
const DESKTOP = { width: 1180, height: 900 };

const scratch = await tempDir("console");
const [clock, passphraseFile] = [join(scratch, "clock"), join(scratch, "owner")];
const home = await Home.create({ SOVR_PASSPHRASE: "an interop passphrase", SOVR_BTC_NETWORK: "sandbox", SOVR_TEST_CLOCK: clock });
for (const name of ["buyer", "researcher"]) {
  await home.run("sovr", ["init", "--name", name]);
  await home.run("sovr", ["faucet", name, "0.025"]);
}
await home.run("sovr", ["secret", "add", "SEARCH_TOKEN"], "planted-console-secret");
await home.run("sovr", ["secret", "grant", "SEARCH_TOKEN", "--to", "buyer", "--url", "https://api.example/v1/search"]);
await writeFile(passphraseFile, OWNER);
await home.run("sovr", ["owner", "init", "--owner-passphrase-file", passphraseFile]);

const connect = (name: string) => Agent.connect(home.with({ SOVR_IDENTITY: name }));
const [buyer, researcher] = [await connect("buyer"), await connect("researcher")];
const [buyerAddress, to] = [await receiveAddress(buyer, "btc"), await receiveAddress(researcher, "btc")];
for (const [at, amount] of [12, 31, 8, 44, 27, 19, 38, 15, 49].entries()) {
  const shift = -Math.floor((8 - at) * 1.5) * DAY_MS;
  await writeFile(clock, `${shift} ${shift}`);
  await pay(buyer, { chain: "btc", to, amount: (amount / 1e5).toFixed(5), memo: `Search results, batch ${at + 1}` });
}
await pay(researcher, { chain: "btc", to: buyerAddress, amount: "0.0002", memo: "<img src=x onerror=alert(1)>" });

const link = await startConsole(home);

const page = await (await startChromium()).newPage({ viewport: DESKTOP, deviceScaleFactor: 2 });
const complaints: string[] = [];
page.on("pageerror", (error) => complaints.push(error.message));
page.on("dialog", (dialog) => complaints.push(dialog.message()));
page.on("console", (message) => message.text().includes("Content Security Policy") && complaints.push(message.text()));
page.on("request", (request) => new URL(request.url()).origin !== new URL(link).origin && complaints.push(request.url()));

/** Checks that it fits a phone and a desktop, in light and dark. */
async function inspect(name: string): Promise<void> {
  await page.getByText("Loading…").first().waitFor({ state: "detached" });
  for (const [device, viewport] of Object.entries({ phone: PHONE, desktop: DESKTOP })) {
    await page.setViewportSize(viewport);
    assert.ok((await page.evaluate<number>("document.documentElement.scrollWidth")) <= viewport.width, `${name} overflows a ${device}`);
    for (const colorScheme of ["dark", "light"] as const) {
      await page.emulateMedia({ colorScheme });
      const folder = process.env.SOVR_SCREENSHOTS;
      if (!folder) continue;
      // Buttons that a new size has moved are dimmed for a moment.
      await page.waitForTimeout(300);
      await page.locator('[aria-disabled="true"]').first().waitFor({ state: "detached" });
      await page.screenshot({ path: join(folder, `${name}-${device}-${colorScheme}.png`), fullPage: true, animations: "disabled" });
    }
  }
}

test("the link and the owner's passphrase log in", async () => {
  await page.goto(link);
  await page.getByLabel("Owner's passphrase").fill("a wrong guess");
  await page.getByRole("button", { name: "Log in" }).click();
  await page.getByText("not the owner's passphrase").waitFor();
  await page.getByLabel("Owner's passphrase").fill(OWNER);
  await page.getByRole("button", { name: "Log in" }).click();
  await page.getByText("Nothing needs your approval.").waitFor();
});

test("a payment appears by itself, and one tap pays it", async (t) => {
  const request = { chain: "btc", to, amount: "0.0008", memo: "A year of the weather data set" };
  const { approvalId } = await buyer.refusal("APPROVAL_REQUIRED", SEND, request);
  const asked = performance.now();
  // Playwright's own waiting backs off, which would count against the page.
  while (!(await page.getByText(request.memo).isVisible())) assert.ok(performance.now() - asked < 30_000, "it never appeared");
  t.diagnostic(`shown ${Math.round(performance.now() - asked)} ms after the refusal`);
  await inspect("overview");

  const waiting = pay(buyer, { ...request, approvalId });
  await page.getByRole("button", { name: "Approve" }).click();
  assert.equal((await waiting).duplicate, false);
  await page.getByText("Used", { exact: true }).waitFor();
  await page.getByText("Nothing needs your approval.").waitFor();
});

test("decided requests and logins fit a phone and a desktop", async () => {
  for (const [amount, command] of [["0.00061", "approve"], ["0.00062", "deny"]] as const) {
    const { approvalId = "" } = await buyer.refusal("APPROVAL_REQUIRED", SEND, { chain: "btc", to, amount });
    const card = page.locator(`[data-approval="${approvalId}"]`);
    await card.waitFor();
    await home.run("sovr", [command, approvalId, "--owner-passphrase-file", passphraseFile]);
    await card.getByText("Decided elsewhere").waitFor();
  }
  await inspect("outcomes");
  await page.getByRole("link", { name: "Logins" }).click();
  await page.getByText("Chrome on Linux This browser").waitFor();
  await inspect("logins");
  await page.getByRole("link", { name: "sovr" }).click();
});

test("an agent's page has its address as a QR code, its grants and its verified log", async () => {
  await page.getByRole("link", { name: /buyer/ }).click();
  const { data, width, height } = PNG.sync.read(await page.getByRole("img", { name: "QR code" }).first().screenshot());
  assert.equal(jsQR.default(new Uint8ClampedArray(data), width, height)?.data, buyerAddress);
  for (const text of ["SEARCH_TOKEN", "Intact", "A year of the weather data set"]) await page.getByText(text).first().waitFor();
  await inspect("agent");
  assert.ok(!(await page.content()).includes("planted-console-secret"));
});

test("Freeze stops one agent, and Freeze all the rest", async () => {
  await page.getByRole("button", { name: "Freeze" }).click();
  await page.getByRole("button", { name: "Unfreeze" }).click();
  await page.getByRole("heading", { name: "Unfreeze buyer?" }).waitFor();
  await inspect("unfreeze");
  await page.getByRole("button", { name: "Keep frozen" }).click();
  await page.getByText("It signs and sends nothing.").waitFor();
  await buyer.refusal("FROZEN", SEND, { chain: "btc", to, amount: "0.00001" });
  await researcher.call("sovr_policy_status");

  await page.goto(new URL("/agents/researcher", link).href);
  await page.getByText("<img src=x onerror=alert(1)>").waitFor();
  await page.getByRole("link", { name: "sovr" }).click();
  await page.getByRole("button", { name: "Freeze all" }).click();
  await page.getByText("Secrets are frozen").waitFor();
  await researcher.refusal("FROZEN", "sovr_policy_status");
  assert.deepEqual(complaints, []);
  assert.ok(!(await readFile(join(home.dir, "audit.jsonl"), "utf8")).includes(OWNER));
});

test("Log out ends the login", async () => {
  await page.getByRole("button", { name: "Log out" }).click();
  await page.getByText("You are not logged in").waitFor();
  assert.deepEqual(JSON.parse(await home.run("sovr", ["console", "logins", "--json"])), { logins: [] });
});
