/** A broker in this process. The real publisher, consumer, retry and drain code runs on it, on Effect's Clock. */
import * as Clock from "effect/Clock"
import * as Context from "effect/Context"
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Scope from "effect/Scope"
import * as Supervisor from "effect/Supervisor"
import type * as Brokers from "../Broker.ts"
import type { BrokerError } from "../BrokerError.ts"
import * as Codec from "../Codec.ts"
import type { Delivery } from "../Delivery.ts"
import { assemble } from "../internal/connection/assemble.ts"
import { Broker, CoreId } from "../internal/connection/core.ts"
import { decodeBody } from "../internal/consume/decode.ts"
import { deliveryOf } from "../internal/consume/delivery.ts"
import { layoutOf } from "../internal/format/layout.ts"
import { type Message, read } from "../internal/format/message.ts"
import * as Check from "../internal/options.ts"
import { itemsOf } from "../internal/packing/unpack.ts"
import { Runtime } from "../internal/runtime/runtime.ts"
import { printable } from "../internal/telemetry/printable.ts"
import { MemoryTransport } from "../internal/transport/memory/connection.ts"
import { transmitted } from "../internal/transport/memory/message.ts"
import type { Queue } from "../internal/transport/memory/queue.ts"
import { Server } from "../internal/transport/memory/server.ts"
import * as Publisher from "../Publisher.ts"
import type { PublishError } from "../PublishError.ts"
import type * as WorkQueue from "../WorkQueue.ts"
import { Activity } from "./activity.ts"
import { isTestClock, stepping } from "./clock.ts"
import * as Play from "./playOut.ts"

interface Controls {
  readonly transport: MemoryTransport
  readonly idle: Effect.Effect<void>
  readonly playOut: Effect.Effect<void>
}

const ControlsId = "~effect-rabbitmq/MemoryBroker"

/** What the functions of this module work through. `layer` provides it beside the Broker. */
export class MemoryBroker extends Context.Service<MemoryBroker, { readonly [ControlsId]: Controls }>()(
  "effect-rabbitmq/testing/MemoryBroker"
) {}

const using = <A, E, R>(use: (controls: Controls) => Effect.Effect<A, E, R>): Effect.Effect<A, E, R | MemoryBroker> =>
  MemoryBroker.use((service) => use(service[ControlsId]))

/** The Broker's options. Addresses, passwords and TLS are checked and not used, and `depthInterval` is `Infinity`. */
export interface Options<R = never> extends Brokers.Options<R> {
  /** How long, in real time, one wait for a promise or for I/O can hold up `idle` and the clock. Default: 2 seconds. */
  readonly patience?: Duration.Input | undefined
}

const make = Effect.fnUntraced(function* <R>(options: Options<R>) {
  const patience = yield* Check.checked(() => Check.millis("patience", options.patience ?? 2000, 1))
  const outer = yield* Effect.context<never>()
  // Forked first, so that it closes after the Broker has drained.
  const server = new Server(new Runtime(outer, yield* Scope.fork(yield* Effect.scope)))
  const transport = new MemoryTransport(server)
  const activity = new Activity(server.wire, patience)
  const idle: Effect.Effect<void> = Effect.suspend(() => activity.rest(broker[CoreId]))

  const clock = isTestClock(server.runtime.clock) ? stepping(server.runtime.clock, idle) : server.runtime.clock
  const supervisor = Context.get(outer, Supervisor.Supervisor)
  const watched = Context.make(Clock.Clock, clock).pipe(
    Context.add(Supervisor.Supervisor, supervisor === undefined ? activity : Supervisor.combine(supervisor, activity))
  )
  const broker: Broker["Service"] = yield* Effect.provideContext(
    assemble(transport, { ...options, depthInterval: options.depthInterval ?? Infinity }),
    watched
  )
  if (isTestClock(clock) && patience < Infinity)
    server.runtime.fork(Play.unstickDrains(broker[CoreId], clock, patience))
  const controls = { transport, idle, playOut: Play.playOut(transport, broker[CoreId], idle) }
  return watched.pipe(Context.add(Broker, broker), Context.add(MemoryBroker, { [ControlsId]: controls }))
})

/**
 * A drop-in for `Broker.layer`, on an empty broker of its own. Under a TestClock, `TestClock.adjust` then stops at each
 * retry and each sleep on its way, until all that follows from it has happened.
 *
 * @example `program.pipe(Effect.provide(MemoryBroker.layer()))`
 */
export const layer = <R = never>(
  options: Options<R> = {}
): Layer.Layer<Broker | MemoryBroker, BrokerError, Exclude<R, Scope.Scope>> => Layer.effectContext(make(options))

/** Waits until nothing more can happen without time passing. It does not move the clock. */
export const idle: Effect.Effect<void, never, MemoryBroker> = using((controls) => controls.idle)

/**
 * Moves a TestClock through every delay, sleep and reconnect, until each message is handled, dead-lettered or in a
 * queue that nobody consumes. On the live clock it waits for that. Dies if a message is stuck or goes round for ever.
 */
