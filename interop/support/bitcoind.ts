// A real bitcoind on a private regtest chain, with a funded wallet of its own and no networking.
import { daemon, freePort, tempDir } from "./system.ts";

/** A transaction as bitcoind describes it. */
export interface NodeTx {
  txid: string;
  hex: string;
  version: number;
  locktime: number;
  size: number;
  vsize: number;
  weight: number;
  confirmations?: number;
  vin: {
    txid?: string;
    vout?: number;
    coinbase?: string;
    scriptSig?: { hex: string };
    txinwitness?: string[];
    sequence: number;
  }[];
  vout: { value: number; scriptPubKey: { hex: string; address?: string } }[];
}

export class RpcError extends Error {}

const CREDENTIALS = { user: "test", password: "test" };

export function satoshis(btc: number | string): number {
  return Math.round(Number(btc) * 1e8);
}

export class Bitcoind {
  readonly #url: string;

  private constructor(port: number) {
    this.#url = `http://127.0.0.1:${port}`;
  }

  static async start(options: string[] = []): Promise<Bitcoind> {
    const port = await freePort();
    const node = new Bitcoind(port);
    const offline = ["networkactive", "listen", "connect", "dns", "dnsseed", "fixedseeds", "discover", "listenonion"];
    const args = [
      ...["-regtest", "-txindex", "-fallbackfee=0.0001", `-datadir=${await tempDir("bitcoind")}`],
      ...["-rpcbind=127.0.0.1", "-rpcallowip=127.0.0.1", `-rpcport=${port}`],
      ...[`-rpcuser=${CREDENTIALS.user}`, `-rpcpassword=${CREDENTIALS.password}`],
      ...offline.map((option) => `-${option}=0`),
      ...options,
    ];
    await daemon("bitcoind", args, { ready: () => node.rpc("getblockcount") });
    await node.rpc("createwallet", "miner");
    await node.mine(101);
    return node;
  }

  async rpc<T>(method: string, ...params: unknown[]): Promise<T> {
    const response = await fetch(this.#url, {
      method: "POST",
      headers: { authorization: `Basic ${btoa(`${CREDENTIALS.user}:${CREDENTIALS.password}`)}` },
      body: JSON.stringify({ method, params }),
    });
    const { result, error } = (await response.json()) as { result: T; error: unknown };
    if (error) throw new RpcError(`${method} RPC error: ${JSON.stringify(error)}`);
    return result;
  }

  newAddress(kind = "bech32"): Promise<string> {
    return this.rpc("getnewaddress", "", kind);
  }

  async mine(blocks = 1): Promise<string[]> {
    return this.rpc("generatetoaddress", blocks, await this.newAddress());
  }

  /** Replaces `block`, the tip, with two blocks that hold only `txs`. The rest return to the mempool. */
  async reorganise(block: string, txs: string[] = []): Promise<void> {
    await this.rpc("invalidateblock", block);
    await this.rpc("generateblock", await this.newAddress(), txs);
    await this.rpc("generateblock", await this.newAddress(), []);
  }

  /** Moves the node's clock past the two weeks for which it keeps a transaction. */
  async expireMempool(): Promise<void> {
    await this.rpc("setmocktime", Math.floor(Date.now() / 1000) + 15 * 86_400);
    await this.send(await this.newAddress(), "0.01");
  }

  /** Sends large transactions at this rate until the node refuses one. Each needs a confirmed coin. */
  async overflowMempool(satsPerByte: number): Promise<void> {
    // No input, and 2,000 outputs of 1,000 satoshis.
    const output = `e803000000000000220020${"11".repeat(32)}`;
    const bare = `0200000000fdd007${output.repeat(2000)}00000000`;
    const options = { fee_rate: satsPerByte, minconf: 1, lockUnspents: true };
    for (;;) {
      const funded = await this.rpc<{ hex: string }>("fundrawtransaction", bare, options, false);
      const { hex } = await this.rpc<{ hex: string }>("signrawtransactionwithwallet", funded.hex);
      try {
        await this.rpc("sendrawtransaction", hex);
      } catch (error) {
        if (error instanceof RpcError && /mempool (full|min fee)/.test(error.message)) return;
        throw error;
      }
    }
  }

  send(address: string, btc: string): Promise<string> {
    return this.rpc("sendtoaddress", address, btc);
  }

  /** Satoshis that one of the node's own addresses has received in blocks. */
  async received(address: string): Promise<number> {
    return satoshis(await this.rpc<number>("getreceivedbyaddress", address, 1));
  }

  mempool(): Promise<string[]> {
    return this.rpc("getrawmempool");
  }

  transaction(txid: string): Promise<NodeTx> {
    return this.rpc("getrawtransaction", txid, true);
  }
}
