// The wallet tools as a model calls them.
import type { Agent } from "./mcp.ts";

export interface Payment {
  paymentId: string;
  state: string;
  txid: string;
  to: string;
  amount: string;
  fee: string;
  duplicate: boolean;
}

export interface HistoryRecord {
  txid: string;
  confirmed: boolean;
}

export async function receiveAddress(agent: Agent, chain: string): Promise<string> {
  const wallets = await agent.call<Partial<Record<string, { address: string }>>>("sovr_wallet_addresses");
  const wallet = wallets[chain];
  if (!wallet) throw new Error(`no ${chain} address in ${JSON.stringify(wallets)}`);
  return wallet.address;
}

/** In base units. */
export async function balance(agent: Agent, chain: string): Promise<{ confirmed: number; unconfirmed: number }> {
  const held = await agent.call<{ confirmedBase: string; unconfirmedBase: string }>("sovr_wallet_balance", { chain });
  return { confirmed: Number(held.confirmedBase), unconfirmed: Number(held.unconfirmedBase) };
}

export async function history(agent: Agent, chain: string, limit = 100): Promise<HistoryRecord[]> {
  type Chains = Partial<Record<string, { records?: HistoryRecord[] }>>;
  const chains = await agent.call<Chains>("sovr_payment_history", { chain, limit });
  const records = chains[chain]?.records;
  if (!records) throw new Error(`no ${chain} history in ${JSON.stringify(chains)}`);
  return records;
}

export function pay(agent: Agent, request: object): Promise<Payment> {
  return agent.call("sovr_payment_send", request);
}
