// The two official TypeScript MCP clients behind one interface, each driving a real `sovr-mcp`.
import assert from "node:assert/strict";
import { Client as ClientV2 } from "@modelcontextprotocol/client";
import { StdioClientTransport as TransportV2 } from "@modelcontextprotocol/client/stdio";
import { Client as ClientV1 } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport as TransportV1 } from "@modelcontextprotocol/sdk/client/stdio.js";
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";
import { programPath, type Home } from "./home.ts";
import { atEnd } from "./system.ts";

export interface Flavour {
  library: "sdk" | "client";
  revision: string;
}

export const SDK: Flavour = { library: "sdk", revision: "2025-11-25" };
export const LEGACY: Flavour = { library: "client", revision: "2025-11-25" };
export const MODERN: Flavour = { library: "client", revision: "2026-07-28" };

export type Answer = { action: "accept"; content: { approve: boolean } } | { action: "decline" | "cancel" };

/** Plays the owner: gets the form's text and answers it. */
export type Form = (message: string) => Answer;

export interface Refusal {
  code: string;
  message: string;
  hint: string;
  approvalId?: string;
}

interface Client {
  listTools(): Promise<unknown>;
  callTool(call: { name: string; arguments: Record<string, unknown> }): Promise<Record<string, unknown>>;
  close(): Promise<void>;
}

const INFO = { name: "sovr-interop", version: "1" };

export class Agent {
  /** Everything that the model would have seen. */
  transcript = "";
  readonly #client: Client;

  private constructor(client: Client) {
    this.#client = client;
  }

  /** Without `form`, the client does not declare that it can show one. */
  static async connect(home: Home, flavour = MODERN, form?: Form): Promise<Agent> {
    const client = await (flavour.library === "sdk" ? connectV1(home, form) : connectV2(home, flavour.revision, form));
    atEnd(() => client.close());
    // From here on, the client checks each result against its tool's output schema.
    await client.listTools();
    return new Agent(client);
  }

  /** Calls a tool that must succeed. */
  async call<T = unknown>(name: string, args: object = {}): Promise<T> {
    const { refused, body } = await this.#call(name, args);
    assert.ok(!refused, `${name} was refused: ${JSON.stringify(body)}`);
    return body as T;
  }

  /** Calls a tool that must refuse with `code`. */
  async refusal(code: string, name: string, args: object = {}): Promise<Refusal> {
    const { refused, body } = await this.#call(name, args);
    assert.ok(refused, `${name} succeeded: ${JSON.stringify(body)}`);
    assert.equal((body as Refusal).code, code, JSON.stringify(body));
    return body as Refusal;
  }

  close(): Promise<void> {
    return this.#client.close();
  }

  async #call(name: string, args: object): Promise<{ refused: boolean; body: unknown }> {
    const result = await this.#client.callTool({ name, arguments: { ...args } });
    this.transcript += JSON.stringify(result);
    const [{ text }] = result.content as [{ text: string }];
    const body: unknown = JSON.parse(text);
    if (result.structuredContent !== undefined) assert.deepEqual(result.structuredContent, body);
    return { refused: result.isError === true, body };
  }
}

async function connectV1(home: Home, form?: Form): Promise<Client> {
  const client = new ClientV1(INFO, { capabilities: capabilities(form) });
  if (form) client.setRequestHandler(ElicitRequestSchema, ({ params }) => form(params.message));
  await client.connect(new TransportV1(server(home)));
  return client;
}

async function connectV2(home: Home, revision: string, form?: Form): Promise<Client> {
  const negotiation =
    revision >= MODERN.revision
      ? { versionNegotiation: { mode: { pin: revision } } }
      : { supportedProtocolVersions: [revision] };
  const client = new ClientV2(INFO, { capabilities: capabilities(form), ...negotiation });
  if (form) client.setRequestHandler("elicitation/create", ({ params }) => form(params.message));
  await client.connect(new TransportV2(server(home)));
  assert.equal(client.getNegotiatedProtocolVersion(), revision);
  return client;
}

function capabilities(form?: Form) {
  return form ? { elicitation: { form: {} } } : {};
}

function server(home: Home) {
  return { command: programPath("sovr-mcp"), env: home.env };
}
