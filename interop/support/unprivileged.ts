// Starts the test file again, offline and as a user other than root. Import it first.
import "./offline.ts";
import assert from "node:assert/strict";
import { join } from "node:path";

const INSIDE = "SOVR_INTEROP_UNPRIVILEGED";

if (!process.env[INSIDE]) {
  const again = [join(import.meta.dirname, "unprivileged.sh"), process.execPath, ...process.execArgv, ...process.argv.slice(1)];
  process.execve?.("/usr/bin/env", ["env", "unshare", "--mount", ...again], { ...process.env, [INSIDE]: "1" });
}
assert.notEqual(process.getuid?.(), 0);
