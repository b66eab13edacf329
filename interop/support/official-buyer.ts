// A program: buys each URL on stdin with the official x402 client, and prints the milliseconds it took.
// Its first line is its address.
import { createInterface } from "node:readline";
import { ExactEvmScheme } from "@x402/evm/exact/client";
import { wrapFetchWithPayment, x402Client } from "@x402/fetch";
import { generatePrivateKey, privateKeyToAccount } from "viem/accounts";

const account = privateKeyToAccount(generatePrivateKey());
const buy = wrapFetchWithPayment(fetch, new x402Client().register("eip155:84532", new ExactEvmScheme(account)));
console.log(account.address);
for await (const url of createInterface(process.stdin)) {
  const start = performance.now();
  const body = await (await buy(url)).text();
  if (body !== "the goods") throw new Error(body);
  console.log(performance.now() - start);
}