export const playOut: Effect.Effect<void, never, MemoryBroker> = using((controls) => controls.playOut)

// An empty list would let a misspelt name pass a test.
const existing = (server: Server, name: string): Queue => {
  const queue = server.queues.get(name)
  if (queue !== undefined) return queue
  throw new Error(`There is no queue "${printable(name)}". A publish, a consumer or Topology.declare makes it`)
}

const contents = (
  mainQueue: string,
  choose: (server: Server) => ReadonlyArray<Queue>
): Effect.Effect<Array<Message>, never, MemoryBroker> =>
  using((controls) =>
    Effect.map(controls.idle, () =>
      choose(controls.transport.server)
        .flatMap((queue) => queue.contents())
        .map(({ message, redelivered }) => read(transmitted(message), redelivered, mainQueue))
    )
  )

const values = <A, R>(
  queue: WorkQueue.WorkQueue<A, R, unknown>,
  choose: (server: Server) => ReadonlyArray<Queue>
): Effect.Effect<Array<A>, never, MemoryBroker | R> =>
  contents(queue.name, choose).pipe(
    Effect.map((found) => found.flatMap((message) => itemsOf(message) ?? message)),
    Effect.flatMap(Effect.forEach((item) => decodeBody(queue, item, deliveryOf(item, queue.retry.maxRetries)))),
    Effect.catch((cause) => Effect.die(new Error("A message does not decode. MemoryBroker.peek reads it", { cause })))
  )

/** Once idle, the values that wait in the queue, in order, with packs unpacked. Dies if one does not decode. */
export const messages = <A, R>(
  queue: WorkQueue.WorkQueue<A, R, unknown>
): Effect.Effect<Array<A>, never, MemoryBroker | R> => values(queue, (server) => [existing(server, queue.name)])

/** Like `messages`, for the queue's dead-letter queue. */
export const deadLetters = <A, R>(
  queue: WorkQueue.WorkQueue<A, R, unknown>
): Effect.Effect<Array<A>, never, MemoryBroker | R> =>
  values(queue, (server) => [existing(server, layoutOf(queue).deadLetterQueue)])

/** Like `messages`, for those that wait for a retry or were published with a delay. */
export const delayed = <A, R>(
  queue: WorkQueue.WorkQueue<A, R, unknown>
): Effect.Effect<Array<A>, never, MemoryBroker | R> =>
  values(queue, (server) => {
    const { name } = existing(server, queue.name)
    const { exchange } = layoutOf(queue).home
    return [...server.queues.values()].filter(
      ({ settings }) => settings.deadLetterExchange === exchange && settings.deadLetterKey === name
    )
  })

/** A message with its body undecoded. A pack is one message. */
export type RawMessage = Omit<Delivery, "willRetry">

/** Once idle, the messages that wait in the queue of this name, with their bytes and headers. */
export const peek = (queueName: string): Effect.Effect<Array<RawMessage>, never, MemoryBroker> =>
  Effect.map(
    contents(queueName, (server) => [existing(server, queueName)]),
    (found) =>
      found.map((message) => {
        const { willRetry: _, ...raw } = deliveryOf(message, 0)
        return raw
      })
  )

/** Publishes a body as it is, past the queue's codec and its packing, as a foreign or faulty publisher would. */
export const publishRaw = <A>(
  queue: WorkQueue.WorkQueue<A, unknown, unknown>,
  body: string | Uint8Array,
  options?: Publisher.QueueOptions
): Effect.Effect<string, PublishError, Broker> =>
  Publisher.publish(
    {
      ...queue,
      packing: undefined,
      maxBodySize: Infinity,
      codec: { ...Codec.bytes, contentType: queue.codec.contentType }
    },
    Buffer.from(body),
    options
  )

/**
 * Cuts both connections, and returns once the program is idle. Unsettled messages go back to their queues. The Broker
 * reconnects on its Schedule: by default at once, unless it has just done so.
 */
export const dropConnections: Effect.Effect<void, never, MemoryBroker> = using(({ idle: rest, transport }) => {
  transport.dropConnections()
  return rest
})

/** Drops the connections, and refuses new ones for this long on the Clock, or until `restore`. It returns midway. */
export const outage = (duration: Duration.Input = Infinity): Effect.Effect<void, never, MemoryBroker> =>
  using(({ transport }) => {
    transport.downUntil = transport.server.runtime.now() + Check.millis("duration", duration, 0)
    return dropConnections
  })

/** Makes the broker nack the next `count` publishes, retry copies included, as a full queue does. Default: 1. */
export const refusePublishes = (count: number = 1): Effect.Effect<void, never, MemoryBroker> =>
  using(({ transport: { server } }) =>
    Effect.sync(() => void (server.refusals = count === Infinity ? count : Check.integer("count", count, 0)))
  )

/** Ends an outage and any refusals. The Broker reconnects when its Schedule next says so. */
export const restore: Effect.Effect<void, never, MemoryBroker> = using(({ transport }) =>
  Effect.sync(() => {
    transport.downUntil = -Infinity
    transport.server.refusals = 0
  })
)
