// Two replicas that share nothing but a real PostgreSQL, which they reach over verified TLS.
// The second goes through a real PgBouncer.
import assert from "node:assert/strict";
import { generateKeyPairSync, sign } from "node:crypto";
import { join } from "node:path";
import { test } from "node:test";
import { Home } from "../support/home.ts";
import { modelFolder } from "../support/model.ts";
import { startPgBouncer } from "../support/pgbouncer.ts";
import { PASSWORD, Postgres } from "../support/postgres.ts";
import { Replica } from "../support/replica.ts";
import { eventually, run, type Env } from "../support/system.ts";

interface Hits {
  results: { id: string; distance: number }[];
}

const VAULT = { SOVR_PASSPHRASE: "an interop passphrase" };
const SECRET = "planted-replica-secret";
const COLLECTIONS = "/v1/collections";

const postgres = await Postgres.start();
const url = await postgres.create("fleet");
const pooled = await startPgBouncer(postgres, { pool_mode: "session", default_pool_size: 40, server_login_retry: 1 });
/** A new, empty folder each time. */
const machine = (database = url) => Home.create({ ...VAULT, SOVR_DATABASE_URL: database });
const owner = await machine();
const [a, b] = await Promise.all([Replica.start(await machine()), Replica.start(await machine(pooled(url)))]);
const key = await addKey(owner, "admin", "admin,operator");
await owner.run("sovr", ["secret", "add", "token"], SECRET);
for (const replica of [a, b]) await eventually(() => replica.ok("/v1/agents", key));

async function json<T>(home: Home, ...args: string[]): Promise<T> {
  return JSON.parse(await home.run("sovr", ["--json", ...args])) as T;
}

async function addKey(home: Home, name: string, scopes: string): Promise<string> {
  return (await json<{ key: string }>(home, "key", "add", name, "--scopes", scopes)).key;
}

function definition(name: string, dimensions = 2, type = "vector", distance = "l2") {
  return { name, column: { type, dimensions }, index: { method: "hnsw", opclass: `${type}_${distance}_ops` } };
}

function point(id: string) {
  return { entities: [{ id, vector: [id.length, 1] }] };
}

async function storedIds(replica: Replica, collection: string): Promise<Set<string>> {
  const page = await replica.ok<{ entities: { id: string }[] }>(`${COLLECTIONS}/${collection}/scroll`, key, { limit: 1000 });
  return new Set(page.entities.map(({ id }) => id));
}

/** An agent that may read the secret. */
async function enrol(home: Home, replica: Replica, operator: string, name: string) {
  const { publicKey, privateKey } = generateKeyPairSync("ed25519");
  const request = { name, kind: "remote", publicKey: JSON.stringify(publicKey.export({ format: "jwk" })) };
  const { id } = (await replica.ok<{ agent: { id: string } }>("/v1/agents", operator, request)).agent;
  await json(home, "secret", "grant", "token", "--to", id, "--read");
  const prove = async (at: Replica) => {
    const { challengeId, challenge } = await at.ok<Record<"challengeId" | "challenge", string>>(
      `/v1/agents/${id}/sessions/challenge`,
      undefined,
      {},
    );
    return { challengeId, challenge, signature: sign(null, Buffer.from(challenge), privateKey).toString("base64url") };
  };
  const exchange = (at: Replica, proof: object) =>
    at.send<{ session: { token: string } }>(`/v1/agents/${id}/sessions/exchange`, undefined, proof);
  const logIn = async (at: Replica) => (await exchange(at, await prove(at))).body.session.token;
  return { id, prove, exchange, logIn };
}

/** The secret, or the code of the refusal. */
async function readSecret(replica: Replica, token: string): Promise<string | undefined> {
  const { body } = await replica.send<{ payload?: { fields: { value: string } } }>("/v1/access/token/read", token, {});
  return body.payload?.fields.value ?? body.code;
}

