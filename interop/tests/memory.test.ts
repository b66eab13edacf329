// Plain text in, plain text out, with the real embedding model.
import assert from "node:assert/strict";
import { readdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { Home } from "../support/home.ts";
import { Agent, MODERN, SDK } from "../support/mcp.ts";
import { modelFolder, startHub } from "../support/model.ts";
import type { Found, Saved } from "../support/notes.ts";
import { Replica } from "../support/replica.ts";
import { eventually, type Env } from "../support/system.ts";

interface Hits {
  results: { id: string; score: number; document?: string; document_bytes?: number; passage?: Passage }[];
  notice?: string;
}

interface Passage {
  text: string;
  offset: number;
  line: number;
  heading?: string;
}

const NOTES = [
  ["The dog must see the vet on Thursday.", "when is my pet's medical appointment?"],
  ["Rent is due on the first of each month.", "deadline for paying the landlord"],
  ["Priya cannot eat peanuts.", "who has a food allergy?"],
  ["Our flight to Tokyo leaves at dawn.", "plane departure for Japan"],
] as const;

test("an agent finds its sentences by a paraphrase after a restart", async () => {
  const home = await homeWithModel();
  const before = await Agent.connect(home, SDK);
  await store(before, ...NOTES.map(([note]) => note));
  await before.close();

  const after = await Agent.connect(home, MODERN);
  for (const [note, paraphrase] of NOTES) {
    for (const mode of [undefined, "vector"]) assert.equal((await search(after, paraphrase, mode)).results[0]?.document, note);
  }
});

for (const flavour of [SDK, MODERN]) {
  test(`a note is recalled by a paraphrase, and named when a like one is saved (${flavour.library})`, async () => {
    const agent = await Agent.connect(await homeWithModel(), flavour);
    const [vet] = await save(agent, ...NOTES.map(([note]) => note));
    for (const [note, paraphrase] of NOTES) assert.equal((await recall(agent, paraphrase)).results[0]?.text, note);

    const [moved] = await save(agent, "The dog must see the vet on Friday.");
    assert.deepEqual(moved?.near.map(({ id }) => id), [vet?.id]);
    await agent.call("sovr_memory_forget", { ids: [vet?.id] });
    assert.equal((await recall(agent, NOTES[0][1])).results[0]?.id, moved.id);
  });
}

test("a newer fact comes before the one that it replaces, but not before another fact", async () => {
  const agent = await Agent.connect(await homeWithModel());
  const pool = (stage: string) => `The connection pool size for the ${stage} database is 10`;
  await save(agent, "The office is in Lisbon.", "The office is now in Porto.", pool("staging"), pool("production"));
  assert.equal((await recall(agent, "where is the office?")).results[0]?.text, "The office is now in Porto.");
  const asked = "what is the connection pool size for the staging database";
  assert.equal((await recall(agent, asked)).results[0]?.text, pool("staging"));
});

test("an identifier ranks first among its near misses, alone or in a question", async () => {
  const agent = await Agent.connect(await homeWithModel());
  const names = [
    ...["9fceb02d0ae598e95dc970b74767f19372d61af8", "9fceb12d0ae598e95dc970b74767f19372d61af8"],
    ...["#1611", "#1612", "#161", "OPS-412", "PAY-412", "OPS-4120", "load_config", "load_config_file", "v2.1.3", "v2.3.1"],
  ];
  const note = (name: string) => `Fixed a crash at start-up; see ${name}.`;
  await save(agent, ...names.map(note), "Nobody knows what happened with the 1611 orders.");
  for (const name of names) {
    for (const query of [name, `What happened with ${name}?`]) assert.equal((await recall(agent, query)).results[0]?.text, note(name), query);
  }
});

test("text that the model cannot read is found by its words, and unrelated text scores low", async () => {
  const agent = await Agent.connect(await homeWithModel());
  const notes = [
    ["พรุ่งนี้ต้องพาสุนัขไปหาหมอ", "สุนัข"],
    ["ค่าเช่าบ้านต้องจ่ายทุกต้นเดือน", "จ่ายค่าเช่าเมื่อไร"],
    ["เที่ยวบินไปโตเกียวออกตอนเช้า", "เที่ยวบิน"],
    ["备用钥匙藏在蓝色花盆下面", "钥匙在哪里"],
    ["咖啡豆每隔两周送货", "咖啡"],
  ] as const;
  const saved = await save(agent, ...notes.map(([note]) => note));
  assert.deepEqual(saved.flatMap(({ near }) => near), []);
  for (const [note, query] of notes) {
    const [best, ...rest] = (await recall(agent, query)).results;
    assert.equal(best?.text, note);
    assert.ok(rest.every(({ score = 1 }) => score < 0.6), JSON.stringify(rest));
  }
  for (const unrelated of ["ฟุตบอล", "熊猫"]) {
    const results = [...(await recall(agent, unrelated)).results, ...(await search(agent, unrelated)).results];
    assert.ok(results.every(({ score = 1 }) => score < 0.6), JSON.stringify(results));
  }
});

test("a hit in a long Markdown document is the passage, with its place and heading", async () => {
  const agent = await Agent.connect(await homeWithModel());
  const fact = "The spare key is hidden under the blue flowerpot.";
  const chores = (month: number) => `## Month ${month}\n\nSweep the café's terrace, pay invoice ${month} and order more firewood.\n\n`;
  const months = (from: number) => Array.from({ length: 10 }, (_, n) => chores(from + n)).join("");
  const document = `# Handbook\n\n${months(1)}## Boathouse\n\n${fact}\n\n${months(11)}`;
  const bytes = Buffer.from(document);
  await agent.call("sovr_memory_save", { id: "handbook", text: document });
  await save(agent, NOTES[0][0]);

  for (const query of ["flowerpot", "where do we conceal the extra key?"]) {
    const [hit] = (await search(agent, query)).results;
    assert.ok(hit?.passage, JSON.stringify(hit));
    const { text, offset, line, heading = "" } = hit.passage;
    assert.deepEqual([hit.document, hit.document_bytes], [undefined, bytes.length]);
    assert.ok(text.includes(fact) && text.length < 1000, text);
    assert.match(heading, /Boathouse$/);
    assert.ok(bytes.subarray(offset).toString().startsWith(text));
    assert.equal(line, bytes.subarray(0, offset).toString().split("\n").length);

    const [note] = (await recall(agent, query)).results;
    assert.deepEqual([note?.text, note?.passage], [text, { offset, line, heading, documentBytes: bytes.length }]);
  }
});

test("with the hub down notes are saved and found by their words, and by a paraphrase once it is up", async () => {
  const hub = await startHub();
  hub.down = true;
  const home = await newHome({ HF_ENDPOINT: hub.url });
  const before = await Agent.connect(home);
  const saved = await save(before, ...NOTES.map(([note]) => note));
  assert.ok(saved.every(({ notice }) => notice));
  await before.close();

  const agent = await Agent.connect(home);
  const [note, paraphrase] = NOTES[2];
  const byWords = await recall(agent, "peanut");
  assert.deepEqual(byWords.results.map(({ text }) => text), [note]);
  assert.ok(byWords.notice);
  assert.deepEqual((await recall(agent, paraphrase)).results, []);

  hub.down = false;
  await eventually(async () => {
    const { results, notice } = await recall(agent, paraphrase);
    assert.deepEqual([results[0]?.text, notice], [note, undefined]);
  });
  assert.equal((await search(agent, paraphrase, "vector")).results[0]?.document, note);
});

test("a long document is found by its last paragraph, and by one sentence in its midst", async () => {
  const agent = await Agent.connect(await homeWithModel());
  // Some 600 tokens, which is more than the model can read at once.
  const minutes = Array.from(
    { length: 24 },
    (_, item) => `Item ${item}: the committee reviewed the quarterly budget, noted that revenue had risen, and put off its vote.`,
  );
  minutes.splice(12, 0, "Marta is learning to play the cello.");
  const document = `${minutes.join(" ")}\n\nThe spare key to the boathouse is hidden under the blue flowerpot.`;
  await store(agent, document, "The boat needs new paint.", "The garden gate squeaks.", NOTES[0][0]);
  for (const [text, part] of [["where is the extra key kept?", /flowerpot/], ["who studies a musical instrument?", /cello/]] as const) {
    const [hit] = (await search(agent, text)).results;
    assert.equal(hit?.id, "note-0", text);
    assert.match(hit.passage?.text ?? "", part);
  }
});

test("the first use downloads the model, once for two processes", async () => {
  const hub = await startHub();
  const home = await newHome({ HF_ENDPOINT: hub.url });
  const agents = [await Agent.connect(home), await Agent.connect(home)];
  assert.deepEqual(hub.downloads, []);
  await Promise.all(agents.map((agent) => store(agent, NOTES[0][0])));
  await Promise.all(agents.map(findsByMeaning));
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
  assert.ok((await store(agent, NOTES[0][0])).notice);
  const { results, notice = "" } = await search(agent, "vet");
  assert.equal(results[0]?.document, NOTES[0][0]);
  assert.match(notice, /0 of 91 MB/);
  release();
  await findsByMeaning(agent);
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

async function homeWithModel(): Promise<Home> {
  const home = await newHome();
  await home.run("sovr", ["memory", "setup", "--from", modelFolder()]);
  return home;
}

function store(agent: Agent, ...documents: string[]): Promise<{ notice?: string }> {
  const entities = documents.map((document, at) => ({ id: `note-${at}`, document }));
  return agent.call("arkivector_upsert", { collection: "memory", entities });
}

function search(agent: Agent, text: string, mode?: string): Promise<Hits> {
  return agent.call("arkivector_search", { collection: "memory", text, mode });
}

async function save(agent: Agent, ...texts: string[]): Promise<Saved[]> {
  const saved: Saved[] = [];
  for (const text of texts) saved.push(await agent.call<Saved>("sovr_memory_save", { text }));
  return saved;
}

function recall(agent: Agent, query: string): Promise<Found> {
  return agent.call("sovr_memory_search", { query });
}

/** Waits until the first note is found by its paraphrase, with which it shares no word. */
function findsByMeaning(agent: Agent): Promise<void> {
  const [note, paraphrase] = NOTES[0];
  return eventually(async () => {
    const { results, notice } = await search(agent, paraphrase);
    assert.deepEqual([results[0]?.document, notice], [note, undefined]);
  });
}
