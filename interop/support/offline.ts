// Starts the test file again in a network namespace of its own, which has only loopback. Import it first.
import assert from "node:assert/strict";
import { networkInterfaces } from "node:os";

const INSIDE = "SOVR_INTEROP_OFFLINE";

if (!process.env[INSIDE]) {
  const unshare = ["unshare", "--net", ...(process.getuid?.() === 0 ? [] : ["--map-root-user"])];
  const inside = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh", process.execPath, ...process.execArgv, ...process.argv.slice(1)];
  process.execve?.("/usr/bin/env", ["env", ...unshare, ...inside], { ...process.env, [INSIDE]: "1" });
}
assert.ok(process.env[INSIDE], "this Node cannot replace its process");
// unprivileged.sh adds a link to a second namespace, which leads no further.
assert.deepEqual(Object.keys(networkInterfaces()).filter((name) => name !== "neighbour"), ["lo"]);
