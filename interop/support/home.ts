// A temporary sovr home, and the owner's commands on it.
import assert from "node:assert/strict";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { run, serve, tempDir, type Env, type Finished } from "./system.ts";

export type Program = "sovr" | "sovr-mcp" | "sovr-mcp-approve";

export function programPath(program: Program): string {
  return join(process.env.SOVR_BIN ?? join(import.meta.dirname, "../../target/debug"), program);
}

export class Home {
  readonly dir: string;
  readonly env: Env;

  private constructor(dir: string, env: Env) {
    this.dir = dir;
    this.env = env;
  }

  /** Whatever `env` leaves out points at nothing beyond the test, never at sovr's public defaults. */
  static async create(env: Env = {}): Promise<Home> {
    const user = await tempDir("home");
    const dir = join(user, "home");
    const unavailable = await serve((_, response) => response.writeHead(503).end());
    return new Home(dir, {
      HOME: user,
      DBUS_SESSION_BUS_ADDRESS: `unix:path=${join(user, "no-bus")}`,
      SOVR_MCP_HOME: dir,
      SOVR_TEST_FAST_KDF: "1",
      SOVR_RELAY_URL: "local",
      SOVR_BTC_NETWORK: "regtest",
      SOVR_BTC_ESPLORA_URL: unavailable,
      SOVR_SCRT_LCD_URL: unavailable,
      SOVR_USDC_RPC_URL: unavailable,
      HF_ENDPOINT: unavailable,
      ...env,
    });
  }

  /** The same home, seen from another environment. */
  with(env: Env): Home {
    return new Home(this.dir, { ...this.env, ...env });
  }

  identityFile(address: string, name: string): string {
    return join(this.dir, "identities", address, name);
  }

  setPolicy(address: string, yaml: string): Promise<void> {
    return writeFile(this.identityFile(address, "sovr-policy.yaml"), yaml, { mode: 0o600 });
  }

  attempt(program: Program, args: string[], input?: string): Promise<Finished> {
    return run(programPath(program), args, this.env, input);
  }

  /** Runs a command that must succeed, and returns what it printed. */
  async run(program: Program, args: string[], input?: string): Promise<string> {
    const { status, stdout, stderr } = await this.attempt(program, args, input);
    assert.equal(status, 0, `${program} ${args.join(" ")}: ${stderr}`);
    return stdout;
  }

  /** Runs a `sovr` command that insists on a terminal, and returns what the terminal showed. */
  async runOnTerminal(words: string): Promise<string> {
    const args = ["--quiet", "--return", "--command", `"$SOVR" ${words}`, "/dev/null"];
    const { status, stdout } = await run("script", args, { ...this.env, SOVR: programPath("sovr") });
    assert.equal(status, 0, `sovr ${words}: ${stdout}`);
    return stdout;
  }
}
