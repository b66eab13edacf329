// A message bus on which notifications arrive.
import { join } from "node:path";
import { send, startBus } from "./bus.ts";
import { daemon, tempDir, type Env } from "./system.ts";

const SERVICE = "org.freedesktop.Notifications";

export interface Desktop {
  env: Env;
  /** The text of all notifications so far. */
  shown(): string;
}

export async function startDesktop(): Promise<Desktop> {
  const [env, output] = [await startBus(await tempDir("desktop")), [] as string[]];
  const ready = () => send(env, SERVICE, "/org/freedesktop/Notifications", `${SERVICE}.GetCapabilities`);
  await daemon("/usr/bin/python3", [join(import.meta.dirname, "notifications.py")], { env, output, ready });
  return { env, shown: () => output.join("") };
}
