// A client in a window of 80 columns and 24 rows, on a tmux server of its own.
import assert from "node:assert/strict";
import { join } from "node:path";
import type { User } from "./clients.ts";
import { eventually, run } from "./system.ts";

export class Terminal {
  readonly #user: User;
  #marks = 0;

  private constructor(user: User) {
    this.#user = user;
  }

  /** `User.endProcesses` closes it. */
  static async open(user: User, args: string[]): Promise<Terminal> {
    const terminal = new Terminal(user);
    await terminal.#tmux("new-session", "-d", "-x", "80", "-y", "24", "-c", user.project, "env", user.client.program, ...args);
    return terminal;
  }

  screen(): Promise<string> {
    return this.#tmux("capture-pane", "-p");
  }

  /** Waits until the screen shows all of these at once. */
  shows(...parts: (string | RegExp)[]): Promise<string> {
    return eventually(async () => {
      const screen = await this.screen();
      for (const part of parts) assert.ok(typeof part === "string" ? screen.includes(part) : part.test(screen), `no ${String(part)} in:\n${screen}`);
      return screen;
    });
  }

  async press(...keys: string[]): Promise<void> {
    await this.#tmux("send-keys", ...keys);
  }

  /** Returns once the client has read every key, so that none lands on what it shows next. */
  async drain(): Promise<void> {
    const mark = `mark${++this.#marks}`;
    await this.press(mark);
    await this.shows(mark);
    await this.press("C-u");
    await eventually(async () => {
      assert.ok(!(await this.screen()).includes(mark));
    });
  }

  async #tmux(...args: string[]): Promise<string> {
    const { folder, env } = this.#user;
    const { status, stdout, stderr } = await run("tmux", ["-u", "-f", "/dev/null", "-S", join(folder, "tmux"), ...args], { ...env, LANG: "C.UTF-8" });
    assert.equal(status, 0, `tmux ${args.join(" ")}: ${stderr}`);
    return stdout;
  }
}