/** Writes in parallel, lets `disaster` strike in the midst of it, and gives the ids that were acknowledged. */
async function writeThrough(replicas: Replica[], collection: string, disaster: () => Promise<void>): Promise<string[]> {
  const acknowledged: string[] = [];
  let struck: Promise<void> | undefined;
  const writer = async (replica: Replica, lane: number) => {
    for (let n = 0; n < 200; n++) {
      const id = `${lane}-${n}`;
      const reply = await replica.send(`${COLLECTIONS}/${collection}/entities`, key, point(id)).catch(() => undefined);
      if (reply?.status !== 200) return;
      if (acknowledged.push(id) === 40) struck = disaster();
    }
  };
  await Promise.all([...replicas, ...replicas].map(writer));
  assert.ok(struck, `only ${acknowledged.length} writes were acknowledged`);
  await struck;
  return acknowledged;
}

test("the black-box tests of memory and the broker pass on PostgreSQL too", async () => {
  const manifest = join(import.meta.dirname, "../../Cargo.toml");
  const cargo = ["test", "--locked", "--workspace", "--manifest-path", manifest, "--test", "blackbox"];
  // A server of their own: recovery after a crash syncs every file, and they leave dozens of databases.
  const apart = await Postgres.start();
  const env = { ...(process.env as Env), SOVR_TEST_POSTGRES: apart.url };
  const shared = ["::home::", "memory::rest::", "memory::stopping::", "broker::", "sealed::neither", "long::over_http"];
  const chosen = [...shared, "sizes::with_a_database", "--skip", "released::"];
  const { status, stdout, stderr } = await run("cargo", [...cargo, "--", ...chosen], env);
  assert.equal(status, 0, stdout + stderr);
  assert.ok(Number(await apart.sql("postgres", "SELECT count(*) FROM pg_database WHERE datname LIKE 'home%'")) > 30);
});

test("a challenge from one replica is exchanged exactly once, at either", async () => {
  const agent = await enrol(owner, a, key, "racer");
  for (const issuer of [a, b, a, b]) {
    const proof = await agent.prove(issuer);
    const replies = await Promise.all([a, b, a, b, a, b].map((at) => agent.exchange(at, proof)));
    assert.deepEqual(replies.map(({ status }) => status).sort(), [200, 403, 403, 403, 403, 403]);
  }
  const { body } = await agent.exchange(b, await agent.prove(a));
  assert.equal(await readSecret(a, body.session.token), SECRET);
});

test("a freeze and a revocation reach both replicas, which write one audit chain", async () => {
  const agent = await enrol(owner, b, key, "reader");
  const token = await agent.logIn(a);
  const everywhere = () => Promise.all([a, b, a, b].map((replica) => readSecret(replica, token)));
  assert.deepEqual(new Set(await everywhere()), new Set([SECRET]));
  await json(owner, "agent", "rm", agent.id);
  assert.deepEqual(new Set(await everywhere()), new Set(["UNAUTHORIZED"]));
  const query = `/v1/audit?eventType=access.reveal&agentId=${agent.id}`;
  assert.equal((await b.ok<{ entries: object[] }>(query, key)).entries.length, 4);
  await json(await machine(), "audit", "verify", "@home");

  const passing = await addKey(owner, "passing", "read");
  await eventually(() => b.ok(COLLECTIONS, passing));
  await json(owner, "key", "revoke", "passing");
  await eventually(async () => {
    assert.equal((await b.send(COLLECTIONS, passing)).status, 401);
  });

  const apart = await postgres.create("frozen");
  const home = await machine(apart);
  const operator = await addKey(home, "operator", "admin,operator");
  await home.run("sovr", ["secret", "add", "token"], SECRET);
  const [c, d] = [await Replica.start(await machine(apart)), await Replica.start(await machine(pooled(apart)))];
  const session = await (await enrol(home, c, operator, "frozen")).logIn(d);
  await c.ok(COLLECTIONS, operator, definition("kept"));
  await json(home, "freeze", "--all");
  for (const replica of [c, d]) {
    assert.equal(await readSecret(replica, session), "FROZEN");
    assert.equal((await replica.send(`${COLLECTIONS}/kept/entities`, operator, point("x"))).status, 403);
    assert.equal((await replica.send(COLLECTIONS, operator, definition("new"))).status, 403);
    assert.equal((await replica.send("/v1/orgs/any/profiles", operator, { name: "new" })).body.code, "FROZEN");
    await replica.ok(`${COLLECTIONS}/kept/count`, operator, {});
  }
});

