// A program: an anvil chain with USDC at its Base Sepolia address, and the official x402 facilitator and
// seller. usage: market.ts NODE_PORT SELLER_PORT [ANVIL_OPTION...]. POST /mint/ADDRESS gives ten dollars and gas.
// CHAIN_ID makes it another network, with the token at the same address.
import { spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { crc32, deflateSync } from "node:zlib";
import { x402Facilitator } from "@x402/core/facilitator";
import { HTTPFacilitatorClient } from "@x402/core/server";
import type { PaymentPayload, PaymentRequirements } from "@x402/core/types";
import { toFacilitatorEvmSigner } from "@x402/evm";
import { ExactEvmScheme as FacilitatorScheme } from "@x402/evm/exact/facilitator";
import { ExactEvmScheme as SellerScheme } from "@x402/evm/exact/server";
import { ExactEvmSchemeV1 } from "@x402/evm/exact/v1/facilitator";
import { paymentMiddleware, x402ResourceServer } from "@x402/express";
import express from "express";
import solc from "solc";
import { createTestClient, erc20Abi, http, parseAbi, publicActions, walletActions, type Hex } from "viem";
import { baseSepolia } from "viem/chains";

const MODULES = join(import.meta.dirname, "../node_modules");
const CHAIN_ID = Number(process.env.CHAIN_ID ?? baseSepolia.id);
const NETWORK = `eip155:${CHAIN_ID}` as const;
const USDC = "0x036CbD53842c5426634e7929541eC2318f3dCF7e";
const SELLER = "0x5e11e50000000000000000000000000000000001";
// Only the code is moved to USDC's address, so nothing may rest on what a constructor stores.
const SOURCE = `pragma solidity ^0.8.26;
import {ERC3009, ERC20, EIP712} from "@openzeppelin/contracts/token/ERC20/extensions/draft-ERC3009.sol";
contract Dollar is ERC3009 {
  string public constant version = "2";
  constructor() ERC20("", "USDC") EIP712(name(), version) {}
  function mint(address holder, uint256 units) external { _mint(holder, units); }
  function decimals() public pure override returns (uint8) { return 6; }
  function name() public pure override returns (string memory) { return "USDC"; }
}`;

function compile(): Hex {
  const settings = { evmVersion: "cancun", outputSelection: { dollar: { Dollar: ["evm.bytecode.object"] } } };
  const input = JSON.stringify({ language: "Solidity", sources: { dollar: { content: SOURCE } }, settings });
  const read = (path: string) => ({ contents: readFileSync(join(MODULES, path), "utf8") });
  const output = (solc.compile as (input: string, callbacks: object) => string)(input, { import: read });
  const { contracts } = JSON.parse(output) as { contracts?: { dollar: { Dollar: { evm: { bytecode: { object: string } } } } } };
  if (!contracts) throw new Error(output);
  return `0x${contracts.dollar.Dollar.evm.bytecode.object}`;
}

/** 448 by 448 pixels of grey noise, which makes 200 KB. */
function picture(): Buffer {
  const word = (value: number) => Buffer.from(value.toString(16).padStart(8, "0"), "hex");
  const chunk = (name: string, ...parts: Buffer[]) => {
    const named = Buffer.concat([Buffer.from(name), ...parts]);
    return Buffer.concat([word(named.length - 4), named, word(crc32(named))]);
  };
  const rows = Buffer.concat(Array.from({ length: 448 }, () => Buffer.concat([Buffer.of(0), randomBytes(448)])));
  const header = chunk("IHDR", word(448), word(448), Buffer.of(8, 0, 0, 0, 0));
  return Buffer.concat([Buffer.from("89504e470d0a1a0a", "hex"), header, chunk("IDAT", deflateSync(rows)), chunk("IEND")]);
}

const [nodePort = "", sellerPort = "", ...anvilOptions] = process.argv.slice(2);
const program = join(MODULES, `@foundry-rs/anvil-${process.platform}-${process.arch === "x64" ? "amd64" : process.arch}/bin/anvil`);
const anvil = spawn(program, ["--host", "127.0.0.1", "--port", nodePort, "--chain-id", String(CHAIN_ID), "--silent", ...anvilOptions], { stdio: "ignore" });
process.on("exit", () => anvil.kill()).on("SIGTERM", () => process.exit());

const [bytecode, transport] = [compile(), http(`http://127.0.0.1:${nodePort}`, { retryCount: 8 })];
// The first of anvil's own accounts, for which it signs.
const account = "0xf39Fd6e51aad88F6F4ce6aB8827279cffFb92266";
const chain = createTestClient({ mode: "anvil", chain: { ...baseSepolia, id: CHAIN_ID }, account, transport, pollingInterval: 5 })
  .extend(publicActions)
  .extend(walletActions);
const deployed = await chain.waitForTransactionReceipt({ hash: await chain.deployContract({ abi: [], bytecode }) });
await chain.setCode({ address: USDC, bytecode: (await chain.getCode({ address: deployed.contractAddress ?? "0x" })) ?? "0x" });

const signer = toFacilitatorEvmSigner({ ...chain, address: account } as unknown as Parameters<typeof toFacilitatorEvmSigner>[0]);
const facilitator = new x402Facilitator().register(NETWORK, new FacilitatorScheme(signer));
const service = express().use(express.json());
service.get("/supported", (_, response) => response.json(facilitator.getSupported()));
// One at a time, since two transactions of its one account would get the same nonce.
let turn: Promise<unknown> = Promise.resolve();
for (const step of ["verify", "settle"] as const) {
  service.post(`/${step}`, async (request, response) => {
    const asked = request.body as { paymentPayload: PaymentPayload; paymentRequirements: PaymentRequirements };
    const act = (): Promise<unknown> => facilitator[step](asked.paymentPayload, asked.paymentRequirements);
    response.json(await (turn = turn.then(act, act)));
  });
}
const listener = service.listen(0, "127.0.0.1");
await once(listener, "listening");

const shop = express();
shop.post("/mint/:holder", async (request, response) => {
  const address = request.params.holder as Hex;
  await chain.setBalance({ address, value: 10n ** 18n });
  const abi = parseAbi(["function mint(address, uint256)"]);
  await chain.waitForTransactionReceipt({ hash: await chain.writeContract({ address: USDC, abi, functionName: "mint", args: [address, 10n ** 7n] }) });
  response.end();
});
// No current package sells by version 1, so only this route's facilitator is the official one.
shop.get("/shop/old", async (request, response) => {
  const extra = { name: "USDC", version: "2" };
  const offer = { scheme: "exact", network: "base-sepolia", maxAmountRequired: "10000", asset: USDC, payTo: SELLER, maxTimeoutSeconds: 60, extra };
  const header = request.header("X-PAYMENT");
  const settled = header && (await new ExactEvmSchemeV1(signer).settle(JSON.parse(atob(header)) as PaymentPayload, offer as unknown as PaymentRequirements));
  if (settled && settled.success) response.set("X-PAYMENT-RESPONSE", btoa(JSON.stringify(settled))).send("the goods");
  else response.status(402).json({ x402Version: 1, error: settled ? settled.errorReason : "unpaid", accepts: [offer] });
});
const url = `http://127.0.0.1:${(listener.address() as AddressInfo).port}`;
// The seller knows the dollar of only some networks.
const price = CHAIN_ID === baseSepolia.id ? "$0.01" : { amount: "10000", asset: USDC, extra: { name: "USDC", version: "2" } };
const sale = { accepts: { scheme: "exact", price, network: NETWORK, payTo: SELLER } } as const;
const server = new x402ResourceServer(new HTTPFacilitatorClient({ url })).register(NETWORK, new SellerScheme());
shop.use(paymentMiddleware({ "GET /shop/data": sale, "GET /shop/broken": sale }, server));
shop.get("/shop/data", (_, response) => response.send("the goods"));
shop.get("/shop/broken", (_, response) => response.sendStatus(500));

const offer = sale.accepts;
const input = { type: "http", method: "GET", queryParams: { city: "Oslo" } };
const schema = { type: "object", properties: { input: { properties: { queryParams: { required: ["city"] } } } } };
const routes = {
  ...Object.fromEntries(["slow", "picture", "table", "moved", "unsettled"].map((item) => [`GET /shop/${item}`, sale])),
  "GET /shop/upfront": { accepts: [{ ...offer, extra: { paymentFlow: "upfront" } }, offer] },
  "GET /shop/gateway": { accepts: [{ ...offer, price: "$0.001", extra: { name: "GatewayWalletBatched", version: "1", verifyingContract: account } }, offer] },
  "GET /shop/weather": { ...sale, description: "Today's weather", extensions: { bazaar: { info: { input }, schema } } },
};
shop.use(paymentMiddleware(routes, server));
// Under /sample they are free, for comparison.
const [png, table] = [picture(), JSON.stringify(Array.from({ length: 50_000 }, (_, row) => ({ row, city: "Zürich H" })))];
shop.get(["/shop/picture", "/sample/picture"], (_, response) => response.type("png").send(png));
shop.get(["/shop/table", "/sample/table"], (_, response) => response.type("json").send(table));
let jobs = 0;
shop.get("/jobs", (_, response) => response.json(jobs));
shop.get("/shop/slow", async (request, response) => {
  jobs += 1;
  response.send(await setTimeout(Number(request.query.seconds) * 1000, "the goods"));
});
shop.get("/shop/moved", (_, response) => {
  response.redirect(303, "/done");
});
shop.get("/shop/upfront", (_, response) => response.sendStatus(500));
shop.get("/shop/gateway", (_, response) => response.send("the goods"));
// The buyer's dollars are gone by the time that the seller settles.
shop.get("/shop/unsettled", async (request, response) => {
  const { payload } = JSON.parse(atob(request.header("PAYMENT-SIGNATURE") ?? "")) as { payload: { authorization: { from: Hex } } };
  const [address, token] = [payload.authorization.from, { address: USDC, abi: erc20Abi } as const];
  await chain.impersonateAccount({ address });
  const all = await chain.readContract({ ...token, functionName: "balanceOf", args: [address] });
  await chain.waitForTransactionReceipt({ hash: await chain.writeContract({ ...token, account: address, functionName: "transfer", args: [account, all] }) });
  response.send("the goods");
});
shop.listen(Number(sellerPort), "127.0.0.1");
