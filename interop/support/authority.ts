// A certificate authority, by openssl.
import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { isIP } from "node:net";
import { join } from "node:path";
import { run, tempDir } from "./system.ts";

export interface Certificate {
  key: string;
  cert: string;
  keyFile: string;
  certFile: string;
}

const NEW_KEY = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"];

export async function openssl(args: string[], input?: string): Promise<string> {
  const { status, stdout, stderr } = await run("openssl", args, {}, input);
  assert.equal(status, 0, `openssl ${args.join(" ")}: ${stdout}${stderr}`);
  return stdout;
}

export function newAuthority(): Promise<Certificate> {
  return create(["-subj", "/CN=The tests' authority", "-addext", "keyUsage=critical,keyCertSign"]);
}

/** A server's certificate for these names and addresses. */
export function issue(authority: Pick<Certificate, "keyFile" | "certFile">, hosts: string[]): Promise<Certificate> {
  const names = hosts.map((host) => `${isIP(host) ? "IP" : "DNS"}:${host}`).join();
  const extensions = ["-addext", `subjectAltName=${names}`, "-addext", "basicConstraints=critical,CA:FALSE"];
  return create(["-subj", "/CN=The tests' server", "-CA", authority.certFile, "-CAkey", authority.keyFile, ...extensions]);
}

async function create(args: string[]): Promise<Certificate> {
  const folder = await tempDir("certificate");
  const [keyFile, certFile] = [join(folder, "key.pem"), join(folder, "cert.pem")];
  await openssl(["req", "-x509", ...NEW_KEY, "-keyout", keyFile, "-out", certFile, ...args]);
  return { keyFile, certFile, key: await readFile(keyFile, "utf8"), cert: await readFile(certFile, "utf8") };
}
