// Real tools use keys under `sovr run`, unchanged. Every run also fails if its environment or output holds a key.
import { assertHasNoKey, certificate, company, KeyOwner, newKey, PLACEHOLDER, PROGRAMS, site, succeeds } from "../support/proxy.ts";
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { test } from "node:test";
import { issue, newAuthority, openssl } from "../support/authority.ts";
import { CLAUDE_CODE } from "../support/clients.ts";
import { gitBackend } from "../support/git-backend.ts";
import { sha256, type Echo } from "../support/site.ts";
import { daemon, freePort, run, tempDir } from "../support/system.ts";

const CURL = 'curl -sS -H "Authorization: Bearer $API_KEY"';
const LOOPBACK = [`https://localhost:${site.port}`, `https://127.0.0.1:${site.port}`];
const NEIGHBOUR = "https://neighbour.test:8443";

const keys = await KeyOwner.create(CLAUDE_CODE);
const { owner } = keys;
const { project } = owner.user;
const python = (program: string, argument = "") => `sdk-python ${PROGRAMS}/with_${program}.py ${argument}`;

const API_KEY = await keys.grant("API_KEY", ...["https://api.test", NEIGHBOUR, ...LOOPBACK].map((origin) => ["--url", `${origin}/v1`]));
await keys.sovr(["unlock"]);

for (const origin of ["https://api.test", ...LOOPBACK]) {
  test(`curl and Node's fetch send the key to ${origin.replace(/:\d+/, "")}`, async () => {
    for (const program of [CURL, `node ${PROGRAMS}/with-fetch.ts`]) {
      const echo = await keys.json<Echo>(`${program} ${origin}/v1/models`);
      assert.deepEqual([site.last.headers.authorization, echo.headers.authorization], [`Bearer ${API_KEY}`, "Bearer [REDACTED]"]);
    }
  });
}

test("curl sends the key to a private address only with --allow-host", async () => {
  const put = `${CURL} -X PUT ${NEIGHBOUR}/v1/upload`;
  assert.equal((await keys.json<{ key: string }>(put, ["--allow-host", "neighbour.test"])).key, sha256(`Bearer ${API_KEY}`));
  const { stdout, stderr } = await keys.start(put).ended();
  assert.doesNotMatch(stdout, /sha256/);
  assert.match(stdout + stderr, /--allow-host/);
});

test("curl gets a 403 that says what to ask for outside the grant, and the site gets nothing", async () => {
  const before = site.received.length;
  for (const command of [`${CURL} https://api.test/admin`, 'curl -sS "https://api.test/v1/notes?text=$API_KEY"', `curl -sS https://127.0.0.1:${site.port}/admin`]) {
    assert.match(await keys.inside(`${command} --write-out ' %{http_code} %header{x-sovr-code}'`), /owner.* 403 [A-Z_]+$/s);
  }
  assert.equal(site.received.length, before);
});

test("curl's request under --ask passes once after approval", async () => {
  const key = await keys.grant("PAY_KEY", ["--url", "https://api.test/pay", "--ask"]);
  const pay = `curl -sS https://api.test/pay -d amount=5 -H "Authorization: Bearer $PAY_KEY" -o /dev/null`;
  const running = keys.start(`${pay} -w '%header{x-sovr-approval-id}' >approval; echo asked; read; ${pay} -w '%{http_code} '; ${pay} -w '%{http_code}'`);
  await running.prints("asked");
  await keys.sovr(["approve", await readFile(join(project, "approval"), "utf8")]);
  assert.equal(await succeeds(running), "asked\n200 403");
  assert.deepEqual(site.received.filter(({ url }) => url === "/pay").map(({ headers }) => headers.authorization), [`Bearer ${key}`]);
});

