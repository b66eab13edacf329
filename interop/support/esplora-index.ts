// bitcoind's blocks and mempool in Esplora's shapes. The chain is small, so every request gets a
// fresh view, which makes reorganisations need no code of their own.
import { satoshis, type Bitcoind, type NodeTx } from "./bitcoind.ts";

type Status = { confirmed: false } | { confirmed: true; block_height: number; block_hash: string; block_time: number };

interface Block {
  hash: string;
  height: number;
  time: number;
  previousblockhash?: string;
  tx: NodeTx[];
}

interface Output {
  scriptpubkey: string;
  scriptpubkey_address: string | undefined;
  value: number;
}

export type Tx = ReturnType<typeof describe>;

export class View {
  /** Block hashes by height. */
  readonly hashes: string[] = [];
  readonly raw = new Map<string, NodeTx>();
  /** Oldest first. */
  readonly txs = new Map<string, Tx>();
  readonly #spends = new Map<string, { txid: string; vin: number; status: Status }>();

  constructor(blocks: Block[], mempool: NodeTx[]) {
    const placed: [NodeTx, Status][] = [];
    for (const { hash, height, time, tx } of blocks) {
      this.hashes.push(hash);
      const status = { confirmed: true, block_height: height, block_hash: hash, block_time: time } as const;
      for (const each of tx) placed.push([each, status]);
    }
    for (const each of mempool) placed.push([each, { confirmed: false }]);
    for (const [tx] of placed) this.raw.set(tx.txid, tx);
    for (const [raw, status] of placed) {
      const tx = describe(raw, status, this.raw);
      this.txs.set(tx.txid, tx);
      tx.vin.forEach(({ txid, vout }, vin) => this.#spends.set(`${txid}:${vout}`, { txid: tx.txid, vin, status }));
    }
  }

  /** Newest first. */
  history(address: string, confirmed: boolean): Tx[] {
    const touches = (tx: Tx) => [...tx.vout, ...prevouts(tx)].some((out) => out.scriptpubkey_address === address);
    return [...this.txs.values()].filter((tx) => tx.status.confirmed === confirmed && touches(tx)).reverse();
  }

  stats(address: string, confirmed: boolean) {
    const txs = this.history(address, confirmed);
    const own = (outputs: Output[]) => outputs.filter((out) => out.scriptpubkey_address === address);
    const funded = own(txs.flatMap((tx) => tx.vout));
    const spent = own(txs.flatMap(prevouts));
    return {
      funded_txo_count: funded.length,
      funded_txo_sum: total(funded),
      spent_txo_count: spent.length,
      spent_txo_sum: total(spent),
      tx_count: txs.length,
    };
  }

  /** Includes unconfirmed outputs, and leaves out those spent in the mempool. */
  utxos(address: string) {
    return [...this.txs.values()].flatMap(({ txid, vout: outputs, status }) =>
      outputs.flatMap(({ scriptpubkey_address, value }, vout) =>
        scriptpubkey_address === address && !this.outspend(txid, vout).spent ? [{ txid, vout, status, value }] : [],
      ),
    );
  }

  outspend(txid: string, vout: number) {
    const spend = this.#spends.get(`${txid}:${vout}`);
    return { spent: spend !== undefined, ...spend };
  }
}

export class Index {
  readonly #node: Bitcoind;
  readonly #blocks = new Map<string, Block>();
  #latest?: { key: string; view: View };

  constructor(node: Bitcoind) {
    this.#node = node;
  }

  async view(): Promise<View> {
    const [tip, txids] = await Promise.all([this.#node.rpc<string>("getbestblockhash"), this.#node.mempool()]);
    const key = [tip, ...txids].join();
    if (this.#latest?.key === key) return this.#latest.view;

    const chain: Block[] = [];
    for (let hash: string | undefined = tip; hash !== undefined;) {
      const block: Block = this.#blocks.get(hash) ?? (await this.#node.rpc<Block>("getblock", hash, 2));
      this.#blocks.set(hash, block);
      chain.push(block);
      hash = block.previousblockhash;
    }
    const mempool: NodeTx[] = [];
    for (const txid of txids) mempool.push(await this.#node.transaction(txid));
    this.#latest = { key, view: new View(chain.reverse(), mempool) };
    return this.#latest.view;
  }
}

function describe(tx: NodeTx, status: Status, known: Map<string, NodeTx>) {
  const vin = tx.vin.map(({ txid = "0".repeat(64), vout = 0xffffffff, coinbase, scriptSig, txinwitness, sequence }) => {
    const spent = known.get(txid)?.vout[vout];
    return {
      txid,
      vout,
      prevout: spent ? output(spent) : null,
      scriptsig: coinbase ?? scriptSig?.hex ?? "",
      witness: txinwitness,
      is_coinbase: coinbase !== undefined,
      sequence,
    };
  });
  const vout = tx.vout.map(output);
  const fee = vin[0]?.is_coinbase ? 0 : total(prevouts({ vin })) - total(vout);
  const { txid, version, locktime, size, weight } = tx;
  return { txid, version, locktime, vin, vout, size, weight, fee, status };
}

function output({ value, scriptPubKey }: NodeTx["vout"][number]): Output {
  return { scriptpubkey: scriptPubKey.hex, scriptpubkey_address: scriptPubKey.address, value: satoshis(value) };
}

function prevouts(tx: { vin: { prevout: Output | null }[] }): Output[] {
  return tx.vin.flatMap(({ prevout }) => prevout ?? []);
}

function total(outputs: Output[]): number {
  return outputs.reduce((sum, { value }) => sum + value, 0);
}
