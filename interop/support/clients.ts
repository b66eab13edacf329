// Real coding agents, each with a user's folder of its own. They all contact their makers, so none runs with a network.
import "./offline.ts";
import assert from "node:assert/strict";
import { mkdir, readdir, readFile, readlink, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { Home } from "./home.ts";
import { ScriptedModel } from "./scripted-model.ts";
import { atEnd, eventually, run, type Env } from "./system.ts";

export interface Client {
  /** As `sovr setup` knows it. */
  name: string;
  program: string;
  headless: string[];
  /** What points it at the model. Its entry for sovr is left to `sovr setup`. */
  settings(model: string, project: string): { env: Env; file: string; text: string };
}

export const PROMPT = "Go shopping";
export const AGENT = "shopper";
/** With the characters that clients expand or must escape. */
const PASSPHRASE = 'an "interop" pa$sphrase';
export const SITE_KEY = "a-secret-of-the-site";
export const SEND = "sovr_payment_send";
export const PAYEE = "bcrt1qw508d6qejxtdg4y5r3zarvary0c5xw7kygt080";
const KEY = "dummy";

export const payment = (amount: string, to = PAYEE) => ({ chain: "btc", to, amount });

export const CLAUDE_CODE: Client = {
  name: "claude-code",
  program: "claude",
  headless: ["-p", PROMPT, "--allowedTools", "mcp__sovr"],
  settings: (model, project) => ({
    env: { ANTHROPIC_BASE_URL: model, ANTHROPIC_AUTH_TOKEN: KEY, CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1", ENABLE_TOOL_SEARCH: "false" },
    file: ".claude.json",
    text: JSON.stringify({ hasCompletedOnboarding: true, theme: "dark", projects: { [project]: { hasTrustDialogAccepted: true } } }),
  }),
};

export const CODEX: Client = {
  name: "codex",
  program: "codex",
  headless: ["exec", "--skip-git-repo-check", PROMPT],
  settings: (model) => ({
    env: { MODEL_KEY: KEY },
    file: ".codex/config.toml",
    text: `model = "scripted"
model_provider = "scripted"
check_for_update_on_startup = false
analytics.enabled = false

[model_providers.scripted]
name = "scripted"
base_url = "${model}/v1"
env_key = "MODEL_KEY"
wire_api = "responses"
`,
  }),
};

export const GEMINI: Client = {
  name: "gemini",
  program: "gemini",
  headless: ["-m", "gemini-2.5-flash", "--approval-mode", "yolo", "-p", PROMPT],
  settings: (model) => ({
    env: { GOOGLE_GEMINI_BASE_URL: model, GEMINI_API_KEY: KEY, GEMINI_CLI_NO_RELAUNCH: "true" },
    file: ".gemini/settings.json",
    text: `// Mine\n${JSON.stringify({
      security: { auth: { selectedType: "gemini-api-key" }, folderTrust: { enabled: false } },
      privacy: { usageStatisticsEnabled: false },
    })}`,
  }),
};

export const OPENCODE: Client = {
  name: "opencode",
  program: "opencode",
  headless: ["run", PROMPT],
  settings: (model) => ({
    env: { OPENCODE_DISABLE_MODELS_FETCH: "1", OPENCODE_DISABLE_AUTOUPDATE: "1", OPENCODE_DISABLE_DEFAULT_PLUGINS: "1" },
    file: ".config/opencode/opencode.jsonc",
    text: `// Mine\n${JSON.stringify({
      model: "scripted/scripted",
      provider: {
        scripted: {
          npm: "@ai-sdk/openai-compatible",
          options: { baseURL: `${model}/v1`, apiKey: KEY },
          models: { scripted: { modalities: { input: ["text", "image"], output: ["text"] } } },
        },
      },
    })}`,
  }),
};

/** Somebody with one client, and a funded sandbox identity that asks from 0.0005 BTC up. */
export class User {
  readonly client: Client;
  readonly home: Home;
  readonly model: ScriptedModel;
  readonly folder: string;
  /** The client's whole environment, but for PATH. */
  readonly env: Env;

  private constructor(client: Client, home: Home, model: ScriptedModel) {
    this.client = client;
    this.home = home;
    this.model = model;
    this.folder = dirname(home.dir);
    this.env = { HOME: this.folder };
  }

  /** `env` is in the terminal from which both sovr and the client are run. */
  static async create(client: Client, env: Env = {}): Promise<User> {
    const home = await Home.create({ SOVR_PASSPHRASE: PASSPHRASE, SOVR_BTC_NETWORK: "", SOVR_BTC_ESPLORA_URL: "", ...env });
    await home.run("sovr", ["init", "--sandbox", "--name", AGENT]);
    await home.run("sovr", ["faucet", AGENT, "0.01"]);
    return User.of(client, home, { SOVR_PASSPHRASE: PASSPHRASE, ...env });
  }

  /** Leaves the home as it is. */
  static async of(client: Client, home: Home, env: Env): Promise<User> {
    const model = await ScriptedModel.start();
    const user = new User(client, home, model);
    const settings = client.settings(model.url, user.project);
    Object.assign(user.env, settings.env, env);
    const file = join(user.folder, settings.file);
    for (const folder of [dirname(file), user.project]) await mkdir(folder, { recursive: true });
    await writeFile(file, settings.text);
    atEnd(() => user.endProcesses());
    return user;
  }

  get project(): string {
    return join(this.folder, "project");
  }

  async setup(...args: string[]): Promise<void> {
    await this.home.run("sovr", ["setup", this.client.name, "--write", ...args]);
  }

  /** Lets the agent use the secret SITE_KEY at `url`. */
  async grantSecret(url: string, ...terms: string[]): Promise<void> {
    await this.home.run("sovr", ["secret", "add", "SITE_KEY"], SITE_KEY);
    await this.home.run("sovr", ["secret", "grant", "SITE_KEY", "--url", url, ...terms]);
  }

  /** Runs the client without a terminal, while `script` plays its model. */
  async headless(script: (model: ScriptedModel) => Promise<void>): Promise<void> {
    const { program, headless } = this.client;
    const ended = run("env", [`--chdir=${this.project}`, program, ...headless], this.env).then(({ status, stdout, stderr }) => {
      this.model.fail(new Error(`${program} ended with ${String(status)}:\n${stdout}\n${stderr}`));
    });
    try {
      await script(this.model);
      await this.model.finish();
      await ended;
      const seen = this.model.log.join("");
      assert.ok(!seen.includes(SITE_KEY) && !seen.includes(PASSPHRASE.slice(-10)), "the model saw a secret");
    } finally {
      await this.endProcesses();
    }
  }

  /** The amounts that the ledger has as paid. */
  async paid(): Promise<string[]> {
    const [head = [], ...rows] = (await this.home.run("sovr", ["statement", AGENT])).trim().split(/\r?\n/).map((row) => row.split(","));
    return rows.map((row) => row[head.indexOf("amount")] ?? "");
  }

  /** Clients leave daemons behind. Those of this user are in our namespace, and have its HOME. */
  async endProcesses(): Promise<void> {
    const ours = await readlink("/proc/self/ns/net");
    const isUsers = async (id: string) =>
      (await readlink(`/proc/${id}/ns/net`)) === ours && (await readFile(`/proc/${id}/environ`, "utf8")).split("\0").includes(`HOME=${this.folder}`);
    await eventually(async () => {
      let found = false;
      for (const id of (await readdir("/proc")).filter((name) => /^\d+$/.test(name))) {
        if (await isUsers(id).catch(() => false)) found = process.kill(Number(id), "SIGKILL");
      }
      if (found) throw new Error(`processes of ${this.folder} are still running`);
    });
  }
}
