// A Secret Network LCD that decodes and decrypts with secretjs, and verifies signatures over secretjs's sign document.
import assert from "node:assert/strict";
import { createHash, createPublicKey, randomBytes, verify } from "node:crypto";
import { text } from "node:stream/consumers";
import { EncryptionUtilsImpl } from "secretjs/dist/encryption.js";
import { PubKey } from "secretjs/dist/protobuf/cosmos/crypto/secp256k1/keys.js";
import { AuthInfo, SignDoc, TxBody, TxRaw } from "secretjs/dist/protobuf/cosmos/tx/v1beta1/tx.js";
import { miscreant, pubkeyToAddress } from "./secretjs.ts";
import { serve } from "./system.ts";

export const HEIGHT = 5000;
export const SEQUENCE = "7";
export const CODE_HASH = "ab".repeat(32);
const CHAIN_ID = "pulsar-3";
const ACCOUNT_NUMBER = "12345";
/** What precedes a compressed secp256k1 point in an SPKI key. */
const SPKI_PREFIX = Buffer.from("3036301006072a8648ce3d020106052b8104000a032200", "hex");

export interface Decoded {
  hash: string;
  body: TxBody;
  auth: AuthInfo;
  /** The address whose key made the signature, if it verifies. */
  signer: string | undefined;
}

export class SecretLcd {
  url = "";
  readonly broadcasts: Decoded[] = [];
  /** The plaintext of each contract query. */
  readonly queries: string[] = [];
  readonly #seed = randomBytes(32);
  readonly #contract: (query: string) => object;

  private constructor(contract: (query: string) => object) {
    this.#contract = contract;
  }

  static async start(contract: (query: string) => object): Promise<SecretLcd> {
    const lcd = new SecretLcd(contract);
    lcd.url = await serve((request, response) => {
      text(request)
        .then((body) => lcd.#answer(new URL(request.url ?? "", lcd.url), body))
        .then((answer) => response.end(JSON.stringify(answer)))
        .catch((error: unknown) => response.writeHead(500).end(String(error)));
    });
    return lcd;
  }

  async decrypt(sealed: Uint8Array): Promise<string> {
    const plaintext = await this.#enclave(sealed).decrypt(sealed.slice(64), sealed.slice(0, 32));
    return Buffer.from(plaintext).toString();
  }

  /** X25519 is symmetric, so a client that takes the caller's key for the network's has the enclave's view. */
  #enclave(sealed: Uint8Array): EncryptionUtilsImpl {
    const callersKey: object = { consensusIoPubKey: sealed.slice(32, 64) };
    return Object.assign(new EncryptionUtilsImpl(this.url, this.#seed), callersKey);
  }

  async #answer({ pathname, searchParams }: URL, body: string): Promise<object> {
    const last = pathname.split("/").at(-1);
    if (last === "node_info") return { default_node_info: { network: CHAIN_ID } };
    if (last === "latest") return { block: { header: { height: String(HEIGHT) } } };
    if (last === "by_denom") return { balance: { denom: "uscrt", amount: "100000000" } };
    if (last === "tx-key") return { key: base64(new EncryptionUtilsImpl(this.url, this.#seed).pubkey) };
    if (pathname.includes("/code_hash/")) return { code_hash: CODE_HASH };
    if (pathname.includes("/accounts/")) {
      return { account: { address: last, account_number: ACCOUNT_NUMBER, sequence: SEQUENCE } };
    }
    if (pathname.includes("/query/")) return this.#query(searchParams.get("query") ?? "");
    assert.ok(last === "txs" && body, `no route for ${pathname}`);
    const tx = decode(Buffer.from((JSON.parse(body) as { txBytes: string }).txBytes, "base64"));
    this.broadcasts.push(tx);
    return { tx_response: { code: 0, txhash: tx.hash } };
  }

  async #query(encoded: string): Promise<object> {
    const sealed = Uint8Array.from(Buffer.from(encoded, "base64"));
    const query = await this.decrypt(sealed);
    this.queries.push(query);
    const key = await this.#enclave(sealed).getTxEncryptionKey(sealed.slice(0, 32));
    const answer = base64(Buffer.from(JSON.stringify(this.#contract(query))));
    return { data: base64(await seal(key, answer)) };
  }
}

function decode(bytes: Buffer): Decoded {
  const raw = TxRaw.decode(bytes);
  const auth = AuthInfo.decode(raw.auth_info_bytes);
  const { key } = PubKey.decode(auth.signer_infos.at(0)?.public_key?.value ?? new Uint8Array());
  const doc = SignDoc.encode({ ...raw, chain_id: CHAIN_ID, account_number: ACCOUNT_NUMBER }).finish();
  const publicKey = createPublicKey({ key: Buffer.concat([SPKI_PREFIX, key]), format: "der", type: "spki" });
  const verifies = verify("sha256", doc, { key: publicKey, dsaEncoding: "ieee-p1363" }, Buffer.concat(raw.signatures));
  return {
    hash: createHash("sha256").update(bytes).digest("hex").toUpperCase(),
    body: TxBody.decode(raw.body_bytes),
    auth,
    signer: verifies ? pubkeyToAddress(key) : undefined,
  };
}

/** secretjs seals only requests, so a reply is sealed with the AES-SIV library that it uses. */
async function seal(key: Uint8Array, plaintext: string): Promise<Uint8Array> {
  const siv = await miscreant.SIV.importKey(key, "AES-SIV", new miscreant.PolyfillCryptoProvider());
  return siv.seal(Buffer.from(plaintext), [new Uint8Array()]);
}

function base64(bytes: Uint8Array): string {
  return Buffer.from(bytes).toString("base64");
}
