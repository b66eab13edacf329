// An owner who starts a coding agent as the README says, with or without `sovr run`.
import "./unprivileged.ts";
import assert from "node:assert/strict";
import { readdir, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { AGENT, CLAUDE_CODE, CODEX, GEMINI, OPENCODE, PROMPT, SITE_KEY, User, type Client } from "./clients.ts";
import { Home } from "./home.ts";
import { LAST_WORDS } from "./model-apis.ts";
import { atEnd, eventually, releaseAll, run, type Env } from "./system.ts";
import { Terminal } from "./terminal.ts";

export const PASSPHRASE = "the owner's one passphrase";
export const ASKED = /[Pp]assphrase.*: *$/m;

/** How a client runs without questions of its own, and its tool for shell commands. */
const SHELLS = new Map<Client, { args: string[]; tool: string; input: (command: string) => object }>([
  [CLAUDE_CODE, { args: ["-p", PROMPT, "--allowedTools", "mcp__sovr,Bash,Write"], tool: "Bash", input: (command) => ({ command }) }],
  [CODEX, { args: ["exec", "--sandbox", "danger-full-access", PROMPT], tool: "exec_command", input: (cmd) => ({ cmd, yield_time_ms: 30_000 }) }],
  [GEMINI, { args: GEMINI.headless, tool: "run_shell_command", input: (command) => ({ command }) }],
  [OPENCODE, { args: OPENCODE.headless, tool: "bash", input: (command) => ({ command, description: "A step" }) }],
]);

// Terminals and holders would outlive a test file that is interrupted, or has run out of time.
for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => void releaseAll().finally(() => process.exit(1)));

export class Owner {
  readonly user: User;

  private constructor(user: User) {
    this.user = user;
  }

  /** With the home that `sovr init` makes at a terminal. */
  static async create(client: Client, env: Env = {}): Promise<Owner> {
    const owner = await Owner.#withProject(client, env);
    await owner.sovr(["init", "--name", AGENT], ["Choose the owner's passphrase", PASSPHRASE], ["Type it again", PASSPHRASE]);
    await owner.sovr(["setup", client.name, "--write"]);
    await owner.sovr(["faucet", AGENT, "0.01"], [ASKED, PASSPHRASE]);
    return owner;
  }

  /** With the home that a script makes: no owner key, and the passphrase in a variable. */
  static async createUnguarded(client: Client, env: Env = {}): Promise<Owner> {
    const owner = await Owner.#withProject(client, { SOVR_PASSPHRASE: PASSPHRASE, ...env });
    const { home } = owner.user;
    await home.run("sovr", ["init", "--name", AGENT]);
    await home.run("sovr", ["secret", "add", "SITE_KEY"], SITE_KEY);
    await owner.user.setup();
    if (home.env.SOVR_BTC_NETWORK === "sandbox") await home.run("sovr", ["faucet", AGENT, "0.01"]);
    return owner;
  }

  static async #withProject(client: Client, env: Env): Promise<Owner> {
    const home = await Home.create({ SOVR_BTC_NETWORK: "sandbox", SHELL: "/bin/bash", ...env });
    const owner = new Owner(await User.of(client, home, home.env));
    atEnd(() => home.attempt("sovr", ["lock"]).then(() => owner.hasNoHolder()));
    await writeFile(join(owner.user.folder, ".gitconfig"), "[user]\nname = Owner\nemail = owner@example.test\n");
    await owner.outside("git init --quiet && git commit --quiet --allow-empty --message Start");
    return owner;
  }

  /** Runs `sovr` at a terminal, answers its questions, and gives what it showed. */
  async sovr(args: string[], ...answers: [question: string | RegExp, answer: string][]): Promise<string> {
    const terminal = await Terminal.run(this.user, ["sovr", ...args]);
    for (const [question, answer] of answers) await terminal.answer(question, answer);
    return terminal.succeeds();
  }

  /** Runs a shell command in the project, which must succeed. */
  async outside(command: string): Promise<string> {
    const { status, stdout, stderr } = await run("env", [`--chdir=${this.user.project}`, "bash", "-c", command], this.user.env);
    assert.equal(status, 0, `${command}: ${stdout}${stderr}`);
    return stdout;
  }

  /** The ids of the processes that hold this home's keys. */
  async holders(): Promise<string[]> {
    const ids = (await readdir("/proc")).filter((name) => /^\d+$/.test(name));
    const commands = await Promise.all(ids.map((id) => readFile(`/proc/${id}/cmdline`, "utf8").catch(() => "")));
    return ids.filter((_, at) => commands[at]?.includes(["holder", "--home", this.user.home.dir].join("\0")));
  }

  hasNoHolder(): Promise<void> {
    return eventually(async () => {
      assert.deepEqual(await this.holders(), []);
    });
  }

  /** What goes before a client's command to jail it. The model is on loopback. */
  get jail(): string[] {
    return ["sovr", "run", "--allow-port", new URL(this.user.model.url).port, "--"];
  }

  /** The client's command, with no sandbox of its own. */
  get client(): string[] {
    return [this.user.client.program, ...this.#shell.args];
  }

  /** Runs a command that starts the client, while `script` plays its model. */
  async session(command: string[], script: () => Promise<void>, { asks = false } = {}): Promise<void> {
    const { model } = this.user;
    const terminal = await Terminal.run(this.user, command);
    if (asks) await terminal.answer(ASKED, PASSPHRASE);
    const ended = terminal.ended().catch(String).then((shown) => {
      model.fail(new Error(`the client ended:\n${shown}`));
    });
    await script();
    await model.finish();
    await ended;
    assert.ok((await terminal.succeeds()).includes(LAST_WORDS));
    model.restart();
  }

  /** Has the model run a shell command, and gives what the client told it. */
  async shell(command: string): Promise<string> {
    return (await this.user.model.use(this.#shell.tool, this.#shell.input(command))).text;
  }

  get #shell() {
    return SHELLS.get(this.user.client) ?? assert.fail("an unknown client");
  }
}
