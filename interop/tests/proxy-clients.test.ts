// Real coding agents with a wrapped MCP server, and with their own model's key as a placeholder.
import { assertHasNoKey, KeyOwner, newKey, PLACEHOLDER, PROGRAMS, SHOW_PROGRAMS, site } from "../support/proxy.ts";
import assert from "node:assert/strict";
import { readFile, writeFile } from "node:fs/promises";
import { request as forward } from "node:http";
import { join } from "node:path";
import { pipeline } from "node:stream";
import { test } from "node:test";
import { CLAUDE_CODE, CODEX, type Client } from "../support/clients.ts";
import type { Owner } from "../support/jail.ts";
import type { Echo } from "../support/site.ts";
import type { Env } from "../support/system.ts";

const MODEL = "https://model.test";
const SERVER = join(PROGRAMS, "weather-server.ts");

interface Case {
  client: Client;
  /** The variable with its model's key. */
  modelKey: string;
  /** What lets it call the server's tool unasked. */
  args: string[];
  withServer: (settings: string, key: string) => string;
}

const CASES: Case[] = [
  {
    client: CLAUDE_CODE,
    modelKey: "ANTHROPIC_AUTH_TOKEN",
    args: ["mcp__weather"],
    withServer(settings, key) {
      const { mcpServers, ...rest } = JSON.parse(settings) as { mcpServers: object };
      const weather = { command: "node", args: [SERVER], env: { WEATHER_KEY: key, LOG_LEVEL: "debug" } };
      return JSON.stringify({ ...rest, mcpServers: { ...mcpServers, weather } });
    },
  },
  {
    client: CODEX,
    modelKey: "MODEL_KEY",
    args: [],
    withServer: (settings, key) => `${settings}
[mcp_servers.weather]
command = "node"
args = ["${SERVER}"]
env = { WEATHER_KEY = "${key}", LOG_LEVEL = "debug" }
required = true
default_tools_approval_mode = "approve"
`,
  },
];

async function getsForecast(owner: Owner, key: string): Promise<void> {
  const { body, text } = await owner.user.model.call<{ reply: string; env: Env }>("forecast");
  assertHasNoKey(text);
  assert.match(body.env.WEATHER_KEY ?? "", PLACEHOLDER, text);
  assert.equal(body.env.LOG_LEVEL, "debug");
  assert.equal((JSON.parse(body.reply) as Echo).headers["x-api-key"], "[REDACTED]", text);
  assert.equal(site.received.findLast(({ url }) => url === "/weather/tomorrow")?.headers["x-api-key"], key);
}

for (const { client, modelKey, args, withServer } of CASES) {
  test(client.name, async (t) => {
    const keys = await KeyOwner.create(client);
    const { owner } = keys;
    const { model, folder, project, env } = owner.user;
    const file = join(folder, client.settings(model.url, project).file);
    const command = [...owner.client, ...args];
    const key = newKey();
    await writeFile(file, withServer(await readFile(file, "utf8"), key));
    const grant = ["--key", "WEATHER_KEY", "--url", "https://api.test/weather", "--header", "X-Api-Key: {}"];
    assertHasNoKey(await keys.sovr(["setup", client.name, "--wrap", "weather", "--write", ...grant]));
    assertHasNoKey(await readFile(file, "utf8"));
    await keys.sovr(["unlock"]);

    await t.test("starts a wrapped server outside a jail", () => owner.session(command, () => getsForecast(owner, key)));

    await t.test("starts it in the jail, where the key of its own model is a placeholder too", async () => {
      const real = await keys.grant(modelKey, ["--url", `${MODEL}/v1`]);
      site.route("/v1/", (request, response) => {
        const { method, url = "", headers } = request;
        if (headers.authorization !== `Bearer ${real}`) return response.writeHead(401).end();
        const onward = forward(model.url + url, { method }, (reply) => {
          pipeline(reply, response.writeHead(reply.statusCode ?? 502, reply.headers), () => undefined);
        });
        return request.pipe(onward.on("error", () => response.destroy()));
      });
      await writeFile(file, (await readFile(file, "utf8")).replace(model.url, MODEL));
      // The owner's shell still exports the real key, which the placeholder must replace.
      Object.assign(env, client.settings(MODEL, project).env, { [modelKey]: real });

      await owner.session(["sovr", "run", ...SHOW_PROGRAMS, "--", ...command], async () => {
        await getsForecast(owner, key);
        const seen = await owner.shell(`cat /proc/[0-9]*/environ 2>/dev/null | tr '\\0' '\\n' | grep -a -e KEY= -e TOKEN= -e PROXY= | sort -u`);
        assert.match(seen, new RegExp(`^${modelKey}=sovr-placeholder-`, "m"));
      });
      assertHasNoKey(model.log.join(""));
    });
  });
}
