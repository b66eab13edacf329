// Programs run as users that every Debian has. It takes root.
import { run, type Env, type Finished } from "./system.ts";

export const DAEMON = 1;
export const NOBODY = 65534;

/** Arguments of `setpriv`. */
export function becoming(user: number, command: string[]): string[] {
  return [`--reuid=${user}`, `--regid=${user}`, "--clear-groups", "--", ...command];
}

export function runAs(user: number, command: string[], env: Env = {}): Promise<Finished> {
  return run("setpriv", becoming(user, command), env);
}