test("no process or file of the jail holds a key, and each run has new placeholders", async () => {
  // The jail shows parts of the checkout, which may lie below these.
  const files = `find ~/ /run /tmp -path '${join(PROGRAMS, "../../..")}' -prune -o -type f -size -2048k -exec cat {} +`;
  const show = `echo $API_KEY; cat /proc/[0-9]*/{environ,cmdline} 2>/dev/null; ${files} 2>/dev/null; true`;
  const [first = "", second = ""] = await Promise.all([1, 2].map(() => keys.inside(`${CURL} --fail -o /dev/null https://api.test/v1 && { ${show}; }`)));
  assert.match(first, /HTTPS_PROXY=.*BEGIN CERTIFICATE/s);
  assert.doesNotMatch(first, /PRIVATE KEY/);
  const [one = "", other = ""] = [first, second].map((shown) => shown.split("\n")[0]);
  assert.match(one, PLACEHOLDER);
  assert.notEqual(one, other);
});

test("git clones, pushes in chunks and pulls, with only a URL grant", async () => {
  const root = await tempDir("git");
  await owner.outside(`for name in web payroll; do git clone --quiet --bare . ${root}/acme/$name.git; done`);
  site.route("/acme/", gitBackend(root, await keys.grant("GIT_TOKEN", ["--url", "https://git.test/acme/web"])));
  const asset = randomBytes(3 << 20);
  await writeFile(join(project, "asset"), asset);

  const clone = "git clone --quiet https://git.test/acme/web.git";
  const push = "cp asset ~/web && cd ~/web && git add asset && git commit --quiet --message Asset && git push --quiet";
  const pull = "cd ~/copy && git pull --quiet && sha256sum <asset";
  assert.equal(await keys.inside(`${clone} ~/web && ${clone} ~/copy && ${push} && ${pull}`), `${sha256(asset)}  -\n`);
  assert.equal(await owner.outside(`git -C ${root}/acme/web.git log --format=%s`), "Asset\nStart\n");
  assert.ok(site.received.some(({ url, headers }) => url.endsWith("/git-receive-pack") && headers["transfer-encoding"] === "chunked"));

  const refused = await keys.start("git clone https://git.test/acme/payroll.git ~/payroll").ended();
  assert.notEqual(refused.status, 0);
  assert.ok(!site.received.some(({ url, headers }) => url.includes("payroll") && headers.authorization), refused.stderr);
});

test("Python's requests sends keys as a bearer, in two headers, in the query, in the path and as Basic", async () => {
  const pair = { key: newKey(), secret: newKey() };
  await keys.sovr(["secret", "add", "PAIR", "--fields"], JSON.stringify(pair));
  await keys.sovr(["secret", "grant", "PAIR", "--url", "https://api.test/pair", "--header", "X-Api-Key: {key}", "--header", "X-Api-Secret: {secret}"]);
  const maps = await keys.grant("MAPS_KEY", ["--url", "https://api.test/maps", "--query", "key"]);
  const bot = await keys.grant("BOT_TOKEN", ["--url", "https://api.test/bot{}/"]);
  const mail = await keys.grant("MAIL_KEY", ["--url", "https://api.test/mail", "--basic", "api"]);

  const echoes = await keys.json<Echo[]>(python("requests"));
  assert.equal(echoes[0]?.sha256, sha256("a note"));
  const [bearer, twice, query, path, basic] = site.received.slice(-5);
  assert.deepEqual(
    [bearer?.headers.authorization, twice?.headers["x-api-key"], twice?.headers["x-api-secret"], query?.url, path?.url, basic?.headers.authorization],
    [`Bearer ${API_KEY}`, pair.key, pair.secret, `/maps?q=Z%C3%BCrich&key=${maps}`, `/bot${bot}/me`, `Basic ${btoa(`api:${mail}`)}`],
  );
});