test("a pooler that shares connections between clients is refused, and nothing is set or stored through it", async () => {
  const direct = await postgres.create("shared");
  for (const [mode, inTurn] of [["transaction", 0], ["statement", 0], ["transaction", 1]] as const) {
    const through = (await startPgBouncer(postgres, { pool_mode: mode, server_round_robin: inTurn }))(direct);
    const ask = (sql: string) => run("psql", [through, "--no-psqlrc", "--no-align", "--tuples-only", "--command", sql], {});
    // So that it has several connections to choose from.
    await Promise.all([1, 2].map(() => ask("SELECT pg_sleep(0.3)")));
    const { status, stderr } = await (await machine(through)).attempt("sovr", ["key", "add", "first", "--scopes", "read"]);
    assert.ok(status === 1 && stderr.includes("pool_mode = session"), stderr);
    assert.equal((await ask("SELECT current_setting('statement_timeout'), to_regnamespace('sovr')")).stdout, "0|\n");
  }
});

test("a connection has sovr's settings, also through PgBouncer, unless its URL's options give others", async () => {
  const direct = await postgres.create("settings");
  const addSecret = async (database: string, label: string) => (await machine(database)).run("sovr", ["secret", "add", label], SECRET);
  await addSecret(direct, "first");
  await postgres.sql(
    "settings",
    `ALTER DATABASE settings SET synchronous_commit = off;
     ALTER TABLE sovr.audit ADD settings text DEFAULT current_setting('statement_timeout') || current_setting('synchronous_commit')`,
  );
  const options = `${direct}&options=${encodeURIComponent("-c statement_timeout=7s")}`;
  for (const [name, database, expected] of [["a", direct, "20son"], ["b", pooled(direct), "20son"], ["c", options, "7son"]] as const) {
    await addSecret(database, name);
    assert.equal(await postgres.sql("settings", "SELECT settings FROM sovr.audit ORDER BY seq DESC LIMIT 1"), expected);
  }
});

test("a client that hangs up ends its statement at the database", async () => {
  await a.ok(COLLECTIONS, key, definition("slow"));
  const table = `sovr.memory_entities_${await postgres.sql("fleet", "SELECT id FROM sovr.memory_collections WHERE name = 'slow'")}`;
  const timedOut = () => postgres.log.filter((line) => line.includes("statement timeout"));
  const holding = postgres.sql("fleet", `BEGIN; LOCK ${table}; SELECT pg_sleep(300)`).catch(() => undefined);
  const reaches = (event: string, count: number) =>
    eventually(async () => {
      assert.equal(await postgres.sql("postgres", `SELECT count(*) FROM pg_stat_activity WHERE wait_event = '${event}' AND backend_type = 'client backend'`), String(count));
    });
  await reaches("PgSleep", 1);
  for (const [replica, route, body] of [[a, "count", {}], [a, "entities", point("x")], [b, "entities", point("x")]] as const) {
    const hangUp = replica.begin(`${COLLECTIONS}/slow/${route}`, key, body);
    await reaches("relation", 1);
    hangUp();
    await reaches("relation", 0);
    await replica.ok("/readyz");
  }
  await postgres.sql("postgres", "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'PgSleep'");
  await holding;
  assert.deepEqual([await storedIds(b, "slow"), timedOut()], [new Set(), []]);
});

test("a write on one replica is found on the other, and an idempotency key holds across both", async () => {
  await a.ok(COLLECTIONS, key, definition("shared"));
  const [write, search] = [`${COLLECTIONS}/shared/entities`, `${COLLECTIONS}/shared/search`];
  for (const [writer, reader, id] of [[a, b, "x"], [b, a, "xx"], [a, b, "xxx"]] as const) {
    await writer.ok(write, key, point(id));
    assert.equal((await reader.ok<Hits>(search, key, { vector: [id.length, 1] })).results[0]?.id, id);
  }
  const once = { "Idempotency-Key": "once" };
  const answers = await Promise.all([a, b, a, b].map((at) => at.ok<{ results: { op: string }[] }>(write, key, point("y"), once)));
  assert.deepEqual(answers.map(({ results }) => results[0]?.op), ["create", "create", "create", "create"]);
});

