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

  /** Takes the last block off the chain, and forgets its transactions. A wallet notices once the chain is longer. */
  async undoBlock(): Promise<void> {
    await post(this.port, "pop_blocks", { nblocks: 1 });
    await this.flushPool();
  }

  async flushPool(): Promise<void> {
    await call(this.port, "flush_txpool");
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
  const reply = await post<{ result?: T }>(port, "json_rpc", { jsonrpc: "2.0", id: "0", method, params });
  if (!reply.result) throw new Error(`${method}: ${JSON.stringify(reply)}`);
  return reply.result;
}

async function post<T>(port: number, path: string, body: object): Promise<T> {
  const args = ["-sS", "--digest", "--user", LOGIN, "--data", JSON.stringify(body), `http://127.0.0.1:${port}/${path}`];
  const { status, stdout, stderr } = await run("curl", args, {});
  if (status !== 0) throw new Error(`${path}: ${stderr}`);
  return JSON.parse(stdout) as T;
}