test("the openai package streams, and shows a refusal's advice", async () => {
  const key = await keys.grant("OPENAI_API_KEY", ["--url", "https://model.test/v1"]);
  const running = keys.start(`OPENAI_BASE_URL=https://model.test/v1 ${python("openai")}`);
  const stream = await site.events("/v1/chat/completions");
  assert.equal(site.last.headers.authorization, `Bearer ${key}`);
  for (const [content, shown] of [["one", "one"], [`two ${key}`, "two [REDACTED]"], ["three", "three"]] as const) {
    stream.write(`data: ${JSON.stringify({ choices: [{ index: 0, delta: { content } }] })}\n\n`);
    await running.prints(shown);
  }
  stream.end("data: [DONE]\n\n");
  assert.equal(await succeeds(running), "one\ntwo [REDACTED]\nthree\n");

  assert.match(await keys.inside(`OPENAI_BASE_URL=https://model.test/v2 ${python("openai")}`), /^denied: .*403.*owner/s);
});

test("a program's own OAuth exchange gets a placeholder, and sovr keeps and renews the token", async () => {
  await keys.sovr(["secret", "add", "SHOP_CLIENT_ID"], "the-shops-client");
  const secret = await keys.grant("SHOP_CLIENT_SECRET", ["--url", "https://api.test/shop", "--oauth", "https://login.test/oauth/token"]);
  const tokens: string[] = [];
  let valid = "";
  site.route("/oauth/token", async (request, response) => {
    const isClient = request.headers.authorization === `Basic ${btoa(`the-shops-client:${secret}`)}`;
    if (!isClient || new URLSearchParams(await text(request)).get("grant_type") !== "client_credentials") return response.writeHead(401).end();
    tokens.push((valid = newKey()));
    return response.setHeader("content-type", "application/json").end(JSON.stringify({ access_token: valid, token_type: "Bearer", expires_in: 3600 }));
  });
  site.route("/shop/", ({ headers }, response) =>
    headers.authorization === `Bearer ${valid}` ? response.end(JSON.stringify([`for ${valid}`])) : response.writeHead(401).end(),
  );
  const getsOrders = async (style: string) => {
    const { token, orders } = await keys.json<{ token: string; orders: string[] }>(python("oauth", style));
    assert.match(token, PLACEHOLDER);
    assert.deepEqual(orders, ["for [REDACTED]"]);
  };

  await getsOrders("basic");
  await getsOrders("body");
  assert.equal(tokens.length, 1);
  valid = newKey();
  await getsOrders("basic");
  assert.equal(tokens.length, 2);
});