test("patches of one entity through both replicas lose no attribute", async () => {
  await a.ok(COLLECTIONS, key, definition("patched"));
  const patch = (at: Replica, n: number) =>
    at.ok(`${COLLECTIONS}/patched/entities`, key, { entities: [{ id: "x", vector: [1, 1], attributes: { [`n${n}`]: n } }] });
  await Promise.all([a, b, a, b, a, b, a, b].map(patch));
  const { entity } = await b.ok<{ entity: { attributes: object } }>(`${COLLECTIONS}/patched/entities/x`, key);
  assert.equal(Object.keys(entity.attributes).length, 8);
});

test("pgvector's distances agree with sovr's own", async () => {
  const local = await Replica.start(await Home.create());
  const dimensions = 48;
  const values = (seed: number) => Array.from({ length: dimensions }, (_, at) => Math.sin(seed * seed + at * seed * 1.7 + at));
  const sparse = (row: number[]) => row.flatMap((value, at) => (Math.abs(value) > 0.7 ? `${at + 1}:${value}` : []));
  const numeric = ["<->", "<#>", "<=>", "<+>"];
  const types: [string, string, string[], (row: number[]) => unknown][] = [
    ["vector", "cosine", numeric, (row) => row],
    ["halfvec", "ip", numeric, (row) => row],
    ["sparsevec", "l1", numeric, (row) => `{${sparse(row).join()}}/${dimensions}`],
    ["bit", "hamming", ["<~>", "<%>"], (row) => row.map((value) => Number(value > 0)).join("")],
  ];
  for (const [type, distance, operators, spell] of types) {
    const entities = Array.from({ length: 60 }, (_, n) => ({ id: String(n), vector: spell(values(n + 1)) }));
    for (const [server, bearer] of [[local, undefined], [a, key]] as const) {
      await server.ok(COLLECTIONS, bearer, definition(type, dimensions, type, distance));
      await server.ok(`${COLLECTIONS}/${type}/entities`, bearer, { entities });
    }
    for (const operator of operators) {
      const [path, search] = [`${COLLECTIONS}/${type}/search`, { vector: spell(values(0.5)), operator, k: 60 }];
      const [ours, theirs] = [await local.ok<Hits>(path, undefined, search), await b.ok<Hits>(path, key, search)];
      const found = new Map(theirs.results.map((hit) => [hit.id, hit.distance]));
      assert.equal(ours.results.length, entities.length);
      for (const hit of ours.results) {
        const gap = Math.abs((found.get(hit.id) ?? NaN) - hit.distance);
        assert.ok(gap < 1e-4, `${type} ${operator} differs by ${gap} for ${hit.id}`);
      }
    }
  }
});

test("a large collection is searched through its graph, and a narrow filter still gets its results", async () => {
  await a.ok(COLLECTIONS, key, definition("large"));
  for (const from of [0, 1000, 2000]) {
    const numbers = Array.from({ length: 1000 }, (_, n) => from + n);
    const entities = numbers.map((n) => ({ id: String(n), vector: [Math.sqrt(n), Math.sin(n)], attributes: { n } }));
    await a.ok(`${COLLECTIONS}/large/entities`, key, { entities });
  }
  const search = (more: object) =>
    b.ok<Hits & { plan: { strategy: string } }>(`${COLLECTIONS}/large/search`, key, { vector: [9, 0], explain: true, ...more });
  const [walked, scanned] = [await search({ k: 100 }), await search({ k: 100, exact: true })];
  assert.deepEqual([walked.plan.strategy, scanned.plan.strategy], ["hnsw", "exact_flat"]);
  const nearest = new Set(scanned.results.map(({ id }) => id));
  assert.ok(walked.results.filter(({ id }) => nearest.has(id)).length >= 95);
  const narrow = await search({ where: "n >= 2997", max_scan_tuples: 100 });
  assert.deepEqual(narrow.results.map(({ id }) => id).sort(), ["2997", "2998", "2999"]);
});

