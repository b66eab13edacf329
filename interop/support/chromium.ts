// A real Chromium that can reach nothing but loopback.
import { chromium, type Browser } from "playwright-core";
import { atEnd, run } from "./system.ts";

export async function startChromium(): Promise<Browser> {
  const executablePath = (await run("sh", ["-c", "command -v chromium"], {})).stdout.trim();
  const args = ["--disable-gpu", "--disable-quic", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"];
  const browser = await chromium.launch({ executablePath, args });
  atEnd(() => browser.close());
  return browser;
}
