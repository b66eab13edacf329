// A real gnome-keyring on a private message bus. Nothing on that bus can show an unlock prompt.
import assert from "node:assert/strict";
import { send, startBus } from "./bus.ts";
import { daemon, run, tempDir, type Env } from "./system.ts";

const SERVICE = "sovr-mcp";
const SECRETS = "org.freedesktop.secrets";
const LOGIN = "/org/freedesktop/secrets/collection/login";

export class Keyring {
  /** What a program needs in its environment to reach this keyring. */
  readonly env: Env;
  readonly #dir: string;
  #stop = () => Promise.resolve();

  private constructor(dir: string, env: Env) {
    this.#dir = dir;
    this.env = env;
  }

  static async start(): Promise<Keyring> {
    const dir = await tempDir("keyring");
    const keyring = new Keyring(dir, await startBus(dir));
    await keyring.logIn();
    return keyring;
  }

  /** Restarts the keyring from its files and unlocks it, as a new desktop session would. */
  async logIn(): Promise<void> {
    await this.#stop();
    this.#stop = await daemon("gnome-keyring-daemon", ["--foreground", "--unlock", "--components=secrets"], {
      env: { ...this.env, HOME: this.#dir, XDG_RUNTIME_DIR: this.#dir },
      input: "login password",
      ready: async () => {
        assert.equal(await this.#locked(), false);
      },
    });
  }

  async lock(): Promise<void> {
    await send(
      this.env,
      SECRETS,
      "/org/freedesktop/secrets",
      "org.freedesktop.Secret.Service.Lock",
      `array:objpath:${LOGIN}`,
    );
    assert.equal(await this.#locked(), true);
  }

  /** The passphrases stored for an identity, as libsecret's own tool reads them. */
  async passphrases(address: string): Promise<string[]> {
    const { status, stdout, stderr } = await run("secret-tool", ["search", "--all", ...item(address)], this.env);
    assert.equal(status, 0, stderr);
    return stdout.match(/(?<=^secret = ).*/gm) ?? [];
  }

  async remove(address: string): Promise<void> {
    const { status, stderr } = await run("secret-tool", ["clear", ...item(address)], this.env);
    assert.equal(status, 0, stderr);
  }

  async #locked(): Promise<boolean> {
    const property = ["string:org.freedesktop.Secret.Collection", "string:Locked"];
    return (await send(this.env, SECRETS, LOGIN, "org.freedesktop.DBus.Properties.Get", ...property)).includes("true");
  }
}

function item(address: string): string[] {
  return ["service", SERVICE, "username", address];
}
