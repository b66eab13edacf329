// npm's nostr-tools as a client of `sovr relay`.
import assert from "node:assert/strict";
import { test } from "node:test";
import type { Filter } from "nostr-tools/filter";
import { fetchRelayInformation } from "nostr-tools/nip11";
import { unwrapEvent, wrapEvent } from "nostr-tools/nip17";
import { finalizeEvent, generateSecretKey, getPublicKey, type Event } from "nostr-tools/pure";
import { Relay } from "nostr-tools/relay";
import { Home, programPath } from "../support/home.ts";
import { atEnd, daemon, eventually, freePort } from "../support/system.ts";

const address = `127.0.0.1:${await freePort()}`;
const url = `ws://${address}`;
await daemon(programPath("sovr"), ["relay", "--listen", address], {
  env: (await Home.create()).env,
  ready: () => fetch(`http://${address}/healthz`),
});

test("it describes itself by NIP-11", async () => {
  const information = await fetchRelayInformation(url);
  assert.deepEqual(information.supported_nips, [1, 9, 11, 40, 42]);
  assert.equal(information.limitation?.max_limit, 500);
});

test("NIP-17 messages reach their recipient after AUTH, stored and live, until deleted", async () => {
  const [alice, bob] = [generateSecretKey(), generateSecretKey()];
  const [sender, reader] = [await connect(), await connect()];
  const send = (text: string) => sender.publish(wrapEvent(alice, { publicKey: getPublicKey(bob) }, text));
  const mailbox = { kinds: [1059], "#p": [getPublicKey(bob)] };

  await send("stored");
  await assert.rejects(subscribe(reader, mailbox), /auth-required:/);
  await reader.auth((login) => Promise.resolve(finalizeEvent(login, bob)));
  const wraps = await subscribe(reader, mailbox);
  await send("live");
  const texts = await eventually(() => {
    assert.equal(wraps.length, 2);
    return Promise.resolve(wraps.map((wrap) => unwrapEvent(wrap, bob).content));
  });
  assert.deepEqual(texts, ["stored", "live"]);

  const tags = wraps.map(({ id }) => ["e", id]);
  await reader.publish(finalizeEvent({ kind: 5, created_at: now(), tags, content: "" }, bob));
  assert.deepEqual(await subscribe(reader, mailbox), []);
});

test("anyone reads the newest card, and other kinds are blocked", async () => {
  const [author, relay] = [generateSecretKey(), await connect()];
  const publish = (kind: number, age: number, content: string) =>
    relay.publish(finalizeEvent({ kind, created_at: now() - age, tags: [["d", "card"]], content }, author));
  await publish(30078, 100, "old");
  await publish(30078, 0, 'new: é\n"\u2028');
  assert.match(await publish(30078, 50, "late"), /^duplicate:/);
  await assert.rejects(publish(1, 0, "a note"), /blocked:/);

  const cards = await subscribe(relay, { kinds: [30078], authors: [getPublicKey(author)], "#d": ["card"] });
  assert.deepEqual(
    cards.map(({ content }) => content),
    ['new: é\n"\u2028'],
  );
});

async function connect(): Promise<Relay> {
  const relay = await Relay.connect(url);
  atEnd(() => {
    relay.close();
    return Promise.resolve();
  });
  return relay;
}

/** Resolves at EOSE, with a list that live events go on joining. */
function subscribe(relay: Relay, filter: Filter): Promise<Event[]> {
  const events: Event[] = [];
  return new Promise((resolve, reject) => {
    relay.subscribe([filter], {
      onevent: (event) => events.push(event),
      oneose: () => {
        resolve(events);
      },
      onclose: (reason) => {
        reject(new Error(reason));
      },
    });
  });
}

function now(): number {
  return Math.floor(Date.now() / 1000);
}
