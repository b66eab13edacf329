// A model whose every move the test makes. A client's request waits until the test has the next one.
import assert from "node:assert/strict";
import type { IncomingMessage, ServerResponse } from "node:http";
import { text } from "node:stream/consumers";
import { APIS, type Api, type Call, type Json, type ToolName } from "./model-apis.ts";
import { serve } from "./system.ts";

/** The tools of Claude Code and Codex that wait for a server which is still starting. */
const WAITS = ["WaitForMcpServers", "list_mcp_resources"];
const MAX_WAITS = 20;

/** What a client told the model of one call. */
export interface Seen<T> {
  text: string;
  /** The JSON object in that text. */
  body: T;
  images: string[];
}

interface Turn {
  api: Api;
  request: Json;
  response: ServerResponse;
}

export class ScriptedModel {
  url = "";
  /** The body of every request. */
  readonly log: string[] = [];
  #turn?: Turn;
  #calls = 0;
  #failure?: Error;
  #wake?: () => void;

  static async start(): Promise<ScriptedModel> {
    const model = new ScriptedModel();
    model.url = await serve((request, response) => {
      model.#receive(request, response).catch((cause: unknown) => {
        model.fail(new Error("the model cannot read a request", { cause }));
      });
    });
    return model;
  }

  /** The tools that the client offers, under its own names for them. */
  async tools(): Promise<ToolName[]> {
    for (let waits = 0; ; waits++) {
      const { api, request } = await this.#nextTurn();
      const tools = api.tools(request);
      const wait = tools.find(({ name }) => WAITS.includes(name));
      if (!wait || waits === MAX_WAITS || JSON.stringify(tools).includes("sovr")) return tools;
      await this.#play(wait, {});
    }
  }

  /** Calls any tool, such as the client's own. */
  async use(tool: string, args: object): Promise<Omit<Seen<never>, "body">> {
    const offered = await this.tools();
    const name = offered.find(({ name }) => name.endsWith(tool));
    assert.ok(name, `the client offers no ${tool}, only ${offered.map(({ name }) => name).join(", ")}`);
    return this.#play(name, args);
  }

  /** Calls a tool that answers in JSON. */
  async call<T = Json>(tool: string, args: object = {}): Promise<Seen<T>> {
    const { text, images } = await this.use(tool, args);
    try {
      return { text, images, body: JSON.parse(text.slice(text.indexOf("{"), text.lastIndexOf("}") + 1)) as T };
    } catch (cause) {
      throw new Error(`${tool} reached the model as: ${text}`, { cause });
    }
  }

  /** Ends the turn, and with it a headless client. */
  async finish(): Promise<void> {
    answer(await this.#nextTurn());
  }

  /** Whatever waits for the client, now or later, throws this. */
  fail(error: Error): void {
    this.#failure ??= error;
    this.#wake?.();
  }

  /** Makes it ready for a client's next conversation. */
  restart(): void {
    [this.#turn, this.#failure, this.#calls] = [undefined, undefined, 0];
  }

  async #play(tool: ToolName, args: object): Promise<{ text: string; images: string[] }> {
    const turn = await this.#nextTurn();
    this.#turn = undefined;
    answer(turn, { ...tool, args, id: `call_${++this.#calls}` });
    const { api, request } = await this.#nextTurn();
    return { text: api.results(request).at(-1) ?? "", images: api.images(request).slice(api.images(turn.request).length) };
  }

  async #nextTurn(): Promise<Turn> {
    for (;;) {
      if (this.#failure) throw this.#failure;
      if (this.#turn) return this.#turn;
      await new Promise<void>((resolve) => (this.#wake = resolve));
    }
  }

  async #receive(incoming: IncomingMessage, response: ServerResponse): Promise<void> {
    const body = await text(incoming);
    this.log.push(body);
    const api = APIS.find(({ path }) => path.test(incoming.url?.split("?")[0] ?? ""));
    if (!api) return void response.writeHead(404).end();
    const turn = { api, response, request: JSON.parse(body) as Json };
    // Clients also ask for titles and the like.
    if (api.tools(turn.request).length === 0 || api.results(turn.request).length < this.#calls) {
      answer(turn);
      return;
    }
    this.#turn = turn;
    this.#wake?.();
  }
}

function answer({ api, response }: Turn, call?: Call): void {
  response.writeHead(200, { "content-type": "text/event-stream" });
  for (const event of api.answer(call)) {
    if (typeof event.type === "string") response.write(`event: ${event.type}\n`);
    response.write(`data: ${JSON.stringify(event)}\n\n`);
  }
  response.end();
}
