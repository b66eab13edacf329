// Esplora's HTTP API in front of a real bitcoind. The node judges every transaction; only the
// routes and JSON shapes are ours, with the quirks of Blockstream's server.
import type { IncomingMessage } from "node:http";
import { text } from "node:stream/consumers";
import { RpcError, type Bitcoind } from "./bitcoind.ts";
import { Index, type View } from "./esplora-index.ts";
import { serve } from "./system.ts";

const MEMPOOL_PAGE = 50;
const CHAIN_PAGE = 25;
const UTXO_LIMIT = 500;

/** A string goes out as plain text, anything else as JSON. */
type Route = (view: View, ...captured: string[]) => string | object;

class HttpError extends Error {
  readonly status: number;

  constructor(status: number, message: string) {
    super(message);
    this.status = status;
  }
}

export class Esplora {
  url = "";
  /** Regtest has no estimates, and Esplora then answers `{}`. */
  feeEstimates: Record<string, number> = {};
  /** `swallow` hangs up before the node sees a broadcast; `lose-reply` hangs up after; `down` answers nothing. */
  fault: "none" | "swallow" | "lose-reply" | "down" = "none";
  /** Every transaction that was posted, whatever became of it. */
  readonly broadcasts: string[] = [];

  readonly #node: Bitcoind;
  readonly #index: Index;

  private constructor(node: Bitcoind) {
    this.#node = node;
    this.#index = new Index(node);
  }

  static async start(node: Bitcoind): Promise<Esplora> {
    const esplora = new Esplora(node);
    await esplora.#index.view();
    esplora.url = await serve((request, response) => {
      esplora.#answer(request).then(
        (body) => {
          if (body === undefined) response.destroy();
          else if (typeof body === "string") response.setHeader("content-type", "text/plain").end(body);
          else response.setHeader("content-type", "application/json").end(JSON.stringify(body));
        },
        (error: unknown) => {
          const status = error instanceof HttpError ? error.status : error instanceof RpcError ? 400 : 500;
          response.writeHead(status, { "content-type": "text/plain" }).end((error as Error).message);
        },
      );
    });
    return esplora;
  }

  /** `undefined` means: hang up. */
  async #answer(request: IncomingMessage): Promise<string | object | undefined> {
    if (this.fault === "down") return undefined;
    const path = request.url ?? "";
    if (request.method === "POST" && path === "/tx") return this.#broadcast(await text(request));
    if (request.method === "POST" && path === "/txs/package") {
      return this.#node.rpc<object>("submitpackage", JSON.parse(await text(request)));
    }
    if (path === "/fee-estimates") return this.feeEstimates;
    for (const [pattern, route] of ROUTES) {
      const match = pattern.exec(path);
      if (match) return route(await this.#index.view(), ...match.slice(1));
    }
    throw new HttpError(404, `endpoint does not exist "${path}"`);
  }

  async #broadcast(hex: string): Promise<string | undefined> {
    this.broadcasts.push(hex);
    if (this.fault === "swallow") return undefined;
    const txid = await this.#node.rpc<string>("sendrawtransaction", hex);
    return this.fault === "lose-reply" ? undefined : txid;
  }
}

const ROUTES: [RegExp, Route][] = [
  [/^\/block-height\/(\d+)$/, (view, height) => found(view.hashes[Number(height)], "Block")],
  [/^\/blocks\/tip\/height$/, (view) => String(view.hashes.length - 1)],
  [/^\/blocks\/tip\/hash$/, (view) => found(view.hashes.at(-1), "Block")],
  [
    /^\/address\/(\w+)$/,
    (view, address) => ({ address, chain_stats: view.stats(address, true), mempool_stats: view.stats(address, false) }),
  ],
  [/^\/address\/(\w+)\/utxo$/, utxos],
  [/^\/address\/(\w+)\/txs$/, (view, address) => [...mempoolPage(view, address), ...chainPage(view, address)]],
  [/^\/address\/(\w+)\/txs\/mempool$/, mempoolPage],
  [/^\/address\/(\w+)\/txs\/chain(?:\/(\w+))?$/, chainPage],
  [/^\/tx\/(\w+)$/, (view, txid) => found(view.txs.get(txid), "Transaction")],
  [/^\/tx\/(\w+)\/hex$/, (view, txid) => found(view.raw.get(txid), "Transaction").hex],
  // These two answer 200 even for a transaction that the node has never seen.
  [/^\/tx\/(\w+)\/status$/, (view, txid) => view.txs.get(txid)?.status ?? { confirmed: false }],
  [/^\/tx\/(\w+)\/outspend\/(\d+)$/, (view, txid, vout) => view.outspend(txid, Number(vout))],
];

function utxos(view: View, address: string) {
  const coins = view.utxos(address);
  if (coins.length > UTXO_LIMIT) throw new HttpError(400, "Too many history entries");
  return coins;
}

function mempoolPage(view: View, address: string) {
  return view.history(address, false).slice(0, MEMPOOL_PAGE);
}

/** An unknown `lastSeen` looks like the end of history. */
function chainPage(view: View, address: string, lastSeen?: string) {
  const txs = view.history(address, true);
  const start = txs.findIndex((tx) => tx.txid === lastSeen) + 1;
  return lastSeen !== undefined && start === 0 ? [] : txs.slice(start, start + CHAIN_PAGE);
}

function found<T>(value: T | undefined, what: string): T {
  if (value === undefined) throw new HttpError(404, `${what} not found`);
  return value;
}
