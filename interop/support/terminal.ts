// A program in a window of 80 columns and 24 rows, on a tmux server of its own.
import assert from "node:assert/strict";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import type { User } from "./clients.ts";
import { eventually, run } from "./system.ts";

let opened = 0;

export class Terminal {
  /** Of its tmux server. */
  readonly socket: string;
  readonly #user: User;
  /** Precedes the exit status. A client may print another window's. */
  readonly #end = `Window ${++opened} ended with`;
  #marks = 0;

  private constructor(user: User) {
    this.#user = user;
    this.socket = join(user.folder, `tmux-${opened}`);
  }

  /** `User.endProcesses` closes it. */
  static open(user: User, args: string[]): Promise<Terminal> {
    return Terminal.run(user, [user.client.program, ...args]);
  }

  /** The same for any command. The window outlasts it. */
  static async run(user: User, command: string[]): Promise<Terminal> {
    const terminal = new Terminal(user);
    const shell = ["sh", "-c", '"$@"; echo "$0 $?."; exec sleep infinity', terminal.#end];
    await terminal.#tmux("new-session", "-d", "-x", "80", "-y", "24", "-c", user.project, ...shell, ...command);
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

  /** Presses the key again each second that it has no effect. */
  pressUntil(key: string, shown: string): Promise<void> {
    return eventually(async () => {
      await this.press(key);
      await sleep(1000);
      const screen = await this.screen();
      assert.ok(screen.includes(shown), `no ${shown} in:\n${screen}`);
    });
  }

  /** Types a line once the question shows. */
  async answer(question: string | RegExp, line: string): Promise<void> {
    await this.shows(question);
    await this.press("-l", `${line}\r`);
  }

  /** Waits for the command's end, however long, and gives all that it showed. */
  async ended(): Promise<string> {
    for (;;) {
      const shown = await this.#tmux("capture-pane", "-p", "-J", "-S", "-");
      if (shown.includes(this.#end)) return shown;
      await sleep(200);
    }
  }

  async succeeds(): Promise<string> {
    await this.shows(this.#end);
    const shown = await this.ended();
    assert.ok(shown.includes(`${this.#end} 0.`), shown);
    return shown;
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
    const { status, stdout, stderr } = await run("tmux", ["-u", "-f", "/dev/null", "-S", this.socket, ...args], { ...this.#user.env, LANG: "C.UTF-8" });
    assert.equal(status, 0, `tmux ${args.join(" ")}: ${stderr}`);
    return stdout;
  }
}
