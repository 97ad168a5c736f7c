import { Effect, type Scope } from "effect"
import { Broker } from "effect-rabbitmq"
import type { Frame } from "../../scripts/rabbitmq/frames.ts"
import { freshVhost, proxyTo } from "./broker.ts"
import { eventuallyEqual } from "./eventually.ts"
import { captureLogs } from "./logs.ts"

const makeScene = Effect.gen(function* () {
  const vhost = yield* freshVhost
  const proxy = yield* proxyTo(vhost.url)
  const frames: Array<Frame> = []
  proxy.intercept((frame) => void (frame.method !== undefined && frames.push(frame)))
  const occupied = Effect.map(vhost.queues, (queues) =>
    Object.fromEntries(queues.filter((q) => q.ready + q.unacked > 0).map((q) => [q.name, q.ready + q.unacked]))
  )
  return {
    vhost,
    client: vhost.client,
    proxy,
    logs: captureLogs(),
    /** The method frames that have passed the proxy, both ways. */
    frames,
    /** The names of the methods that the library has sent, in order; only the `wanted` ones if any are given. */
    sent: (...wanted: ReadonlyArray<string>) =>
      frames
        .filter(({ from, method = "" }) => from === "client" && (wanted.length === 0 || wanted.includes(method)))
        .map(({ method }) => method),
    /** Waits until these queues hold so many messages, ready or unacked, and all others none. */
    holds: (expected: Record<string, number>) => eventuallyEqual(occupied, expected, { timeout: "30 seconds" }),
    /** Loses the broker's confirms until the returned function is called. */
    dropConfirms: () =>
      proxy.intercept(({ from, method }) => (from === "broker" && method === "basic.ack" ? "drop" : "pass"))
  }
})

export type Scene = Effect.Success<typeof makeScene>

type Body<R> = (scene: Scene) => Generator<Effect.Effect<unknown, unknown, R>, void, never>

/** A test on an empty vhost, with a recording proxy in front of it and its logs captured. */
export const onVhost = (body: Body<Scope.Scope>) => () =>
  Effect.flatMap(makeScene, (scene) =>
    Effect.gen(() => body(scene)).pipe(Effect.scoped, Effect.provide(scene.logs.layer))
  )

/** Like `onVhost`, with a Broker that connects through the proxy. */
export const onBroker = (body: Body<Scope.Scope | Broker.Broker>, options: Broker.Options = {}) =>
  onVhost(function* (scene) {
    const broker = Broker.layer({ url: scene.proxy.url, ...options })
    yield* Effect.gen(() => body(scene)).pipe(Effect.scoped, Effect.provide(broker))
  })