test("boto3", async (t) => {
  const credentials = { access_key: "ASIAOFTHEINTEROPTEST", secret_key: newKey(), token: newKey() };
  const variables = { AWS_ACCESS_KEY_ID: credentials.access_key, AWS_SECRET_ACCESS_KEY: credentials.secret_key, AWS_SESSION_TOKEN: credentials.token };
  await keys.sovr(["secret", "import", "-"], Object.entries({ ...variables, AWS_DEFAULT_REGION: "eu-west-1" }).map((it) => it.join("=")).join("\n"));
  for (const [path, service] of [["photos", "s3"], ["lambda", "lambda"], ["dynamodb", "dynamodb"]] as const) {
    await keys.sovr(["secret", "grant", "AWS_SECRET_ACCESS_KEY", "--url", `https://aws.test/${path}`, "--sigv4", `eu-west-1/${service}`]);
  }
  const [port, output] = [await freePort(), [] as string[]];
  await daemon("sdk-python", [join(PROGRAMS, "../aws.py"), String(port), certificate.certFile, certificate.keyFile], {
    input: JSON.stringify(credentials),
    output,
    ready: () => Promise.resolve(output.join("").includes("listening") || assert.fail("not yet")),
  });
  company.routes.set("aws.test:443", port);
  /** The requests whose signature botocore has accepted since the last call. */
  const verified = () => (output.splice(0).join("").match(/^\{.*/gm) ?? []).map((line) => JSON.parse(line) as { scope: string; url: string; range: string | null });

  await t.test("puts, gets and lists in S3, in parts and ranges too", async () => {
    await writeFile(join(project, "film"), randomBytes(9 << 20));
    const sizes = { "2026/a note+ü.txt": 10, "2026/film": 9 << 20 };
    assert.deepEqual(await keys.json(python("boto3", "s3")), { note: "0123456789", range: "234", sizes, same: true });
    const requests = verified();
    assert.equal(requests.filter(({ url }) => url.includes("partNumber")).length, 2);
    assert.equal(requests.filter(({ url, range }) => url.endsWith("film") && range).length, 2);
  });

  await t.test("calls Lambda and DynamoDB", async () => {
    verified();
    assert.deepEqual(await keys.json(python("boto3", "others")), { lambda: { n: 1 }, dynamodb: { id: { S: "7" } } });
    assert.deepEqual(verified().map(({ scope }) => scope), ["eu-west-1/lambda", "eu-west-1/dynamodb"]);
  });

  await t.test("is refused another bucket, a copy from there, and a presigned URL", async () => {
    verified();
    const { presigned, bucket, copy } = await keys.json<{ presigned: number; bucket: string; copy: string }>(python("boto3", "refused"));
    assert.match(bucket, /^403 .*owner/s);
    assert.match(copy, /^403 .*not known to lie within the grant/s);
    assert.deepEqual([presigned, verified()], [403, []]);
  });

  await t.test("outside sovr, is refused by botocore for a wrong key, as a control", async () => {
    const env = { ...variables, AWS_SECRET_ACCESS_KEY: "wrong", AWS_DEFAULT_REGION: "eu-west-1", AWS_EC2_METADATA_DISABLED: "true" };
    const { stderr } = await run("bash", ["-c", python("boto3", "s3")], { ...env, HTTPS_PROXY: company.url, AWS_CA_BUNDLE: owner.user.env.SSL_CERT_FILE ?? "" });
    assert.match(stderr, /SignatureDoesNotMatch.*another signature/);
  });
});

test("the run's authority can vouch only for granted hosts", async () => {
  const connect = "openssl s_client -proxy ${HTTPS_PROXY#http://} -connect api.test:443 -servername api.test -verify_return_error";
  const issuer = await keys.inside(`${connect} </dev/null | openssl x509 -noout -issuer_hash && cp "$SSL_CERT_FILE" bundle.pem`);
  const bundle = (await readFile(join(project, "bundle.pem"), "utf8")).match(/-----BEGIN.*?END CERTIFICATE-----\n/gs) ?? [];
  let pem = "";
  while (!pem) {
    const each = bundle.pop() ?? assert.fail("the bundle lacks the issuer");
    if ((await openssl(["x509", "-noout", "-subject_hash"], each)) === issuer) pem = each;
  }
  const shown = await openssl(["x509", "-noout", "-ext", "basicConstraints,nameConstraints"], pem);
  assert.match(shown, /CA:TRUE, pathlen:0/);
  assert.match(shown, /Name Constraints: critical\s+Permitted:.*DNS:api\.test/s);

  // Its key cannot be had, so the same certificate is given a key of ours.
  const twin = await newAuthority();
  await openssl(["x509", "-key", twin.keyFile, "-out", twin.certFile], pem);
  for (const [host, isPermitted] of [["api.test", true], ["127.0.0.1", true], ["other.test", false], ["10.77.0.2", false], ["fd00::1", false]] as const) {
    const { stdout, stderr } = await run("openssl", ["verify", "-CAfile", twin.certFile, (await issue(twin, [host])).certFile], {});
    assert.match(stdout + stderr, isPermitted ? /: OK/ : /subtree violation/, `${host}: ${stdout}${stderr}`);
  }
});

test("the audit log names the requests, and holds no key", async () => {
  const log = await keys.sovr(["audit", "--json", "--last", "1000"]);
  assert.match(log, /api\.test\/v1\/models/);
  assertHasNoKey(log);
});
