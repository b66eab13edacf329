// A company's proxy, which wants a password. Only it can resolve the tests' names, and each leads to loopback.
import { randomBytes } from "node:crypto";
import { createServer, request as forward, type IncomingMessage } from "node:http";
import { connect } from "node:net";
import { pipeline } from "node:stream";
import { listen } from "./system.ts";

export class CompanyProxy {
  url = "";
  readonly password = `company-${randomBytes(12).toString("hex")}`;
  /** The port of loopback for each `host:port`. */
  readonly routes = new Map<string, number>();
  /** The method and target of each request that it passed on. */
  readonly log: string[] = [];

  static async start(): Promise<CompanyProxy> {
    const company = new CompanyProxy();
    const server = createServer((request, response) => {
      const { hostname, pathname, search } = new URL(request.url ?? "", "http://unnamed");
      const { port, refusal } = company.#judge(request, `${hostname}:80`);
      if (refusal) return void response.writeHead(refusal).end();
      const headers = { ...request.headers };
      delete headers["proxy-authorization"];
      const onward = forward({ host: "127.0.0.1", port, method: request.method, path: pathname + search, headers }, (reply) => {
        pipeline(reply, response.writeHead(reply.statusCode ?? 502, reply.headers), () => undefined);
      });
      request.pipe(onward.on("error", () => response.destroy()));
    });
    server.on("connect", (request, client) => {
      const { port = 0, refusal } = company.#judge(request, request.url ?? "");
      client.on("error", () => undefined);
      if (refusal) return void client.end(`HTTP/1.1 ${refusal} Refused\r\nContent-Length: 0\r\n\r\n`);
      client.write("HTTP/1.1 200 Connected\r\n\r\n");
      const onward = connect({ host: "127.0.0.1", port, noDelay: true });
      pipeline(client, onward, () => undefined);
      pipeline(onward, client, () => undefined);
    });
    company.url = `http://staff:${company.password}@127.0.0.1:${await listen(server)}`;
    return company;
  }

  #judge({ method = "", url = "", headers }: IncomingMessage, target: string): { port?: number; refusal?: number } {
    if (headers["proxy-authorization"] !== `Basic ${btoa(`staff:${this.password}`)}`) return { refusal: 407 };
    const port = this.routes.get(target);
    if (!port) return { refusal: 403 };
    this.log.push(`${method} ${url}`);
    return { port };
  }
}
