// Plain text in, plain text out, with the real embedding model.
import assert from "node:assert/strict";
import { readdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { Home } from "../support/home.ts";
import { Agent, MODERN, SDK } from "../support/mcp.ts";
import { modelFolder, startHub } from "../support/model.ts";
import { Replica } from "../support/replica.ts";
import { eventually, type Env } from "../support/system.ts";

const NOTES = [
  ["The dog must see the vet on Thursday.", "when is my pet's medical appointment?"],
  ["Rent is due on the first of each month.", "deadline for paying the landlord"],
  ["Priya cannot eat peanuts.", "who has a food allergy?"],
  ["Our flight to Tokyo leaves at dawn.", "plane departure for Japan"],
] as const;

test("an agent finds its sentences by a paraphrase after a restart", async () => {
  const home = await newHome();
  await home.run("sovr", ["memory", "setup", "--from", modelFolder()]);
  const before = await Agent.connect(home, SDK);
  await store(before, ...NOTES.map(([note]) => note));
  await before.close();

  const after = await Agent.connect(home, MODERN);
  for (const [note, paraphrase] of NOTES) assert.equal(await best(after, paraphrase), note);
});

test("a long document is found by its last paragraph, and by one sentence in its midst", async () => {
  const home = await newHome();
  await home.run("sovr", ["memory", "setup", "--from", modelFolder()]);
  const agent = await Agent.connect(home);
  // Some 600 tokens, which is more than the model can read at once.
  const minutes = Array.from(
    { length: 24 },
    (_, item) => `Item ${item}: the committee reviewed the quarterly budget, noted that revenue had risen, and put off its vote.`,
  );
  minutes.splice(12, 0, "Marta is learning to play the cello.");
  const document = `${minutes.join(" ")}\n\nThe spare key to the boathouse is hidden under the blue flowerpot.`;
  await store(agent, document, "The boat needs new paint.", "The garden gate squeaks.", NOTES[0][0]);
  for (const text of ["where is the extra key kept?", "who studies a musical instrument?"]) {
    assert.ok((await best(agent, text)) === document, text);
  }
});

test("the first use downloads the model, once for two processes", async () => {
  const hub = await startHub();
  const home = await newHome({ HF_ENDPOINT: hub.url });
  const agents = [await Agent.connect(home), await Agent.connect(home)];
  assert.deepEqual(hub.downloads, []);
  await Promise.all(agents.map((agent) => store(agent, NOTES[0][0])));
  assert.deepEqual(hub.downloads, ["tokenizer.json 0", "model.onnx 0"]);
});

test("a mirror that has only the main branch serves too", async () => {
  const hub = await startHub(undefined, "main");
  await (await Home.create({ HF_ENDPOINT: hub.url })).run("sovr", ["memory", "setup"]);
  assert.deepEqual(hub.downloads, ["tokenizer.json 0", "model.onnx 0"]);
});

test("a client that hangs up stops the model in the midst of a document", async () => {
  const home = await Home.create();
  await home.run("sovr", ["memory", "setup", "--from", modelFolder()]);
  await home.run("sovr", ["memory", "create", "notes"]);
  const { key } = JSON.parse(await home.run("sovr", ["--json", "key", "add", "k", "--scopes", "write"])) as { key: string };
  const server = await Replica.start(home);
  await server.ok("/v1/collections/notes/search", key, { text: "loads the model" });
  // Some 5,000 passages, which would take minutes.
  const hangUp = server.begin("/v1/collections/notes/entities", key, { entities: [{ id: "long", document: "a\n\n".repeat(40_000) }] });
  const idle = await server.ticks();
  await eventually(async () => {
    assert.ok((await server.ticks()) > idle + 150);
  });
  hangUp();
  await eventually(async () => {
    const before = await server.ticks();
    await sleep(500);
    assert.ok((await server.ticks()) <= before + 1);
  });
  assert.equal((await server.ok<{ count: number }>("/v1/collections/notes/count", key, {})).count, 0);
});

test("a slow download is reported with its progress, and goes on", async () => {
  let release: () => void = () => undefined;
  const released = new Promise<void>((resolve) => (release = resolve));
  const hub = await startHub((body) => released.then(() => body));
  const agent = await Agent.connect(await newHome({ HF_ENDPOINT: hub.url }));
  const entities = [{ id: "note", document: NOTES[0][0] }];
  const refusal = await agent.refusal("not_ready", "arkivector_upsert", { collection: "memory", entities });
  assert.match(JSON.stringify(refusal), /0 of 91 MB/);
  release();
  await store(agent, NOTES[0][0]);
  assert.deepEqual(hub.downloads, ["tokenizer.json 0", "model.onnx 0"]);
});

test("setup refuses other bytes, resumes a broken download and replaces a damaged file", async () => {
  const faults = [(body: Buffer) => Buffer.alloc(body.length), (body: Buffer) => body.subarray(0, 1000)];
  const hub = await startHub((body) => Promise.resolve(faults.shift()?.(body) ?? body));
  const home = await Home.create({ HF_ENDPOINT: hub.url });
  const setup = ["memory", "setup"];

  assert.match((await home.attempt("sovr", setup)).stderr, /SHA-256/);
  assert.deepEqual(await readdir(modelFolder(home.dir)), ["lock"]);
  assert.match((await home.attempt("sovr", setup)).stderr, /Cannot download/);
  await home.run("sovr", setup);
  await writeFile(join(modelFolder(home.dir), "tokenizer.json"), "{}");
  await home.run("sovr", setup);
  assert.deepEqual(hub.downloads.slice(2), ["tokenizer.json 1000", "model.onnx 0", "tokenizer.json 0"]);
});

async function newHome(env: Env = {}): Promise<Home> {
  const home = await Home.create({ SOVR_PASSPHRASE: "the operator's passphrase", ...env });
  await home.run("sovr", ["init", "--custody", "env"]);
  return home;
}

function store(agent: Agent, ...documents: string[]): Promise<unknown> {
  const entities = documents.map((document, at) => ({ id: `note-${at}`, document }));
  return agent.call("arkivector_upsert", { collection: "memory", entities });
}

async function best(agent: Agent, text: string): Promise<string | undefined> {
  const search = { collection: "memory", text };
  const { results } = await agent.call<{ results: { document: string }[] }>("arkivector_search", search);
  return results[0]?.document;
}
