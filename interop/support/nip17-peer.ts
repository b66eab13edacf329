// The messaging benchmark's baseline: a nostr-tools client that sends and reads NIP-17 messages.
// It takes the same JSON-RPC lines as `sovr mcp`, so that one driver can time both.
//
// usage: node nip17-peer.ts RELAY_URL
import { createInterface } from "node:readline";
import { unwrapEvent, wrapEvent } from "nostr-tools/nip17";
import { finalizeEvent, generateSecretKey, getPublicKey, type EventTemplate } from "nostr-tools/pure";
import { Relay } from "nostr-tools/relay";

interface Request {
  id?: number;
  params?: { name?: string; arguments: { to: string; text: string } };
}

const GIFT_WRAP = 1059;

const secret = generateSecretKey();
const address = getPublicKey(secret);
const unread: { text: string }[] = [];
let wake: (() => void) | undefined;

const relay = new Relay(process.argv[2] ?? "");
relay.publishTimeout = 60_000;
const challenged = Promise.withResolvers<undefined>();
relay.onauth = (template: EventTemplate) => {
  challenged.resolve(undefined);
  return Promise.resolve(finalizeEvent(template, secret));
};
await relay.connect();
await challenged.promise;
await relay.auth(relay.onauth);
await new Promise<void>((oneose) => {
  relay.subscribe([{ kinds: [GIFT_WRAP], "#p": [address] }], {
    oneose,
    onevent(wrap) {
      unread.push({ text: unwrapEvent(wrap, secret).content });
      wake?.();
    },
  });
});

for await (const line of createInterface({ input: process.stdin })) {
  const { id, params } = JSON.parse(line) as Request;
  if (id === undefined) continue;
  void answer(params).then((structuredContent) => {
    console.log(JSON.stringify({ id, result: { structuredContent } }));
  });
}
relay.close();

async function answer(params: Request["params"]): Promise<object> {
  switch (params?.name) {
    case "sovr_contact_card":
      return { address };
    case "sovr_message_send":
      // NIP-17 also wraps a copy for the sender. Leaving it out favours the baseline.
      await relay.publish(wrapEvent(secret, { publicKey: params.arguments.to }, params.arguments.text));
      return { state: "sent" };
    case "sovr_message_wait":
      if (unread.length === 0) await new Promise<void>((resolve) => (wake = resolve));
      return { messages: unread.splice(0) };
    default:
      return {};
  }
}
