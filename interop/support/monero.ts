// monerod on regtest, which uses mainnet addresses, and monero-wallet-rpc with its login on.
import { join } from "node:path";
import { daemon, freePort, run, tempDir } from "./system.ts";

const LOGIN = "agent:interop-password";

export class Monerod {
  readonly port: number;

  private constructor(port: number) {
    this.port = port;
  }

  static async start(): Promise<Monerod> {
    const node = new Monerod(await freePort());
    const args = [
      ...["--regtest", "--offline", "--fixed-difficulty=1", "--non-interactive", `--data-dir=${await tempDir("monerod")}`],
      ...["--p2p-bind-ip=127.0.0.1", `--p2p-bind-port=${await freePort()}`, "--no-zmq", "--no-igd"],
      ...["--rpc-bind-ip=127.0.0.1", `--rpc-bind-port=${node.port}`, "--rpc-ssl=disabled", "--disable-rpc-ban"],
      ...["--disable-dns-checkpoints", "--check-updates=disabled"],
    ];
    await daemon("monerod", args, { ready: () => node.poolSize() });
    return node;
  }

  async mine(blocks: number, to: string): Promise<void> {
    await call(this.port, "generateblocks", { amount_of_blocks: blocks, wallet_address: to });
  }

  async poolSize(): Promise<number> {
    return (await call<{ tx_pool_size: number }>(this.port, "get_info")).tx_pool_size;
  }
}

export class WalletRpc {
  readonly #port: number;
  readonly #args: string[];
  #stop?: () => Promise<void>;

  private constructor(node: Monerod, port: number, dir: string) {
    this.#port = port;
    this.#args = [
      ...[`--wallet-dir=${dir}`, `--shared-ringdb-dir=${join(dir, "rings")}`, `--log-file=${join(dir, "log")}`],
      ...[`--rpc-bind-port=${port}`, `--rpc-login=${LOGIN}`, "--rpc-ssl=disabled", "--no-dns"],
      ...[`--daemon-address=127.0.0.1:${node.port}`, "--daemon-ssl=disabled", "--trusted-daemon"],
    ];
  }

  static async start(node: Monerod): Promise<WalletRpc> {
    const wallet = new WalletRpc(node, await freePort(), await tempDir("wallet-rpc"));
    await wallet.restart();
    return wallet;
  }

  get url(): string {
    return `http://${LOGIN}@127.0.0.1:${this.#port}/json_rpc`;
  }

  /** Afterwards no wallet is open. */
  async restart(): Promise<void> {
    await this.#stop?.();
    this.#stop = await daemon("monero-wallet-rpc", this.#args, { ready: () => this.call("get_version") });
  }

  call<T>(method: string, params: object = {}): Promise<T> {
    return call(this.#port, method, params);
  }
}

async function call<T>(port: number, method: string, params: object = {}): Promise<T> {
  const body = JSON.stringify({ jsonrpc: "2.0", id: "0", method, params });
  const args = ["-sS", "--digest", "--user", LOGIN, "--data", body, `http://127.0.0.1:${port}/json_rpc`];
  const { status, stdout, stderr } = await run("curl", args, {});
  const reply = status === 0 ? (JSON.parse(stdout) as { result?: T }) : {};
  if (!reply.result) throw new Error(`${method}: ${stdout}${stderr}`);
  return reply.result;
}
