// A private message bus, which starts no service by itself.
import assert from "node:assert/strict";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { daemon, run, type Env } from "./system.ts";

/** Gives what a program needs in its environment to reach it. */
export async function startBus(dir: string): Promise<Env> {
  const [address, config] = [`unix:path=${join(dir, "bus")}`, join(dir, "bus.conf")];
  const env = { DBUS_SESSION_BUS_ADDRESS: address };
  await writeFile(
    config,
    `<busconfig><type>session</type><listen>${address}</listen>
      <policy context="default"><allow send_destination="*"/><allow receive_sender="*"/><allow own="*"/></policy>
    </busconfig>`,
  );
  await daemon("dbus-daemon", ["--nofork", `--config-file=${config}`], {
    ready: () => send(env, "org.freedesktop.DBus", "/", "org.freedesktop.DBus.GetId"),
  });
  return env;
}

export async function send(bus: Env, destination: string, ...call: string[]): Promise<string> {
  const { status, stdout, stderr } = await run("dbus-send", ["--session", "--print-reply", `--dest=${destination}`, ...call], bus);
  assert.equal(status, 0, stderr);
  return stdout;
}