test("text is found by its words and by its meaning, within a filter, whichever replica wrote it", async () => {
  const start = async (database: string) => {
    const home = await machine(database);
    await home.run("sovr", ["memory", "setup", "--from", modelFolder()]);
    return Replica.start(home);
  };
  const [writer, reader] = [await start(url), await start(pooled(url))];
  await owner.run("sovr", ["memory", "create", "tickets"]);
  const path = `${COLLECTIONS}/tickets`;
  const write = (id: string, year: number, document: string) => writer.ok(`${path}/entities`, key, { entities: [{ id, document, attributes: { year } }] });
  const search = async (text: string, more: object = {}) => (await reader.ok<Hits>(`${path}/search`, key, { text, ...more })).results.map(({ id }) => id);
  await write("old", 2023, "OPS-412: the database ran out of disk space.");
  await write("new", 2025, "After the upgrade the login page was blank again, which reopens OPS-412.");
  await write("near", 2025, "OPS-4120: the database ran out of disk space.");
  await write("pet", 2025, "The dog must see the vet on Thursday.");

  const recent = { where: "year >= 2024" };
  const found = await search("What happened with OPS-412?", recent);
  assert.ok(found[0] === "new" && !found.includes("old"), found.join());
  assert.deepEqual(await search("OPS-412", { filter: { lt: { year: 2024 } } }), ["old"]);
  assert.equal((await search("my pet's medical appointment", recent))[0], "pet");
  assert.deepEqual(await search("disks", { ...recent, mode: "keyword" }), ["near"]);

  await write("near", 2025, "OPS-4120: a certificate expired.");
  await writer.delete(`${path}/entities/old`, key, 200);
  assert.deepEqual(await search("disks", { mode: "keyword" }), []);
  assert.deepEqual(await search("certificates", { mode: "keyword" }), ["near"]);
  await Promise.all([writer.kill(), reader.kill()]);
});

test("a collection that one replica replaces is the new one on the other", async () => {
  const path = `${COLLECTIONS}/replaced`;
  await a.ok(COLLECTIONS, key, definition("replaced"));
  await b.ok(`${path}/search`, key, { vector: [0, 0] });
  await a.delete(path, key);
  await a.ok(COLLECTIONS, key, definition("replaced", 3));
  await a.ok(`${path}/entities`, key, { entities: [{ id: "new", vector: [1, 2, 3] }] });
  assert.equal((await b.ok<Hits>(`${path}/search`, key, { vector: [0, 0, 0] })).results[0]?.id, "new");
});

test("killing a replica loses no acknowledged write", async () => {
  const doomed = await Replica.start(await machine());
  await doomed.ok(COLLECTIONS, key, definition("killed"));
  const token = await (await enrol(owner, doomed, key, "orphan")).logIn(doomed);
  const acknowledged = await writeThrough([doomed, doomed], "killed", () => doomed.kill());
  const stored = await storedIds(b, "killed");
  assert.deepEqual(acknowledged.filter((id) => !stored.has(id)), []);
  await b.ok(`${COLLECTIONS}/killed/entities`, key, point("later"));
  assert.equal(await readSecret(b, token), SECRET);
});

test("a crash of the database gives retryable errors, loses no acknowledged write, and needs no restart", async () => {
  await a.ok(COLLECTIONS, key, definition("crashed"));
  const token = await (await enrol(owner, a, key, "patient")).logIn(a);
  const acknowledged = await writeThrough([a, b], "crashed", () => postgres.crash());
  try {
    for (const replica of [a, b]) {
      const { status, body } = await replica.send(`${COLLECTIONS}/crashed/search`, key, { vector: [0, 0] });
      assert.deepEqual([status, body.retryable], [503, true]);
      assert.equal((await replica.send("/v1/access/token/read", token, {})).status, 503);
      assert.equal((await replica.send("/readyz")).status, 503);
      assert.equal((await replica.send("/healthz")).status, 200);
    }
    const stopped = await (await machine()).attempt("sovr", ["freeze", "@home"]);
    assert.match(stopped.stderr, /Only this machine is stopped/);
  } finally {
    await postgres.resume();
  }
  for (const replica of [a, b]) {
    const stored = await eventually(() => storedIds(replica, "crashed"));
    assert.deepEqual(acknowledged.filter((id) => !stored.has(id)), []);
    assert.equal(await readSecret(replica, token), SECRET);
    await replica.ok("/readyz");
    assert.ok(!replica.said.join("").includes(PASSWORD));
  }
  await json(owner, "audit", "verify", "@home");
});

