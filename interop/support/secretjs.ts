// The parts of secretjs and its cipher that the tests use. Their own root typings import sources
// that do not compile under this project's settings.
import { createRequire } from "node:module";

interface Secretjs {
  Wallet: new () => { address: string; mnemonic: string };
  addressToBytes: (address: string) => Uint8Array;
  pubkeyToAddress: (key: Uint8Array) => string;
}

interface Miscreant {
  PolyfillCryptoProvider: new () => object;
  SIV: { importKey(key: Uint8Array, name: string, provider: object): Promise<Siv> };
}

interface Siv {
  seal(plaintext: Uint8Array, associated: Uint8Array[]): Promise<Uint8Array>;
}

const load = createRequire(import.meta.url);

export const { Wallet, addressToBytes, pubkeyToAddress } = load("secretjs") as Secretjs;
export const miscreant = load("miscreant") as Miscreant;
