// A web server on loopback, with and without TLS. Unless a route says otherwise, it echoes a request's target and headers, key and all.
import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import http, { type IncomingHttpHeaders, type IncomingMessage, type RequestListener, type ServerResponse } from "node:http";
import https from "node:https";
import { buffer } from "node:stream/consumers";
import { WebSocketServer } from "ws";
import type { Certificate } from "./authority.ts";
import { eventually, listen } from "./system.ts";

export type Handler = (request: IncomingMessage, response: ServerResponse) => unknown;

export interface Received {
  url: string;
  headers: IncomingHttpHeaders;
}

export interface Echo extends Received {
  /** Of the body. */
  sha256: string;
}

export const sha256 = (data: Buffer | string) => createHash("sha256").update(data).digest("hex");

export class Site {
  port = 0;
  plainPort = 0;
  /** Every request so far. */
  readonly received: Received[] = [];
  /** It compresses for any client that offers to. */
  readonly webSockets = new WebSocketServer({ noServer: true, perMessageDeflate: { threshold: 0 } });
  readonly #routes = new Map<string, Handler>();

  static async start({ key, cert }: Certificate): Promise<Site> {
    const site = new Site();
    const listener: RequestListener = (request, response) => {
      site.#answer(request, response).catch(() => response.destroy());
    };
    const secure = https.createServer({ key, cert }, listener).on("upgrade", (request, socket, head) => {
      site.received.push({ url: request.url ?? "", headers: request.headers });
      site.webSockets.handleUpgrade(request, socket, head, (peer) => site.webSockets.emit("connection", peer, request));
    });
    site.port = await listen(secure);
    site.plainPort = await listen(http.createServer(listener));
    return site;
  }

  get last(): Received {
    return this.received.at(-1) ?? assert.fail("the site has had no request");
  }

  /** For every path that starts so. */
  route(prefix: string, handler: Handler): void {
    this.#routes.set(prefix, handler);
  }

  /** Starts a stream of events for the next request there, and leaves the rest to the caller. */
  events(prefix: string): Promise<ServerResponse> {
    let stream: ServerResponse | undefined;
    this.route(prefix, (request, response) => {
      request.resume();
      stream = response.writeHead(200, { "content-type": "text/event-stream" });
      stream.flushHeaders();
    });
    return eventually(() => Promise.resolve(stream ?? assert.fail(`no request came for ${prefix}`)));
  }

  async #answer(request: IncomingMessage, response: ServerResponse): Promise<unknown> {
    const { url = "", headers } = request;
    this.received.push({ url, headers });
    const [, handler] = [...this.#routes].find(([prefix]) => url.startsWith(prefix)) ?? [];
    if (handler) return handler(request, response);
    const echo: Echo = { url, headers, sha256: sha256(await buffer(request)) };
    return response.setHeader("content-type", "application/json").end(JSON.stringify(echo));
  }
}