test("connections are encrypted, and a wrong certificate or password is refused without showing the password", async () => {
  const encrypted = "SELECT bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = 'sovr'";
  await a.ok(COLLECTIONS, key);
  assert.equal(await postgres.sql("postgres", encrypted), "t");
  const byAddress = url.replace("localhost", "127.0.0.1");
  await json(await machine(byAddress.replace("verify-full", "verify-ca")), "key", "list");
  for (const [wrong, why] of [
    [byAddress, /certificate/],
    [url.replace("ca.pem", "server.pem"), /certificate/],
    [url.replace(/&sslrootcert.*/, ""), /certificate/],
    [url.replace(PASSWORD, `${PASSWORD}-not`), /password authentication failed/],
  ] as const) {
    const { status, stdout, stderr } = await (await machine(wrong)).attempt("sovr", ["key", "list"]);
    assert.notEqual(status, 0);
    assert.match(stderr, why);
    assert.ok(!(stdout + stderr).includes(PASSWORD));
  }
});

test("a password comes from the environment, never from an argument", async () => {
  const home = await Home.create({ PGPASSWORD: PASSWORD });
  const refused = await home.attempt("sovr", ["key", "list", "--database-url", url]);
  assert.notEqual(refused.status, 0);
  assert.ok(refused.stderr.includes("PGPASSWORD") && !refused.stderr.includes(PASSWORD), refused.stderr);
  const replica = await Replica.start(home, ["--database-url", url.replace(`:${PASSWORD}`, "")]);
  await replica.ok(COLLECTIONS, key);
});

test("the database holds no secret, key or token in the clear", async () => {
  const token = await (await enrol(owner, a, key, "stored")).logIn(a);
  const everything = await postgres.sql("fleet", "SET xmlbinary = hex; SELECT schema_to_xml('sovr', false, false, '')");
  assert.match(everything, /<versions>/);
  for (const secret of [SECRET, key, token, VAULT.SOVR_PASSPHRASE]) {
    for (const form of [secret, Buffer.from(secret).toString("hex").toUpperCase()]) assert.ok(!everything.includes(form));
  }
});

test("a schema from a newer sovr is refused", async () => {
  const home = await machine(await postgres.create("newer"));
  await addKey(home, "first", "read");
  await postgres.sql("newer", "UPDATE sovr.versions SET version = version + 1");
  assert.match((await home.attempt("sovr", ["key", "list"])).stderr, /Upgrade sovr/);
});

test("sovr migrate moves a home, can be repeated, and spares a database that holds another", async () => {
  const home = await Home.create(VAULT);
  const admin = await addKey(home, "admin", "admin,operator");
  await home.run("sovr", ["secret", "add", "token"], SECRET);
  const before = await Replica.start(home);
  const agent = await enrol(home, before, admin, "mover");
  const token = await agent.logIn(before);
  await before.ok(COLLECTIONS, admin, definition("notes"));
  const entities = [1, 2, 3].map((n) => ({ id: `n${n}`, vector: [n, 0], document: `note ${n}`, attributes: { n }, ttl: { days: n } }));
  const write = (at: Replica) => at.ok(`${COLLECTIONS}/notes/entities`, admin, { entities }, { "Idempotency-Key": "once" });
  const search = { vector: [0, 0], include: ["attributes", "document", "vector"] };
  const find = async (at: Replica) => (await at.ok<Hits>(`${COLLECTIONS}/notes/search`, admin, search)).results;
  const [written, found] = [await write(before), await find(before)];
  await before.kill();

  assert.notEqual((await home.with({ SOVR_DATABASE_URL: url }).attempt("sovr", ["migrate"])).status, 0);
  assert.equal((await a.send(`${COLLECTIONS}/notes`, key)).status, 404);

  const target = await postgres.create("moved");
  for (let round = 0; round < 2; round++) await home.with({ SOVR_DATABASE_URL: target }).run("sovr", ["migrate"]);
  const elsewhere = await machine(target);
  const after = await Replica.start(elsewhere);
  assert.deepEqual([await write(after), await find(after)], [written, found]);
  for (const session of [token, await agent.logIn(after)]) assert.equal(await readSecret(after, session), SECRET);
  await json(elsewhere, "audit", "verify", "@home");

  // Without a URL, the old home reaches the database or nothing.
  const blind = await home.attempt("sovr", ["key", "list"]);
  assert.ok(blind.status !== 0 && blind.stderr.includes("password"), blind.stderr);
  await json(home.with({ PGPASSWORD: PASSWORD }), "agent", "rm", agent.id);
  assert.equal(await readSecret(after, token), "UNAUTHORIZED");
});
