// A program: neighbour.test, the only other machine on the network of unprivileged.sh, with HTTP on port 8080 and HTTPS on 8443.
// GET gives a file of the folder `neighbour` in TMPDIR, and PUT describes what it received, with a hash of any key.
import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { mkdirSync, readFileSync } from "node:fs";
import { readFile } from "node:fs/promises";
import http from "node:http";
import https from "node:https";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";

const folder = join(tmpdir(), "neighbour");
mkdirSync(folder);
const request =
  "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem -subj /CN=neighbour " +
  "-addext subjectAltName=DNS:neighbour.test -addext basicConstraints=critical,CA:FALSE";
execFileSync("openssl", request.split(" "), { cwd: folder, stdio: "ignore" });

async function answer(request: http.IncomingMessage): Promise<Buffer | string> {
  if (request.method !== "PUT") return readFile(join(folder, new URL(request.url ?? "", "http://neighbour").pathname));
  const hash = (data: Buffer | string) => createHash("sha256").update(data).digest("hex");
  const { authorization, "transfer-encoding": coding } = request.headers;
  return JSON.stringify({ sha256: hash(await buffer(request)), chunked: coding === "chunked", key: authorization && hash(authorization) });
}

const listener: http.RequestListener = (request, response) => {
  answer(request).then((body) => response.end(body), () => response.writeHead(404).end());
};
https.createServer({ key: readFileSync(join(folder, "key.pem")), cert: readFileSync(join(folder, "cert.pem")) }, listener).listen(8443);
http.createServer(listener).listen(8080);
